"""Starting, resuming and refusing runs."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import uuid

import numpy as np
import pytest
import tensorflow as tf

import run_classifier
import xltune
from tests.support import ENGINES, ROOT, command, read_json, read_variables
from tests.support.runs import BERT, before_step, difference, one_layer, saved_steps, signalled, training
from xltune.modeling.objectives.classifier import Classifier
from xltune.runs.locks import locked

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """Dropout is on."""
    model = one_layer(tmp_path_factory.mktemp("model"))
    return lambda folder, **changes: training(folder, **model, save_steps=2, save_summary_steps=2) | changes


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    xltune.run(**flags(folder))
    return folder


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


@pytest.fixture
def halfway(finished):
    for path in finished.glob("model.ckpt-[68].*"):
        path.unlink()
    return finished


def test_a_signal_saves_and_stops_and_the_run_goes_on_exactly(engine, flags, unbroken, tmp_path, monkeypatch, capsys):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    monkeypatch.setattr(sys, "argv", command(**flags(tmp_path, engine=engine))[1:])
    for step, number in ((2, signal.SIGTERM), (4, signal.SIGINT)):
        with signalled(step, number), pytest.raises(SystemExit) as stop:
            run_classifier.main()
        assert stop.value.code == 128 + number
        assert f"Saved at step {step + 1}." in capsys.readouterr().err
        assert saved_steps(tmp_path)[-1] == step + 1
    xltune.run(**flags(tmp_path, engine=engine))
    assert difference(tmp_path, unbroken) < 1e-6
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_killed_runs_end_at_the_unbroken_runs_weights():
    """Both engines save through the same code, so one is killed here. The benchmark's default is all of them."""
    arguments = [sys.executable, ROOT / "benchmarks/preemption.py", "--kills=2", "--engines", ENGINES[0]]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"2 kills .* difference (\S+)", result.stdout)[1]) <= 1e-5


def test_half_written_checkpoints_are_passed_over(flags, finished, unbroken, capsys):
    (finished / "model.ckpt-8.index").unlink()
    os.truncate(finished / "model.ckpt-6.data-00000-of-00001", 1000)
    xltune.run(**flags(finished))
    assert f"Resuming from {finished}/model.ckpt-4" in capsys.readouterr().err
    assert difference(finished, unbroken) < 1e-6


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"learning_rate": 3e-3}, "--learning_rate was 0.001, and is now 0.003"),
        ({"seed": 1}, "--seed was 0, and is now 1"),
        ({"train_steps": 6}, "the number of steps was 8, and is now 6"),
        ({"max_seq_length": 40}, "other training data"),
        ({"task_name": "mnli", "data_dir": BERT / "data/mnli"}, "have gained 'contradiction', 'entailment', 'neutral'"),
        ({"bert_config_file": BERT / "pretrained/bert_config.json"}, "num_hidden_layers was 1, and is now 2"),
        ({"dropout": 0.2}, "dropout_prob was 0.1, and is now 0.2"),
        (
            {"init_checkpoint": BERT / "trajectory/start", "vocab_file": BERT / "pretrained/vocab.txt"},
            "other starting weights",
        ),
    ],
)
def test_another_runs_folder_is_refused(change, named, flags, halfway):
    record = read_json(halfway / "run.json")
    with pytest.raises(xltune.UserError, match=f"holds another run: .*{re.escape(named)}"):
        xltune.run(**flags(halfway, **change))
    assert read_json(halfway / "run.json") == record
    assert saved_steps(halfway) == [2, 4]


def test_a_finished_run_says_so_and_more_steps_extend_it(flags, finished, unbroken, capsys):
    (finished / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-6"\n')  # as a kill may leave it
    xltune.run(**flags(finished))
    assert "is already finished, at step 8. More steps" in capsys.readouterr().err
    assert tf.train.latest_checkpoint(str(finished)) == f"{finished}/model.ckpt-8"

    xltune.run(**flags(finished, train_steps=12, stop_after_steps=3))
    assert "Stopped at step 11 of 12" in capsys.readouterr().err
    assert read_variables(finished / "model.ckpt-11")["global_step"] == 11
    assert difference(finished, unbroken) == 0


def test_a_folder_without_run_json_is_resumed(flags, halfway, unbroken):
    (halfway / "run.json").unlink()
    xltune.run(**flags(halfway))
    assert [step for step, _ in read_json(halfway / "run.json")["train_loss"]] == [5, 6, 7, 8]
    assert difference(halfway, unbroken) < 1e-6


def test_a_folder_in_use_is_refused(flags, finished):
    with locked(str(finished)), pytest.raises(xltune.UserError, match="in use by another run"):
        xltune.run(**flags(finished))
    xltune.run(**flags(finished))


def test_a_folder_that_tensorflow_could_not_read_back_is_refused_at_once(flags, tmp_path):
    with pytest.raises(xltune.UserError, match="pattern"):
        xltune.run(**flags(tmp_path / "run[1]"))
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_last_checkpoint(engine, flags, halfway, unbroken):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    half_a_checkpoint = (halfway / "model.ckpt-4.data-00000-of-00001").stat().st_size // 2
    try:
        with (
            before_step(5, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (half_a_checkpoint, limits[1]))),
            pytest.raises(xltune.UserError, match=r"Could not write \S+model.ckpt-6: File too large.* If the disk is"),
        ):
            xltune.run(**flags(halfway, engine=engine, max_save=1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_steps(halfway) == [2, 4]
    assert difference(halfway, unbroken, step=4) == 0
    assert not list(halfway.glob(".unfinished*"))


def test_a_nan_leaves_the_last_checkpoint(engine, flags, halfway, unbroken):
    with (
        before_step(7, lambda batch: batch["weight"].fill(np.nan)),
        pytest.raises(xltune.UserError, match=r"NaN or infinite at step 8\. The checkpoint of step 6 is intact"),
    ):
        xltune.run(**flags(halfway, engine=engine, max_save=1))
    assert saved_steps(halfway) == [6]
    assert difference(halfway, unbroken, step=6) < 1e-6


def test_a_lack_of_memory_suggests_accumulation(engine, flags, tmp_path, monkeypatch):
    def more_than_any_address_space(_, batch):
        return tf.reduce_sum(tf.random.stateless_uniform([tf.size(batch["index"]), 2**25, 2**25], (0, 0)))[None]

    monkeypatch.setattr(Classifier, "loss_counts", more_than_any_address_space)
    with pytest.raises(xltune.UserError, match=r"Out of memory\. Raise --grad_accum_steps"):
        xltune.run(**flags(tmp_path, engine=engine))


def test_a_whole_run_needs_no_local_folder(engine, flags, unbroken, tmp_path):
    folder = f"ram://{uuid.uuid4().hex}/run"
    stages = {"do_eval": True, "do_predict": True, "do_dump": engine == "strategy"}
    try:
        results = xltune.run(**flags(folder, engine=engine, save_steps=4, max_save=1, **stages))
        for name in ("model.ckpt-8.index", "model.ckpt-8.data-00000-of-00001"):
            tf.io.gfile.copy(f"{folder}/{name}", tmp_path / name)
        assert difference(tmp_path, unbroken) < 1e-6
        assert not tf.io.gfile.exists(f"{folder}/model.ckpt-4.index")
        assert not [name for name in tf.io.gfile.listdir(folder) if "unfinished" in name]
        for name in ("predictions.csv", "report.html", *["result/embed_table.npy"] * stages["do_dump"]):
            assert tf.io.gfile.stat(f"{folder}/{name}").length
        assert len(results.pop("predictions")) == 7
        assert xltune.run(output_dir=folder, do_eval=True) == pytest.approx(results, abs=1e-6)
    finally:
        tf.io.gfile.rmtree(folder)


def test_tensorboard_shows_one_curve_for_a_run_that_went_back(flags, halfway):
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    xltune.run(**flags(halfway, do_eval=True, save_steps=8))
    record = read_json(halfway / "run.json")
    train, dev = (reading.EventAccumulator(str(folder)).Reload() for folder in (halfway, halfway / "eval"))

    np.testing.assert_allclose(
        [(p.step, p.value) for p in train.Scalars("loss")], record["train_loss"][1::2], atol=1e-6
    )
    rates = [1e-3 * (1 - step / 8) for step in (1, 3, 5, 7)]
    assert [point.value for point in train.Scalars("learning_rate")] == pytest.approx(rates)
    (point,) = dev.Scalars("eval_loss")
    assert (point.step, point.value) == (8, pytest.approx(read_json(halfway / "eval_results.json")["eval_loss"]))
