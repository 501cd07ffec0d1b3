"""Swaps of plain files, on a disk and in a bucket."""

import contextlib
import itertools
import json
import shutil
import uuid
from pathlib import Path

import pytest

from tests.support import ROOT
from xltune.processors import UserError, files
from xltune.runs.clearing import replace_runs
from xltune.runs.recovery import recover
from xltune.runs.written import writing_together

OLD = {"run.json": "1", "same": "s", "gone": "1", "portable/model.json": "1", "portable/predictor.py": "1"}
NEW = {"run.json": "2", "same": "s", "portable/model.json": "2", "portable/predictor/kinds/a.py": "2"}
MINE = {"notes": "mine", "portable/predictor/mine.py": "mine", "portable/__pycache__/a.pyc": "mine"}


class Killed(BaseException):
    pass


@pytest.fixture(params=["local", "remote"])
def parent(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"ram://{uuid.uuid4().hex}"


def put(folder, texts):
    for name, text in texts.items():
        files.write_text(f"{folder}/{name}", text)


def write(folder, texts):
    with writing_together(folder, instead_of=["*"]) as scratch:
        put(scratch, texts)


def contents(folder):
    names = (name for name in files.files_under(str(folder)) if "/." not in f"/{name}")
    return {name: files.read_bytes(f"{folder}/{name}").decode("latin-1") for name in names}


@contextlib.contextmanager
def killed_after(changes, monkeypatch):
    """From then on no file can be renamed or removed, so no handler tidies up."""
    count = itertools.count()

    def until_killed(function):
        def change(*paths):
            if next(count) >= changes:
                raise Killed
            function(*paths)

        return change

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(files, "rename", until_killed(files.rename))
        patch.setattr(files, "remove", until_killed(files.remove))
        yield


@pytest.mark.parametrize("whole_run", [False, True])
def test_a_swap_and_its_recovery_may_be_killed_anywhere(whole_run, parent, monkeypatch):
    found = []
    for changes in range(100):
        write(folder := f"{parent}/{changes}/export", OLD)
        put(folder, MINE)
        if whole_run:
            write(f"{parent}/{changes}/.new-run/export", NEW)
        is_done = False
        with killed_after(changes, monkeypatch):
            replace_runs([f"{parent}/{changes}"], ".new-run") if whole_run else write(folder, NEW)
            is_done = True
        assert not {"1", "2"} <= set(contents(folder).values())
        with killed_after(changes % 5, monkeypatch):
            recover(folder)
        recover(f"{folder}/portable")
        found.append([OLD | MINE, NEW | MINE].index(contents(folder)))
        write(folder, {})
        assert contents(folder) == MINE
        if is_done:
            break
    assert is_done and found == sorted(found) and found[0] == 0


def test_a_file_that_the_user_makes_after_a_kill_is_not_replaced(tmp_path, monkeypatch):
    for changes in itertools.count():
        write(folder := str(tmp_path / str(changes)), OLD)
        with killed_after(changes, monkeypatch):
            write(folder, NEW)
        if "run.json" not in contents(folder):
            break
    put(folder, {"run.json": "mine", "gone": "mine"})
    with pytest.raises(UserError, match=r"run\.json has changed"):
        recover(folder)
    Path(folder, "run.json").rename(f"{folder}/moved")
    recover(folder)
    assert contents(folder) == NEW | {"moved": "mine", "gone": "mine"}


@pytest.mark.parametrize("name", ["../outside", "link/outside"])
def test_a_journal_cannot_lead_out_of_its_folder(name, tmp_path):
    swap = {"format": 1, "source": ".built", "places": {"": {"new": {name: {}}, "old": []}}}
    put(folder := tmp_path / "out", {".xltune-swap": json.dumps(swap), "outside": "x", ".built/link/outside": "x"})
    (folder / "link").symlink_to(tmp_path)
    with pytest.raises(UserError, match="is damaged"):
        recover(str(folder))
    assert not (tmp_path / "outside").exists()


def set_aside(out, count=None):
    """As far as --overwrite of xltune 0.1 got: it moved subfolders first, and copied each list after its files."""
    names = sorted(files.files_under(str(out)), key=lambda name: ("/" not in name, name.endswith("-written")))
    for name in names[:count]:
        (out / ".replaced" / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy if name.endswith("-written") else shutil.move)(out / name, out / ".replaced" / name)
    return len(names)


@pytest.mark.parametrize("stored", ["format_1/run", "format_2/auto"])
def test_a_run_that_was_set_aside_comes_back(stored, tmp_path):
    original = ROOT / "tests/stored" / stored
    for count in range(1, len(files.files_under(str(original))) + 1):
        set_aside(out := shutil.copytree(original, tmp_path / str(count)), count)
        recover(str(out))
        assert contents(out) == contents(original) and not (out / ".replaced").exists(), count


def test_what_the_new_run_had_written_gives_way_unless_it_has_a_checkpoint(tmp_path, caplog):
    original = ROOT / "tests/stored/format_2/auto"
    set_aside(out := shutil.copytree(original, tmp_path / "early"))
    write(str(out), {"run.json": "new", "folds.json": "new"})
    recover(str(out))
    assert contents(out) == contents(original)

    set_aside(out := shutil.copytree(original, tmp_path / "late"))
    write(str(out), new := {"run.json": "new", "model.ckpt-1.index": "new"})
    recover(str(out))
    assert (contents(out), contents(out / ".replaced")) == (new, contents(original))
    assert ".replaced holds the run from before" in caplog.text
