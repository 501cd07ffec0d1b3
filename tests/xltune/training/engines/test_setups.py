"""However the work is divided, the results are one device's."""

import json
import signal

import numpy as np
import pytest

import xltune
from tests.support import GOLDEN, HAS_ESTIMATOR, golden_flags, read_json, read_records, read_table, read_variables
from tests.support.marks import exhaustive
from tests.support.runs import (
    BERT,
    NO_DROPOUT,
    assert_same_results,
    difference,
    one_layer,
    outcomes,
    saved_steps,
    started,
    training,
    two_workers,
)

pytestmark = pytest.mark.slow
WEIGHTS, SCORES = 3e-5, 5e-5  # the golden tolerances
BATCH = 6  # for prediction; four devices do not divide it
COUNTS = (1, BATCH - 1, BATCH, BATCH + 1)
TIMEOUT = 900
ORIGINAL = BERT / "runs/mrpc"
TEST_ROWS = read_json(ORIGINAL / "expected.json")["examples"]["test"]
TEACHER = {
    "init_checkpoint": str(ORIGINAL / "output"),
    "bert_config_file": str(BERT / "pretrained/bert_config.json"),
    "vocab_file": str(BERT / "pretrained/vocab.txt"),
    "max_seq_length": 48,
    "predict_batch_size": BATCH,
}


def whole_run(folder, **changes):
    stages = {"do_eval": True, "do_predict": True, "predict_batch_size": BATCH}
    return training(folder / "run", **NO_DROPOUT, **one_layer(folder), **stages) | changes


def predictions(folder, **changes):
    calls = {}
    for count in COUNTS:
        path = folder / f"{count}.jsonl"
        rows = ({"id": row["key"], "a": row["text_a"], "b": row["text_b"]} for row in TEST_ROWS[:count])
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        table = {"predict_file": str(path), "id_column": "id", "text_column": "a", "text_b_column": "b"}
        calls[f"{count} rows"] = (
            TEACHER | table | {"do_predict": True, "output_dir": str(folder / str(count))} | changes
        )
    return calls


def pretraining(folder, buckets, **changes):
    records = {"do_train": False, "do_pretrain": True, "pretrain_steps": 1, "num_eval_examples": 21}
    sizes = {"pretrain_batch_size": 8, "eval_batch_size": BATCH, "seq_bucket_lengths": buckets}
    return training(folder / buckets, **one_layer(folder), **records, **sizes, pretrain_learning_rate=0) | changes


def labelling(folder):
    return TEACHER | {
        "do_label": True,
        "label_records": str(ORIGINAL / "output/*.tf_record"),
        "output_dir": str(folder),
    }


def check_run(folder, results, one_device):
    theirs, expected = one_device
    assert difference(folder / "run", theirs) < WEIGHTS
    assert_same_results(results, expected, SCORES)
    for read in (lambda f: np.loadtxt(f / "test_results.tsv"), lambda f: read_json(f / "run.json")["train_loss"]):
        np.testing.assert_allclose(read(folder / "run"), read(theirs), atol=SCORES, rtol=0)


def check_predictions(folder):
    """Against the original's own file."""
    expected = np.loadtxt(ORIGINAL / "output/test_results.tsv")
    for count in COUNTS:
        _, *rows = read_table(folder / str(count) / "predictions.csv")
        assert [row[0] for row in rows] == [row["key"] for row in TEST_ROWS[:count]]
        np.testing.assert_allclose(np.array([row[2:] for row in rows], float), expected[:count], atol=SCORES, rtol=0)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    return folder / "run", xltune.run(**whole_run(folder))


def test_accumulation_gives_the_whole_batchs_update(engine, one_device, tmp_path):
    check_run(tmp_path, xltune.run(**whole_run(tmp_path, engine=engine, grad_accum_steps=4)), one_device)


def test_accumulation_follows_the_original_xlnets_trajectory(tmp_path):
    flags = golden_flags("xlnet", "trajectory/poly_layer_decay", tmp_path)
    xltune.run(**flags, grad_accum_steps=4)
    ours = read_variables(f"{flags['model_dir']}/model.ckpt-6")
    for name, value in np.load(GOLDEN / "xlnet/trajectory/poly_layer_decay/final_dense_norm.npz").items():
        np.testing.assert_allclose(ours[name], value, atol=WEIGHTS, rtol=0, err_msg=name)


def test_every_row_is_predicted_once_and_in_order(engine, tmp_path):
    for flags in predictions(tmp_path, engine=engine, grad_accum_steps=4).values():
        xltune.run(**flags)
    check_predictions(tmp_path)


@pytest.mark.skipif(not HAS_ESTIMATOR, reason="this TensorFlow has one engine")
def test_a_run_may_change_engine(one_device, tmp_path):
    only_training = {"do_eval": False, "do_predict": False, "stop_after_steps": 3}
    xltune.run(**whole_run(tmp_path, engine="strategy", **only_training))
    xltune.run(**whole_run(tmp_path, engine="estimator", **only_training))
    assert saved_steps(tmp_path / "run") == [3, 6]
    check_run(tmp_path, xltune.run(**whole_run(tmp_path, engine="strategy")), one_device)


def test_a_run_may_change_to_jax_and_back(with_jax, one_device, tmp_path):
    only_training = {"do_eval": False, "do_predict": False, "stop_after_steps": 3}
    on_jax = {"engine": "jax", "num_core_per_host": 4, "grad_accum_steps": 2}
    xltune.run(**whole_run(tmp_path, **only_training))
    xltune.run(**whole_run(tmp_path, **only_training, **on_jax))
    xltune.run(**whole_run(tmp_path, **only_training))
    ours, theirs = (read_variables(tmp_path / f"run/model.ckpt-{step}") for step in (6, 3))
    assert {n: (v.shape, v.dtype) for n, v in ours.items()} == {n: (v.shape, v.dtype) for n, v in theirs.items()}
    check_run(tmp_path, xltune.run(**whole_run(tmp_path, **on_jax)), one_device)  # it only scores and predicts


@exhaustive
def test_jax_predicts_every_row_once_and_in_order(with_jax, tmp_path):
    for name in ("one", "four", "workers"):
        (tmp_path / name).mkdir()
    for name, devices in (("one", 1), ("four", 4)):
        for flags in predictions(tmp_path / name, engine="jax", num_core_per_host=devices).values():
            xltune.run(**flags)
    with two_workers(tmp_path, predictions(tmp_path / "workers", engine="jax")) as workers:
        assert [worker.wait(TIMEOUT) for worker in workers] == [0, 0]
    for name in ("one", "four", "workers"):
        check_predictions(tmp_path / name)


def test_four_devices_and_length_buckets(one_device, tmp_path):
    padded, bucketed = (xltune.run(**pretraining(tmp_path, buckets))["pretrained"] for buckets in ("48", "16,32,48"))
    (tmp_path / "16,32,48/pretrained/eval_results.json").unlink()  # the run is finished, so four devices only score it
    four = {"num_core_per_host": 4, "engine": "auto"}
    calls = {
        "run": whole_run(tmp_path, **four),
        **predictions(tmp_path, **four),
        "buckets": pretraining(tmp_path, "16,32,48", **four),
        "uneven": training(tmp_path / "uneven", train_batch_size=6, **four),
        "one again": training(tmp_path / "uneven", train_batch_size=6, grad_accum_steps=4),
    }
    with started(calls, tmp_path / "calls.json") as process:
        assert process.wait(TIMEOUT) == 0
    found = outcomes(tmp_path / "calls.json")
    check_run(tmp_path, found["run"], one_device)
    check_predictions(tmp_path)
    assert "--train_batch_size=6 cannot be divided among 4 device(s)" in found["uneven"]
    assert "among 1 device(s) and --grad_accum_steps=4" in found["one again"]

    assert padded["masked_lm_loss"] > 1
    assert bucketed == pytest.approx(padded, abs=1e-5)
    assert found["buckets"]["pretrained"] == pytest.approx(padded, abs=1e-5)


def test_two_workers_share_the_work_and_survive_the_loss_of_one(one_device, tmp_path):
    unbroken, broken = (training(tmp_path / name, **one_layer(tmp_path), save_steps=3) for name in ("whole", "broken"))
    calls = {
        "run": whole_run(tmp_path),
        **predictions(tmp_path),
        "label": labelling(tmp_path / "two"),
        "unbroken": unbroken,
        "asked to stop": broken,
        "killed": broken,
    }
    signals = {
        "asked to stop": broken | {"signal": (1, signal.SIGTERM)},
        "killed": broken | {"signal": (5, signal.SIGKILL)},
    }
    with two_workers(tmp_path, calls, second=signals) as (chief, other):
        assert other.wait(TIMEOUT) == -signal.SIGKILL
        assert chief.wait(TIMEOUT) == 0
    assert outcomes(tmp_path / "worker0.json")["killed"].startswith("A worker was lost")
    assert saved_steps(tmp_path / "broken") == [2, 3]
    no_data = {"deserted": broken | {"data_dir": str(tmp_path / "missing")}}
    with two_workers(tmp_path / "broken", {"resumed": broken, "deserted": broken}, second=no_data) as workers:
        assert [worker.wait(TIMEOUT) for worker in workers] == [0, 0]
    assert outcomes(tmp_path / "broken/worker0.json")["deserted"].startswith("A worker was lost")
    assert difference(tmp_path / "broken", tmp_path / "whole") < 1e-5

    found = [outcomes(tmp_path / f"worker{index}.json") for index in (0, 1)]
    for own in found:
        check_run(tmp_path, own["run"], one_device)
        assert own["asked to stop"].startswith("Saved at step 2.")
    check_predictions(tmp_path)

    xltune.run(**labelling(tmp_path / "one"))
    for shard in (ORIGINAL / "output").glob("*.tf_record"):
        one, two = (read_records(tmp_path / name / "result/labeled" / shard.name) for name in ("one", "two"))
        assert [r["input_ids"] for r in two] == [r["input_ids"] for r in read_records(shard)]
        np.testing.assert_allclose([r["logit"] for r in two], [r["logit"] for r in one], atol=1e-6, rtol=0)
    logs = [(tmp_path / f"worker{index}.log").read_text() for index in (0, 1)]
    assert [log.count(" records in ") for log in logs] == [2, 1]
