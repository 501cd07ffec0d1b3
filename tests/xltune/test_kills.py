"""A call is killed at each of its writes. What then opens is the old thing whole, or the new thing whole.

The folder is copied before each change that a real call makes to it. Each copy is what SIGKILL would leave there.
"""

import builtins
import contextlib
import hashlib
import os
import random
import shutil
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import xltune
from tests.support import read_json, read_variables
from tests.support.reviews import new_bert, reviews, run, saved
from tests.support.runs import before_step, saved_steps, signalled

pytestmark = pytest.mark.slow
EXHAUSTIVE = os.environ.get("XLTUNE_TEST_EXHAUSTIVE") == "1"
TEXTS = list(reviews(4, seed=9).text)
MINE = ("notes.txt", "result/notes.txt", "export/portable/app.py", "export/portable/__pycache__/app.pyc")


def contents(folder, *, hidden=False):
    """The checksum of each file."""
    paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    shown = (path.as_posix() for path in paths if hidden or "/." not in f"/{path.as_posix()}")
    return {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in shown}


def under(top, found):
    return {name: checksum for name, checksum in found.items() if name.startswith(top)}


def killed_at_each_write(folder, call):
    """Makes the call, and returns a copy of the folder for each state that it went through."""
    copies, state, is_copying = [], None, False

    def copy():
        nonlocal state, is_copying
        if is_copying:
            return
        is_copying = True
        now = {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}
        if now != state:
            copies.append(shutil.copytree(folder, folder.parent / f"killed-{len(copies)}"))
        state, is_copying = now, False

    def watched(function):
        def changing(*arguments, **options):
            if function.__name__ != "open" or "w" in str(arguments[1:2]):
                copy()
            return function(*arguments, **options)

        return changing

    with contextlib.ExitStack() as stack:
        for name in ("replace", "rename", "remove", "unlink", "rmdir", "truncate"):
            stack.enter_context(mock.patch.object(os, name, watched(getattr(os, name))))
        stack.enter_context(mock.patch.object(builtins, "open", watched(builtins.open)))
        call()
    return copies


def answers(folder):
    return xltune.load(folder).predict_proba(TEXTS)


def dumped(folder):
    return np.stack(xltune.read_results(folder).logit)


def check_kills(out, flags, *, opens, things, failure):
    """`things` starts the name of each file that the call replaces, and `opens` gives the numbers of that thing.

    In the context `failure`, a retry fails after it has begun its work.
    """
    old_files, old = contents(out), opens(out)
    copies = killed_at_each_write(out, lambda: run(**flags, output_dir=out))
    new_files, new = contents(out), opens(out)
    assert len(copies) > 20 and not np.array_equal(old, new)
    assert {name: old_files[name] for name in MINE}.items() <= new_files.items()

    def version(folder):
        """Opening may finish a swap. After it, the files are those of one version, byte for byte."""
        with contextlib.suppress(xltune.UserError):
            xltune.load(folder / "export/portable")
        found = under(things, contents(folder))
        assert found in (under(things, old_files), under(things, new_files)), folder
        return "old" if found == under(things, old_files) else "new"

    phases = {"before": [], "within": [], "after": []}
    for copy in copies:
        portable = under("export/portable", contents(copy))  # as a program finds it that knows nothing of xltune
        assert any(portable.items() <= one.items() for one in (old_files, new_files)), copy
        if "export/portable/model.json" in portable:
            assert portable in (under("export/portable", one) for one in (old_files, new_files)), copy
        found = under(things, contents(copy))
        is_old, is_new = (found == under(things, one) for one in (old_files, new_files))
        phases["before" if is_old else "after" if is_new else "within"].append(copy)

    rng = random.Random(0)
    retried = copies if EXHAUSTIVE else [rng.choice(phases[phase][-20:]) for phase in ("before", "within")]
    for copy in retried:
        failing, passing = (shutil.copytree(copy, f"{copy}-{name}") for name in ("fails", "passes"))
        with pytest.raises(xltune.UserError), failure():
            run(**flags, output_dir=failing)
        np.testing.assert_array_equal(opens(Path(failing)), {"old": old, "new": new}[version(Path(failing))])
        run(**flags, output_dir=passing)
        np.testing.assert_allclose(opens(Path(passing)), new, atol=1e-6)
        assert {name for name in contents(Path(passing), hidden=True) if not is_incidental(name)} == {
            name for name in new_files if not is_incidental(name)
        }
    for copy in phases["within"]:
        if EXHAUSTIVE or rng.random() < 0.1:
            np.testing.assert_array_equal(opens(copy), new)
    return copies, version


def is_incidental(name):
    return Path(name).name.startswith(("events.", ".lock", ".xltune-written"))


@contextlib.contextmanager
def full_disk():
    """No file of over 1,000 bytes can be finished, unless it is hidden."""
    real = os.replace

    def replace(source, target):
        if ".unfinished" in Path(source).name and Path(target).name[0] != "." and os.path.getsize(source) > 1000:
            raise OSError(28, "No space left on device")
        real(source, target)

    with mock.patch.object(os, "replace", replace):
        yield


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    flags = {"train_file": saved(reviews(30), folder / "reviews.csv"), "do_train": True, "learning_rate": 0.01}
    return new_bert(folder) | flags | {"train_steps": 2, "train_batch_size": 4, "save_steps": 1}


@pytest.fixture(scope="module")
def finished(training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "out"
    run(**training, output_dir=folder, do_dump=True, do_export=True)
    for name in MINE:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("a week of my own work")
    return folder


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def test_overwrite(out, training):
    flags = training | {"seed": 5, "overwrite": True, "do_dump": True}
    copies, version = check_kills(out, flags, opens=answers, things="", failure=full_disk)
    versions = [version(copy) for copy in copies]
    assert versions == sorted(versions, reverse=True) and set(versions) == {"old", "new"}
    assert not under("export/", contents(out)).keys() - set(MINE)


def test_an_export(out):
    flags = {"do_export": True, "predict_ckpt": shutil.copytree(out, out.parent / "other") / "model.ckpt-1"}

    def opens(folder):
        return [answers(folder / name) for name in ("export/portable", "export")]

    copies, version = check_kills(out, flags, opens=opens, things="export/", failure=full_disk)
    assert {version(copy) for copy in copies} == {"old", "new"}


def test_a_dump(out):
    flags = {"do_dump": True, "predict_ckpt": shutil.copytree(out, out.parent / "other") / "model.ckpt-1"}
    old = dumped(out)
    copies, _ = check_kills(out, flags, opens=dumped, things="result/", failure=full_disk)
    new = dumped(out)
    assert all(any(np.array_equal(dumped(copy), one) for one in (old, new)) for copy in copies)


def test_a_distillation(out):
    """The first student has no old one before it, so it is whole or it is not there. The teacher stays as it is."""
    flags = {"do_distill": True, "student": "ngram", "augment_to": 0}
    teacher = {name: checksum for name, checksum in contents(out).items() if name != "run.json"}
    copies = killed_at_each_write(out, lambda: run(**flags, output_dir=out))
    new = answers(out / "student")

    def is_there(folder):
        assert teacher.items() <= contents(folder).items()
        try:
            student = xltune.load(folder / "student")
        except xltune.UserError:
            return False
        if EXHAUSTIVE or random.Random(folder.name).random() < 0.2:
            np.testing.assert_allclose(student.predict_proba(TEXTS), new, atol=1e-6)
        return True

    absent = [copy for copy in copies if not is_there(copy)]
    assert absent == copies[: len(absent)] != copies
    for copy in copies if EXHAUSTIVE else [absent[-1]]:
        with contextlib.suppress(xltune.UserError), full_disk():
            run(**flags, output_dir=copy)
        assert is_there(copy) or copy in absent
        run(**flags, output_dir=copy)
        np.testing.assert_allclose(answers(copy / "student"), new, atol=1e-6)


def weights(folder, step):
    return read_variables(folder / f"model.ckpt-{step}")["output_weights"]


def test_after_sigterm_the_old_run_answers_and_the_same_command_resumes(out, training, tmp_path, capsys):
    flags, before = training | {"seed": 5, "train_steps": 6, "do_eval": True}, contents(out)
    call = flags | {"output_dir": out, "overwrite": True}
    with pytest.raises(KeyboardInterrupt, match="Run the same command again"), signalled(3, signal.SIGTERM):
        run(**call)
    assert contents(out) == before

    capsys.readouterr()
    with before_step(0, lambda _: pytest.fail("It began again.")):
        run(**call)
    said = capsys.readouterr().err
    run(**flags, output_dir=tmp_path / "unbroken")
    np.testing.assert_allclose(weights(out, 6), weights(tmp_path / "unbroken", 6), atol=1e-6)
    assert str(out / "report.html") in said and read_json(out / "run.json")["flags"]["output_dir"] == str(out)
    assert f"{out}/." not in said
    assert not [name for name in contents(out, hidden=True) if f"{out}/.".encode() in (out / name).read_bytes()]


def test_with_other_flags_or_data_the_new_run_starts_afresh(out, training, tmp_path):
    flags = training | {"train_file": saved(reviews(30, seed=1), tmp_path / "new.csv"), "stop_after_steps": 1}
    run(**flags, output_dir=out, overwrite=True)
    for change in ("flags", "data"):
        flags["train_steps"], first_batches = 3, []
        if change == "data":
            saved(reviews(30, seed=2), flags["train_file"])
        with before_step(0, first_batches.append):
            run(**flags, output_dir=out, overwrite=True)
        assert first_batches, change


def test_the_old_run_is_usable_until_the_new_one_has_taken_its_last_step(out, training):
    flags, before = training | {"train_steps": 3, "stop_after_steps": 2, "max_save": 1}, contents(out)
    run(**flags, output_dir=out, overwrite=True)
    assert contents(out) == before
    assert run(output_dir=out, do_eval=True)["global_step"] == 2
    run(**flags, output_dir=out, overwrite=True)
    assert saved_steps(out) == [3] and not (out / "report.html").exists()
