import contextlib
import functools
import itertools
import os

import numpy as np
import pytest
import tensorflow as tf

from xltune.modeling.checkpoints.tf1 import write_checkpoint
from xltune.processors import UserError, files
from xltune.runs.run_folder import RunFolder, best_of
from xltune.runs.saved_steps import Checkpoints, step_of


def save(checkpoints, step):
    checkpoints.save(step, functools.partial(write_checkpoint, tensors={"global_step": np.int64(step)}))


def test_a_save_cut_off_at_any_rename_leaves_a_whole_checkpoint(monkeypatch, tmp_path):
    rename, newest = files.rename, []
    for allowed in range(5):  # the list, the data, the index, the state file
        checkpoints, renames = Checkpoints(str(tmp_path / str(allowed))), itertools.count()
        save(checkpoints, 1)

        def cut_off(*paths, renames=renames, allowed=allowed):
            if next(renames) == allowed:
                raise SystemExit
            rename(*paths)

        with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
            patch.setattr(files, "rename", cut_off)
            patch.setattr(files, "remove", lambda _: None)  # a killed process tidies nothing
            save(checkpoints, 2)
        checkpoints.recover()
        newest.append(step_of(checkpoints.newest()))
        assert tf.train.latest_checkpoint(checkpoints.folder) == checkpoints.prefix(newest[-1])
        assert not list((tmp_path / str(allowed)).glob(".unfinished*"))
    assert newest == [1, 1, 1, 2, 2]


@pytest.mark.parametrize(("last", "also", "kept"), [(2, None, [10, 100]), (1, 9, [9, 100]), (0, None, [8, 9, 10, 100])])
def test_pruning_keeps_the_last_and_the_best(last, also, kept, tmp_path):
    checkpoints = Checkpoints(str(tmp_path))
    for step in (8, 9, 10, 100):
        save(checkpoints, step)
    checkpoints.prune(last, also)
    listed = tf.train.get_checkpoint_state(str(tmp_path)).all_model_checkpoint_paths
    assert list(listed) == [checkpoints.prefix(step) for step in kept]
    assert len(list(tmp_path.glob("model.ckpt-*"))) == 2 * len(kept)


def test_the_best_is_the_first_of_equals_and_never_undefined():
    history = [{"eval_loss": 2}, {"eval_loss": 1, "eval_mcc": -0.5}, {"eval_loss": 1, "eval_mcc": -0.2}]
    assert best_of(history, "eval_loss") is history[1]
    assert best_of(history, "eval_mcc") is history[2]
    assert best_of(history, "eval_auc") is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "is damaged"),
        ('{"format": 1}', "is damaged"),
        ('{"name": "mine"}', "not written by xltune"),
        ('{"format": 99}', "a later xltune"),
    ],
)
def test_a_run_json_that_cannot_be_used_is_named(content, message, tmp_path):
    save(Checkpoints(str(tmp_path)), 1)
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(UserError, match=message):
        RunFolder(str(tmp_path))


def test_pruning_empties_a_checkpoint_first_but_spares_what_the_user_linked_or_brought(tmp_path):
    checkpoints, data = Checkpoints(str(tmp_path)), "data-00000-of-00001"
    for step in (1, 2, 3, 5):
        save(checkpoints, step)
    content = {step: (tmp_path / f"model.ckpt-{step}.{data}").read_bytes() for step in (2, 3)}
    os.link(tmp_path / f"model.ckpt-2.{data}", tmp_path / "hard")
    (tmp_path / f"model.ckpt-3.{data}").rename(tmp_path / "soft")
    (tmp_path / f"model.ckpt-3.{data}").symlink_to(tmp_path / "soft")
    write_checkpoint(checkpoints.prefix(4), {"global_step": np.int64(4)})
    with open(tmp_path / f"model.ckpt-1.{data}", "rb") as in_the_bin:
        checkpoints.prune(1, None)
        assert in_the_bin.read() == b""
    assert checkpoints.steps() == [3, 4, 5]
    assert {2: (tmp_path / "hard").read_bytes(), 3: (tmp_path / "soft").read_bytes()} == content
