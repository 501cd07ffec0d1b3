"""A run of `--compact` is small, and answers through ONNX Runtime as it does through an engine."""

import io
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import GOLDEN, ROOT, read_json, read_variables, reviews
from tests.support.runs import piped_through
from tests.xltune.stages.test_whole_table import orders
from tests.xltune.test_kills import killed_at_each_write
from xltune.export import onnx_rules
from xltune.runs.onnx_model import OnnxModel

pytestmark = pytest.mark.slow
STEPS, NEW, TEXTS = 40, orders(40, 1), reviews.reviews(30, seed=5)
NEW.loc[3, "text"] = ""
_WITHOUT_TENSORFLOW = """
import sys, run_classifier, xltune
out, new = sys.argv[1:]
for source in ("-", new):
    sys.argv[1:] = [f"--output_dir={out}", f"--predict_file={source}"]
    run_classifier.main()
xltune.load(out).predict([{"text": "lovely soup", "fee": 3, "shop": "north"}])
print("Imported:", sorted({"tensorflow", "onnx", "pandas", "scipy", "sklearn"} & set(sys.modules)))
"""


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compact")
    flags = {"label_column": "label,detail", "feature_columns": "fee,shop", "ngrams": True, "valid_fraction": 0.3}
    flags |= {"train_file": reviews.saved(orders(240, 0), folder / "train.csv"), "top_k": 0, "keep_columns": "all"}
    reviews.train(folder, **flags, train_steps=STEPS, pooling="mean", adam_bias_correction=True, compact=True)
    reviews.saved(NEW, folder / "new.csv")
    return folder


@pytest.fixture
def out(wide, tmp_path):
    return shutil.copytree(wide / "out", tmp_path / "out")


def assert_same_table(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, atol=2e-4, rtol=0)


def check_both_runtimes(out, table, **flags):
    """What a call returns, writes and records."""
    found, drifts = [], []
    for runtime in ({}, {"engine": "strategy"}):
        results = xltune.run(output_dir=out, predict_file=table, **flags, **runtime)
        assert (out / "predict.tf_record").exists() == bool(runtime)  # only an engine reads records
        found.append((results, read_json(out / "run.json"), pd.read_csv(out / "predictions.csv")))
        drifts.append(read_json(out / "drift.json"))
        (out / "drift.json").unlink()
    (out / "predict.tf_record").unlink()
    assert drifts[0]["targets"] == drifts[1]["targets"] and drifts[0]["unfamiliar"] == drifts[1]["unfamiliar"]
    assert found[0][:2] == found[1][:2]
    assert_same_table(found[0][2], found[1][2])
    return found[0][2]


def test_files_and_pipes_are_those_of_an_engine_also_after_a_goal(out, wide):
    first = xltune.load(out)
    plain = check_both_runtimes(out, wide / "new.csv", top_k=2, explain=True)
    cut = check_both_runtimes(out, NEW, min_confidence=float(plain.confidence.median()), keep_columns="fee")
    assert 10 < cut.prediction.isna().sum() < 30
    xltune.run(output_dir=out, target_accuracy=0.8, engine="strategy")
    model, with_goal = xltune.load(out), check_both_runtimes(out, wide / "new.csv")
    assert isinstance(model, OnnxModel) and model.decider.rule != first.decider.rule
    assert first.fingerprint != model.fingerprint == read_json(out / "model/run.json")["fingerprint"]
    assert_same_table(pd.read_csv(io.StringIO(piped_through(out, NEW.to_csv(index=False)))), with_goal)

    shutil.rmtree(out)  # a model that is open needs none of its files
    assert pickle.loads(pickle.dumps(first)).predict(NEW) == first.predict(NEW) == plain.prediction.tolist()


def test_no_way_of_predicting_imports_a_large_library(out, wide):
    arguments = [sys.executable, "-c", _WITHOUT_TENSORFLOW, out, wide / "new.csv"]
    done = subprocess.run(arguments, input=NEW.to_csv(index=False), capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.splitlines()[len(NEW) + 1 :] == ["Imported: []"], done.stderr


def test_the_graph_reads_the_checkpoints_own_bytes(wide):
    import onnx

    folder = wide / "out"
    stored, last = (read_variables(place / f"model.ckpt-{STEPS}") for place in (folder / "model", folder))
    assert last.keys() - stored.keys() == {"further_0/kernel", "further_0/bias"}  # which only shaped the encoder
    assert not any("Adam" in name or "power" in name for name in stored)
    tensors = onnx.load(folder / "model/model.onnx").graph.initializer  # which follows the offsets by itself
    linked = {one.name: onnx.numpy_helper.to_array(one) for one in tensors if one.name in stored}
    assert all(np.array_equal(values, stored[name]) for name, values in linked.items())
    assert "bert/embeddings/word_embeddings" in linked and "bert/encoder/layer_0/output/dense/kernel" in linked


@pytest.mark.parametrize("name", ["model.onnx", "onnx_tokenizer.json", "onnx_model.json", "run.json"])
def test_tensorflow_answers_if_a_file_has_changed(out, name):
    expected = xltune.load(out).logits(NEW)
    with (out / "model" / name).open("a") as file:
        file.write("x" if name == "onnx_model.json" else " ")
    model = xltune.load(out)
    assert not isinstance(model, OnnxModel)
    np.testing.assert_allclose(model.logits(NEW), expected, atol=1e-4)


def test_damaged_weights_give_no_answers(out):
    path = out / f"model/model.ckpt-{STEPS}.data-00000-of-00001"
    path.write_bytes(bytes(64) + path.read_bytes()[64:-64] + bytes(64 * [1]))
    with pytest.raises(xltune.UserError, match="corrupt"):
        xltune.load(out)


def test_a_users_file_and_a_calls_input_are_not_replaced(out, wide):
    xltune.run(output_dir=out, predict_file=wide / "new.csv")
    with pytest.raises(xltune.UserError, match="is an input of this call"):
        xltune.run(output_dir=out, predict_file=out / "predictions.csv")
    (out / "predictions.csv").write_text("mine")
    with pytest.raises(xltune.UserError, match="has changed since xltune wrote it"):
        xltune.run(output_dir=out, predict_file=wide / "new.csv")


def test_more_steps_start_new_moments_without_a_jolt(out, capsys):
    """Adam's first step, once corrected for moments of zero, moves each weight by the rate."""
    before, kernel = xltune.load(out).fingerprint, "bert/encoder/layer_0/output/dense/bias"
    start = read_variables(out / f"model.ckpt-{STEPS}")[kernel]
    reviews.run(output_dir=out, do_train=True, train_steps=STEPS + 2, stop_after_steps=1)
    rate = 4e-3 * (1 - STEPS / (STEPS + 2))
    moved = np.abs(read_variables(out / f"model.ckpt-{STEPS + 1}")[kernel] - start)
    assert moved.max() == pytest.approx(rate, rel=0.05)
    assert xltune.load(out).fingerprint == before  # until the new one is finished

    reviews.run(output_dir=out, do_train=True, train_steps=STEPS + 2)
    model = xltune.load(out)
    assert isinstance(model, OnnxModel) and model.fingerprint != before
    assert read_json(out / "run.json")["moments_from"] == STEPS


def test_a_kill_leaves_the_old_goal_or_the_new_one(out):
    old = xltune.load(out).fingerprint
    copies = killed_at_each_write(out, lambda: reviews.run(output_dir=out, target_accuracy=0.8))
    models = [xltune.load(copy) for copy in copies]
    assert all(isinstance(model, OnnxModel) for model in models)
    assert {model.fingerprint for model in models} == {old, xltune.load(out).fingerprint}


def test_xlnets_own_files_on_each_engine(tmp_path, engine):
    flags = {"init_checkpoint": GOLDEN / "xlnet/pretrained", "train_file": reviews.reviews(30), "train_steps": 1}
    xltune.run(**flags, output_dir=tmp_path, do_train=True, compact=True, engine=engine, max_seq_length=32)
    assert not any("Adam" in name for name in read_variables(tmp_path / "model.ckpt-1"))
    assert isinstance(xltune.load(tmp_path), OnnxModel)
    found = []
    for runtime in ({}, {"engine": "strategy"}):
        xltune.run(output_dir=tmp_path, predict_file=TEXTS, **runtime)
        found.append(((tmp_path / "custom.tsv").read_text(), json.loads((tmp_path / "custom.logits.json").read_text())))
    assert found[0][0] == found[1][0]
    np.testing.assert_allclose(found[0][1], found[1][1], atol=1e-4)


def test_a_model_that_onnx_cannot_express_finishes_and_can_be_made_compact_later(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.delitem(onnx_rules.RULES, "MatMul")
        reviews.train(tmp_path, train_file=reviews.saved(TEXTS, tmp_path / "a.csv"), train_steps=1, compact=True)
    assert "will predict through TensorFlow" in capsys.readouterr().err
    slow = xltune.load(tmp_path / "out")
    assert not isinstance(slow, OnnxModel)
    for compact in (False, True):
        reviews.run(output_dir=tmp_path / "out", do_train=True, compact=compact)
    quick = xltune.load(tmp_path / "out")
    assert isinstance(quick, OnnxModel) and quick.fingerprint == slow.fingerprint
    np.testing.assert_allclose(quick.embed(TEXTS.text), slow.embed(TEXTS.text), atol=1e-4)
