"""Tiny random models of BERT's relatives against Transformers' own. Passes run eagerly, which spares tracing."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from tokenizers import Tokenizer

from tests.support.relatives import OPTIONS, config_of, new_relative, write_tokenizer
from tests.support.tiny import Amplifying, assert_same, noise, random_batch, random_weights, results_of, tensors
from xltune.data.features import BERT_LAYOUT, Featurizer
from xltune.modeling.checkpoints import locate, write_huggingface
from xltune.modeling.checkpoints.safetensors_files import read_safetensors
from xltune.modeling.families import FAMILIES
from xltune.modeling.objectives.classifier import Classifier, Head
from xltune.modeling.objectives.masked_lm import MaskedLM
from xltune.modeling.ops.mode import Mode
from xltune.processors import UserError

HEAD = Head(kind="classification", outputs=3, kernel="output_weights", bias="output_bias", transposed=True, dropout=0)
# Texts and pairs. The last has about 150 tokens, which reaches MPNet's farthest bucket.
EXAMPLES = [("the old baker", "found some bread"), ("soup", None), ("Dull.", "lovely café"), ("x?" * 74, None)]
RELATIVES = pytest.mark.parametrize("family", OPTIONS)  # BERT itself is here with another family's tokenizer


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


@pytest.fixture
def saved_model(torch, transformers, tmp_path):
    """A model of Transformers' with weights large enough that every term matters, and the same as we read it."""

    def make(auto_class, family, **options):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**config_of(family), num_labels=3, **options)
        theirs = getattr(transformers, auto_class).from_config(config).eval()
        for name, parameter in theirs.named_parameters():
            parameter.data = 0.3 * torch.randn_like(parameter) + ("norm.weight" in name.lower())
        theirs.save_pretrained(tmp_path / "theirs")
        write_tokenizer(tmp_path / "theirs", family)
        return theirs, locate(str(tmp_path / "theirs"))

    return make


def tokenizer_of(found):
    return found.tokenizer_class(found.vocabulary, lower_case=found.lower_case)


def our_batch(found):
    encoded = Featurizer(tokenizer_of(found), BERT_LAYOUT, 156).encode(*zip(*EXAMPLES, strict=True))
    return vars(encoded) | {"weight": np.ones(4, np.float32), "is_real_example": np.ones(4, np.float32)}


def their_batch(torch, found):
    """By the library's own template and padding."""
    native = Tokenizer.from_buffer(found.vocabulary)
    native.no_truncation()
    native.enable_padding(pad_id=1)
    rows = native.encode_batch([(a, b) if b else a for a, b in EXAMPLES])
    columns = {"input_ids": "ids", "attention_mask": "attention_mask"}
    if any(rows[0].type_ids):
        columns["token_type_ids"] = "type_ids"
    return {name: torch.tensor([getattr(row, column) for row in rows]) for name, column in columns.items()}


def gradients_of(theirs, family, path):
    """Under our names."""
    values = {name: p.grad.numpy() for name, p in theirs.named_parameters() if p.grad is not None}
    safetensors.numpy.save_file(values, path)
    return {f"gradient of {name}": value for name, value in read_safetensors(str(path), FAMILIES[family]).items()}


def without_dropout(config):
    return replace(config, **{name: 0.0 for name in config.describe() if "dropout" in name})


@pytest.mark.parametrize(
    ("family", "options"),
    [*((family, {}) for family in OPTIONS), ("modernbert", {"classifier_pooling": "mean"})],
    ids=str,
)
def test_logits_and_gradients_equal_transformers(torch, saved_model, tmp_path, family, options):
    theirs, found = saved_model("AutoModelForSequenceClassification", family, **options)
    labels = np.int32([2, 0, 1, 1])
    logits = theirs(**their_batch(torch, found)).logits
    torch.nn.functional.cross_entropy(logits, torch.tensor(labels).long(), reduction="sum").backward()
    expected = {"logits": logits.detach().numpy(), **gradients_of(theirs, family, tmp_path / "gradients")}

    model, batch = Classifier(without_dropout(found.config), HEAD), tensors(our_batch(found) | {"label_ids": labels})
    assert set(expected) == {"logits", *(f"gradient of {name}" for name in model.specs)}
    weights = tensors({name: found.weights[name] for name in model.specs})
    for mode in (Mode(noise=noise()), Mode(padded=True)):
        assert_same(results_of(model, weights, batch, mode), expected, tolerance=1e-5)


@pytest.mark.parametrize(
    ("family", "rates"),
    [
        *((family, {"hidden_dropout_prob": 0.3}) for family in ("roberta", "mpnet", "electra", "albert")),
        ("distilbert", {"dropout": 0.3}),
        (
            "modernbert",
            {"embedding_dropout": 0.1, "attention_dropout": 0.2, "mlp_dropout": 0.3, "classifier_dropout": 0.4},
        ),
    ],
    ids=str,
)
def test_dropout_stands_where_transformers_has_it(torch, saved_model, monkeypatch, family, rates):
    theirs, found = saved_model("AutoModelForSequenceClassification", family, attn_implementation="eager", **rates)
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, p, *_, **__: x * (1 + p))
    model = Classifier(found.config, replace(HEAD, dropout=found.config.head_dropout))
    ours = model.forward(tensors(found.weights), tensors(our_batch(found)), Amplifying(padded=True))
    assert_same(ours, {"logits": theirs.train()(**their_batch(torch, found)).logits.detach().numpy()})


@RELATIVES
def test_masked_lm_loss_equals_transformers_before_and_after_an_export(
    torch, transformers, saved_model, tmp_path, family
):
    theirs, found = saved_model("AutoModelForMaskedLM", family)
    model, positions, targets = (
        MaskedLM(found.config),
        np.int32([[1, 3], [1, 2], [2, 4], [5, 140]]),
        np.int32([[7, 90]] * 4),
    )
    masks = {"masked_lm_positions": positions, "masked_lm_ids": targets, "masked_lm_weights": np.ones((4, 2), "f4")}
    batch = tensors(our_batch(found) | masks | {"next_sentence_labels": np.zeros(4, np.int32)})
    weights = (random_weights(model) if family == "bert" else {}) | dict(found.weights)  # BERT's lacks its other head
    write_huggingface(
        str(tmp_path / "ours"), config=found.config, weights=weights, tokenizer=tokenizer_of(found), max_seq_length=156
    )
    exported, report = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not report["missing_keys"]

    ours = [model.forward(tensors(weights), batch, Mode(padded)) for padded in (False, True)]
    for reference in (theirs, exported):
        scores = reference(**their_batch(torch, found)).logits.log_softmax(-1).detach().numpy()
        expected = -scores[np.arange(4)[:, None], positions, targets].sum(1)
        np.testing.assert_allclose([outputs["loss"] for outputs in ours], [expected, expected], rtol=1e-5)
    assert ours[0]["pairs"].numpy().tolist() == ([1, 0, 1, 0] if family == "bert" else [0] * 4)


@RELATIVES
def test_transformers_reads_an_exported_classifier_and_its_tokenizer(
    torch, transformers, saved_model, tmp_path, family
):
    theirs, found = saved_model("AutoModelForSequenceClassification", family, id2label=dict(enumerate("abc")))
    folder = str(tmp_path / "ours")
    write_huggingface(
        folder,
        config=found.config,
        weights=found.weights,
        tokenizer=tokenizer_of(found),
        max_seq_length=156,
        labels=found.labels,
    )
    exported = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        [(a, b) if b else a for a, b in EXAMPLES], padding=True, return_tensors="pt"
    )
    np.testing.assert_array_equal(
        exported(**inputs).logits.detach(), theirs(**their_batch(torch, found)).logits.detach()
    )
    assert (exported.config.id2label, locate(folder).config) == (dict(enumerate("abc")), found.config)


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_distances_compile_under_xla(tmp_path, family):
    flags = new_relative(tmp_path, family)
    config = locate(None, config_path=flags["bert_config_file"], vocabulary_path=flags["vocab_file"]).config
    model, batch = Classifier(replace(config, num_hidden_layers=2), HEAD), tensors(random_batch([9, 3], width=12))
    weights = tensors(random_weights(model))
    compiled = tf.function(lambda w, b: results_of(model, w, b, Mode(padded=True)), autograph=False, jit_compile=True)
    assert_same(compiled(weights, batch), results_of(model, weights, batch, Mode()))


@pytest.mark.parametrize(
    ("family", "option"),
    [
        ("albert", {"num_hidden_groups": 2}),
        ("mpnet", {"relative_attention_num_buckets": 64}),
        ("roberta", {"position_embedding_type": "relative_key"}),
        ("modernbert", {"mlp_bias": True}),
        ("modernbert", {"rope_scaling": {"rope_type": "yarn"}}),
        ("modernbert", {"layer_types": ["sliding_attention", "full_attention", "full_attention"]}),
    ],
    ids=str,
)
def test_an_option_that_would_change_the_numbers_is_refused(tmp_path, family, option):
    flags = new_relative(tmp_path, family)
    flags["bert_config_file"].write_text(json.dumps(config_of(family) | option))
    with pytest.raises(UserError, match=next(iter(option))):
        locate(None, config_path=flags["bert_config_file"], vocabulary_path=flags["vocab_file"])
