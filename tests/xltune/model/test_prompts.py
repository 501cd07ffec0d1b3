"""A model with a prompt must read a text as the same model without one reads the prompt and the text together."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import xltune
from tests.support import GOLDEN, read_json
from tests.support.relatives import new_relative
from tests.support.reviews import new_bert, reviews, run, saved, token_record, write_examples
from xltune.data.masking import Masker
from xltune.export.huggingface import export_classifier, export_encoder
from xltune.model.opening import open_origin
from xltune.model.text_model import TextModel, new_head
from xltune.model.trained import Trained
from xltune.model.warm_start import starting_weights
from xltune.modeling.ops.mode import Mode
from xltune.processors import Task
from xltune.settings.groups import ModelFlags

PROMPT, TEXTS = "the old plot: ", ["lovely soup", "the old baker: flat", "coffee " * 40]
FAMILIES = pytest.mark.parametrize("family", ["bert", "xlnet", "roberta"])  # one for each kind of tokenizer


def backbone_at(path, **flags):
    return open_origin(str(path), ModelFlags(max_seq_length=32, **flags)).backbone


def declare_prompt(folder):
    content = {"prompts": {"task": PROMPT}, "default_prompt_name": "task"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(content))


def encoders(folder, family):
    """The folders of one tiny encoder, without and with the prompt."""
    if family == "xlnet":
        backbone = backbone_at(GOLDEN / "xlnet/pretrained")
    else:
        flags = new_bert(folder, 0.2) if family == "bert" else new_relative(folder, family)
        backbone = open_origin(None, ModelFlags(**{k: str(v) for k, v in flags.items() if "file" in k})).backbone
    export_encoder(str(folder / "plain"), backbone, starting_weights(backbone.config.specs(), None, 0))
    declare_prompt(shutil.copytree(folder / "plain", folder / "prompted"))
    return folder / "plain", folder / "prompted"


def rows_of(backbone, texts, seconds=None):
    found = backbone.featurizer.encode(texts, seconds or [None] * len(texts))
    return [ids[:length].tolist() for ids, length in zip(found.input_ids, found.lengths, strict=True)]


def classifier_export(folder, backbone):
    task = Task.of_kind("custom", "classification", ("a", "b"), pairs=False)
    model = TextModel(backbone, task, new_head(backbone, task))
    weights = starting_weights(model.network.specs, None, 0)
    export_classifier(str(folder), Trained(model, weights), weights)
    return folder


@FAMILIES
def test_the_prompt_is_read_once_and_outlasts_truncation_and_an_export(tmp_path, family):
    plain, prompted = map(backbone_at, encoders(tmp_path, family))
    expected = rows_of(plain, [PROMPT + text for text in TEXTS])
    again = backbone_at(classifier_export(tmp_path / "export", prompted))
    twice = backbone_at(classifier_export(tmp_path / "second", again))
    assert rows_of(prompted, TEXTS) == rows_of(again, TEXTS) == rows_of(twice, TEXTS) == expected
    assert again.tokenizer.pair == prompted.tokenizer.pair and again.config == prompted.config
    assert again.tokenizer.decode(expected[1]) == prompted.tokenizer.decode(expected[1])
    assert prompted.tokenizer.decode(expected[1]).replace(" :", ":") == TEXTS[1]
    start = prompted.tokenizer.single.text_start
    (tail,) = rows_of(backbone_at(tmp_path / "prompted", truncation="tail"), TEXTS[2:])
    assert tail[:start] == rows_of(prompted, ["soup"], ["bread"])[0][:start] == expected[0][:start]
    assert rows_of(prompted, ["soup"], [""]) == rows_of(prompted, ["soup"])
    assert prompted.tokenizer.fingerprint != plain.tokenizer.fingerprint and "prompt" not in plain.describe()


@FAMILIES
def test_transformers_adds_the_prompt_of_an_export_and_gives_its_logits(tmp_path, family):
    transformers = pytest.importorskip("transformers")
    backbone = backbone_at(encoders(tmp_path, family)[1])
    folder = classifier_export(tmp_path / "export", backbone)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer(TEXTS, truncation=True)["input_ids"] == rows_of(backbone, TEXTS)
    assert [tokenizer("soup", "bread")["input_ids"]] == rows_of(backbone, ["soup"], ["bread"])
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    logits = theirs(**tokenizer(TEXTS, truncation=True, padding=True, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(xltune.load(folder).predict_proba(TEXTS), logits.softmax(1), atol=1e-6)


def test_each_window_and_each_text_of_a_product_gets_the_prompt(tmp_path):
    plain, prompted = encoders(tmp_path, "bert")

    def vectors(backbone, texts, seconds):
        encoded = backbone.featurizer.encode(texts, seconds)
        batch = {name: tf.constant(getattr(encoded, name)) for name in ("input_ids", "segment_ids", "lengths")}
        start = starting_weights(backbone.config.specs(), None, 0)
        weights = {name: tf.constant(start[name]) for name in start}
        return backbone.parts(pairs=any(seconds)).pooled(backbone.config, weights, batch, Mode()).numpy()

    ours = vectors(backbone_at(prompted, pooling="product"), ["soup"], ["old bread"])
    expected = vectors(backbone_at(plain, pooling="product"), [PROMPT + "soup"], [PROMPT + "old bread"])
    np.testing.assert_allclose(ours, expected, atol=1e-6)
    # All windows of a repeated word are alike, so their mean is one full window.
    room = 32 - len(backbone_at(prompted).tokenizer.single.special_ids)
    ours = vectors(backbone_at(prompted, truncation="window"), ["soup " * 70], [None])
    expected = vectors(backbone_at(plain, truncation="window"), [PROMPT + "soup " * room], [None])
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_masking_hides_the_prompts_words_only_in_the_text(tmp_path):
    backbone = backbone_at(encoders(tmp_path, "bert")[1])
    (ids,) = rows_of(backbone, ["the old plot"])
    batch = {"input_ids": np.array([ids]), "lengths": np.array([len(ids)])}
    Masker(backbone.tokenizer, probability=1.0, most=20, seed=0).mask(batch, np.zeros(1), np.zeros(1))
    hidden = batch["masked_lm_positions"][batch["masked_lm_weights"] > 0]
    assert hidden.tolist() == [len(ids) - 4, len(ids) - 3, len(ids) - 2]


def test_embed_uses_the_prompt_and_the_declared_length_is_known(tmp_path):
    plain, prompted = encoders(tmp_path, "bert")
    expected = xltune.load(plain).embed([PROMPT + text for text in TEXTS])
    np.testing.assert_allclose(xltune.load(prompted).embed(TEXTS), expected, atol=1e-6)
    assert backbone_at(prompted).declared_length is None
    (prompted / "modules.json").write_text(json.dumps([{"type": k, "path": k} for k in ("Transformer", "Pooling")]))
    (prompted / "sentence_bert_config.json").write_text('{"max_seq_length": 19}')
    assert backbone_at(prompted).declared_length == 19
    (prompted / "Pooling").mkdir()
    (prompted / "Pooling/config.json").write_text('{"pooling_mode": "mean", "include_prompt": false}')
    with pytest.raises(xltune.UserError, match="leaves its prompt out of its pooling"):
        xltune.load(prompted)


def test_a_new_run_stores_the_prompt_and_one_that_began_without_it_resumes_so(tmp_path):
    start, _ = encoders(tmp_path, "bert")
    flags = {"init_checkpoint": start, "do_train": True, "train_steps": 2, "train_batch_size": 2}
    table = saved(reviews(9), tmp_path / "train.csv")
    run(**flags, train_file=table, output_dir=tmp_path / "old", stop_after_steps=1)
    declare_prompt(start)
    for name in ("old", "new"):
        run(**flags, train_file=table, output_dir=tmp_path / name)
    assert (tmp_path / "old/model.ckpt-2.index").exists()
    assert [backbone_at(tmp_path / name).prompt for name in ("old", "new")] == ["", PROMPT]

    records = write_examples(tmp_path / "a.tfrecord", [token_record("old soup", label_ids=[n]) for n in (0, 1)])
    run(**flags, train_records=records, output_dir=tmp_path / "records")
    assert "prompt" not in read_json(tmp_path / "records/run.json")["model"]
    assert backbone_at(start).reading_like(str(next((tmp_path / "new").rglob("*train*.tf_record")))).prompt == PROMPT
