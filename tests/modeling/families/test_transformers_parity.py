"""Our models against Transformers' own, on weights that Transformers wrote. `pytest -rP` shows the differences."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support.tiny import HEAD, tensors
from xltune.data.features import BERT_LAYOUT, XLNET_LAYOUT, Featurizer
from xltune.data.masking import Masker
from xltune.data.tokenizers.spiece import SentencePiece
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.modeling.checkpoints import locate
from xltune.modeling.objectives.classifier import Classifier
from xltune.modeling.objectives.masked_lm import MaskedLM
from xltune.modeling.ops.mode import Mode
from xltune.processors import UserError

TINY, BASE = "google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased"
FIRST = ["The baker sold a green kettle to the pilot, who had never made tea.", "Dull.", "It rained all week. " * 5]
SECOND = ["She was pleased with it.", "Nobody stayed for the end of the film.", "The river rose."]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        torch.manual_seed(0)
        yield torch


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def from_hub(name):
    try:
        found = locate(name)
    except UserError as error:
        if "is not a local path" not in str(error):
            raise
        pytest.skip(f"{name} cannot be fetched from the hub")
    return found, os.path.dirname(found.vocabulary_path)


def encode(tokenizer, layout, seconds):
    encoded = Featurizer(tokenizer, layout, 64).encode(FIRST, seconds)
    return {name: getattr(encoded, name) for name in ("input_ids", "segment_ids", "lengths")}


def inputs_for(torch, layout, batch):
    record = layout.to_record(batch["input_ids"], batch["segment_ids"], batch["lengths"])
    values = (record["input_ids"], record["segment_ids"], record["input_mask"] == layout.mask_of_real)
    names = ("input_ids", "token_type_ids", "attention_mask")
    return {name: torch.tensor(value.astype(np.int64)) for name, value in zip(names, values, strict=True)}


def assert_near(what, ours, theirs):
    difference = np.abs(np.asarray(ours) - np.asarray(theirs)).max()
    print(f"{what}: the largest difference is {difference:.1e}")
    assert difference < 1e-4


@pytest.mark.parametrize("name", [TINY, BASE])
def test_bert_logits(request, name):
    if name == BASE:
        request.getfixturevalue("large")
    torch, transformers = map(request.getfixturevalue, ("torch", "transformers"))
    found, folder = from_hub(name)
    theirs = transformers.BertForSequenceClassification.from_pretrained(folder, num_labels=3).eval()
    theirs.classifier.weight.normal_(std=found.config.hidden_size**-0.5)  # logits of the usual size
    model = Classifier(found.config, replace(HEAD, transposed=True))
    head = {"head/kernel": theirs.classifier.weight.detach().numpy(), "head/bias": np.zeros(3, np.float32)}
    weights = tensors({key: head[key] if key in head else found.weights[key] for key in model.specs})
    batch = encode(WordPiece(found.vocabulary, lower_case=found.lower_case), BERT_LAYOUT, [SECOND[0], None, SECOND[2]])
    ours = [model.forward(weights, tensors(batch), Mode(padded))["logits"] for padded in (False, True)]
    assert_near(name, ours, theirs(**inputs_for(torch, BERT_LAYOUT, batch)).logits)


@pytest.mark.parametrize("options", [{}, {"ff_activation": "relu", "clamp_len": 5}], ids=str)
def test_xlnet_logits(torch, transformers, golden, tmp_path, options):
    tokenizer = SentencePiece((golden / "xlnet/pretrained/spiece.model").read_bytes(), lower_case=False)
    sizes = {"vocab_size": len(tokenizer.tokens), "d_model": 48, "n_layer": 3, "n_head": 4, "d_inner": 80}
    theirs = transformers.XLNetForSequenceClassification(transformers.XLNetConfig(num_labels=3, **sizes, **options))
    for parameter in theirs.parameters():
        parameter += 0.15 * torch.randn_like(parameter)
    theirs.eval().save_pretrained(tmp_path)
    shutil.copy(golden / "xlnet/pretrained/spiece.model", tmp_path)

    found, scope = locate(str(tmp_path)), "model/classification/logit"
    model = Classifier(found.config, replace(HEAD, kernel=f"{scope}/kernel", bias=f"{scope}/bias"))
    batch = encode(tokenizer, XLNET_LAYOUT, [SECOND[0], None, SECOND[2]])
    ours = [model.forward(tensors(found.weights), tensors(batch), Mode(padded))["logits"] for padded in (False, True)]
    assert_near("XLNet", ours, theirs(**inputs_for(torch, XLNET_LAYOUT, batch)).logits)


def test_both_pretraining_losses(torch, transformers):
    found, folder = from_hub(TINY)
    tokenizer, model = WordPiece(found.vocabulary, lower_case=True), MaskedLM(found.config)
    batch = encode(tokenizer, BERT_LAYOUT, SECOND)
    batch |= {"next_sentence_labels": np.int32([0, 1, 0]), "is_real_example": np.ones(3, np.float32)}
    Masker(tokenizer, probability=0.2, most=8, seed=0).mask(batch, np.arange(3), np.zeros(3))
    weights, inputs = tensors({name: found.weights[name] for name in model.specs}), tensors(batch)
    sums = [model.loss_sums(model.forward(weights, inputs, Mode(padded)), inputs) for padded in (False, True)]
    ours = np.array(sums) / model.loss_counts(inputs).numpy()

    labels, (row, slot) = np.full((3, 64), -100), np.nonzero(batch["masked_lm_weights"])
    labels[row, batch["masked_lm_positions"][row, slot]] = batch["masked_lm_ids"][row, slot]
    order = torch.tensor(batch["next_sentence_labels"]).long()
    theirs = transformers.BertForPreTraining.from_pretrained(folder).eval()(
        **inputs_for(torch, BERT_LAYOUT, batch), labels=torch.tensor(labels), next_sentence_label=order
    )
    order_loss = torch.nn.functional.cross_entropy(theirs.seq_relationship_logits, order)
    assert_near("masked-LM loss", ours[:, 0], theirs.loss - order_loss)
    assert_near("next-sentence loss", ours[:, 1], order_loss)
