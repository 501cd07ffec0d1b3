"""When to evaluate, what to keep and when to stop."""

import signal

import pytest

import xltune
from tests.support import read_json
from tests.support.runs import one_layer, saved_steps, signalled, training
from xltune.training.scorer import Scorer

LOSSES = {2: 0.9, 4: 0.5, 6: 0.7, 8: 0.5, 10: 0.1, 12: 0.2}


@pytest.fixture
def scripted(monkeypatch, tmp_path):
    """Flags for a run whose dev losses in training are `LOSSES`."""
    monkeypatch.setattr(
        Scorer, "scores", lambda _, __, weights, ___: {"eval_loss": LOSSES[int(weights["global_step"])]}
    )
    control = {"train_steps": 12, "save_steps": 2, "max_save": 1, "select_metric": "eval_loss"}
    return training(tmp_path / "run", **one_layer(tmp_path), **control)


def judged_steps(folder):
    return [scores["global_step"] for scores in read_json(folder / "run.json")["history"]]


def test_early_stopping_ends_the_run_and_reports_the_best(engine, scripted, tmp_path, capsys):
    flags = scripted | {"engine": engine, "early_stopping_patience": 2}
    assert xltune.run(**flags, do_eval=True)["global_step"] == 4  # a tie is no gain
    assert judged_steps(tmp_path / "run") == [2, 4, 6, 8]
    assert saved_steps(tmp_path / "run") == [4, 8]
    assert "also chose the checkpoint" in capsys.readouterr().err

    xltune.run(**flags)
    assert "already finished, at step 8. A higher --early_stopping_patience" in capsys.readouterr().err


@pytest.mark.slow
def test_the_best_survives_restarts_and_stops_do_not_change_it(scripted, tmp_path):
    flags = scripted | {"select_checkpoint": "best"}
    with signalled(3, signal.SIGTERM), pytest.raises(KeyboardInterrupt):
        xltune.run(**flags)
    assert (saved_steps(tmp_path / "run"), judged_steps(tmp_path / "run")) == ([2, 4], [2])
    xltune.run(**flags, stop_after_steps=3)
    assert (saved_steps(tmp_path / "run"), judged_steps(tmp_path / "run")) == ([4, 7], [2, 4, 6])
    xltune.run(**flags)
    assert saved_steps(tmp_path / "run") == [10, 12]
    assert xltune.run(output_dir=tmp_path / "run", do_eval=True)["global_step"] == 10


def test_scores_in_training_are_those_of_the_saved_checkpoints(engine, tmp_path):
    flags = training(tmp_path / "run", **one_layer(tmp_path), engine=engine, save_steps=3, do_eval=True)
    xltune.run(**flags)
    history = read_json(tmp_path / "run/run.json")["history"]

    best = xltune.run(
        **flags | {"do_train": False, "engine": "strategy"}, eval_all_ckpt=True, select_metric="eval_loss"
    )
    afresh = read_json(tmp_path / "run/eval_all_results.json")
    assert [scores["global_step"] for scores in afresh] == [3, 6, 8]
    assert len({round(scores["eval_loss"], 4) for scores in afresh}) == 3
    assert history == [pytest.approx(scores, abs=1e-6) for scores in afresh]
    assert best == min(afresh, key=lambda scores: scores["eval_loss"])
