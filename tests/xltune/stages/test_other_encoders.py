"""Whole runs of a relative of BERT with a tokenizer.json, and of a sentence-transformers model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import xltune
from tests.support import ENGINES, read_json, read_records
from tests.support.relatives import new_relative
from tests.support.reviews import reviews, run, saved

pytestmark = pytest.mark.slow
TEXTS = ["lovely soup", "the old baker found some dreadful bread near the bridge " * 4]


def test_a_roberta_goes_through_every_stage(tmp_path):
    out, unlabelled = tmp_path / "out", saved(reviews(20, seed=2)[["text"]], tmp_path / "more.csv")
    model = new_relative(tmp_path, "xlm-roberta")
    stages = dict.fromkeys(
        ("do_pretrain", "do_train", "do_eval", "do_dump", "do_label", "do_distill", "do_export"), True
    )
    results = run(
        **model,
        **stages,
        output_dir=out,
        train_file=saved(reviews(200), tmp_path / "reviews.csv"),
        unlabeled_file=unlabelled,
        pretrain_steps=20,
        pretrain_learning_rate=5e-3,
        train_steps=200,
        learning_rate=5e-3,
        dropout=0,
        dropatt=0,
        student="cnn",
        distill_steps=100,
    )
    assert results["pretrained"]["masked_lm_loss"] < results["pretrained"]["initial_masked_lm_loss"] - 0.3
    assert "next_sentence_loss" not in results["pretrained"]
    assert min(results["eval_accuracy"], results["student"]["eval_accuracy"]) > 0.9
    assert len(read_records(next((out / "result/labeled").glob("[!.]*")))) == 20
    alone = shutil.copytree(out / "export/huggingface", tmp_path / "alone")
    np.testing.assert_allclose(xltune.load(alone).logits(TEXTS), xltune.load(out).logits(TEXTS), atol=1e-5)


@pytest.mark.parametrize("family", ["mpnet", "distilbert", "electra", "albert", "modernbert"])
def test_a_relative_trains_on_static_shapes_and_answers_the_same_on_packed_ones(family, tmp_path):
    out, table = tmp_path / "out", reviews(12)
    flags = {"train_file": table, "predict_file": table, "train_steps": 2, "learning_rate": 0.01, "engine": ENGINES[0]}
    run(
        **new_relative(tmp_path, family),
        **flags,
        output_dir=out,
        seq_bucket_lengths="24",
        do_train=True,
        do_predict=True,
    )
    static = pd.read_csv(out / "predictions.csv").iloc[:, 2:].to_numpy()
    assert np.abs(static - 1 / 3).max() > 1e-3
    np.testing.assert_allclose(xltune.load(out).predict_proba(table.text), static, atol=1e-5)


@pytest.fixture
def sentence_model(golden, tmp_path):
    """The tiny BERT as a sentence-transformers folder, with the given pooling and further modules."""
    run(init_checkpoint=golden / "bert/pretrained", output_dir=tmp_path / "plain", do_export=True, max_seq_length=24)
    folder = shutil.copytree(tmp_path / "plain/export/huggingface", tmp_path / "sentence")

    def make(pooling, *modules):
        kinds = ("Transformer", "Pooling", *modules)
        (folder / "modules.json").write_text(json.dumps([{"type": f"st.models.{k}", "path": k} for k in kinds]))
        (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 9}')
        (folder / "Pooling").mkdir(exist_ok=True)
        (folder / "Pooling/config.json").write_text(json.dumps(pooling))
        return folder

    return make


def states_by_transformers(folder, length):
    transformers = pytest.importorskip("transformers")
    tokenizer, model = (auto.from_pretrained(folder) for auto in (transformers.AutoTokenizer, transformers.AutoModel))
    inputs = (tokenizer(text, truncation=True, max_length=length, return_tensors="pt") for text in TEXTS)
    return [model(**one).last_hidden_state[0].detach().numpy() for one in inputs]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_a_plain_encoder_embeds_with_its_own_pooling_and_length(sentence_model):
    folder = sentence_model({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True})
    states = states_by_transformers(folder, 9)
    np.testing.assert_allclose(xltune.load(folder).embed(TEXTS), [rows.mean(0) for rows in states], atol=1e-5)
    sentence_model({"pooling_mode": "cls"}, "Normalize")
    np.testing.assert_allclose(xltune.load(folder).embed(TEXTS), unit([rows[0] for rows in states]), atol=1e-5)


@pytest.mark.parametrize(("mode", "modules", "message"), [("max", (), "pools by max"), ("mean", ["Dense"], "Dense")])
def test_embeddings_that_would_differ_are_refused(sentence_model, mode, modules, message):
    with pytest.raises(xltune.UserError, match=message):
        xltune.load(sentence_model({"pooling_mode": mode}, *modules))


def test_mean_pooling_is_a_linear_head_on_the_unit_mean_and_exports_as_such(sentence_model, tmp_path):
    start, out = sentence_model({"pooling_mode_mean_tokens": True}, "Normalize"), tmp_path / "out"
    table = saved(reviews(30), tmp_path / "reviews.csv")
    flags = {"output_dir": out, "train_file": table, "train_steps": 3, "learning_rate": 0.01, "max_seq_length": 24}
    run(**flags, init_checkpoint=start, pooling="mean", do_train=True, do_export=True)
    with pytest.raises(xltune.UserError, match="trained with another --pooling"):
        run(**flags, pooling="cls", do_eval=True)

    alone = shutil.copytree(out / "export/huggingface", tmp_path / "alone")
    assert [module["path"] for module in read_json(alone / "modules.json")] == [
        "",
        "1_Pooling",
        "2_Normalize",
        "3_Dense",
    ]
    head = safetensors.numpy.load_file(alone / "3_Dense/model.safetensors")
    means = unit([rows.mean(0) for rows in states_by_transformers(alone, 24)])
    for model in map(xltune.load, (out, alone)):
        np.testing.assert_allclose(
            model.logits(TEXTS), means @ head["linear.weight"].T + head["linear.bias"], atol=1e-5
        )
        assert model.labels == ["bad", "good", "so-so"]
