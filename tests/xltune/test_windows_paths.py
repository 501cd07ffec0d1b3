"""Windows' rules for paths, on any system."""

import ntpath
import os
import re
import types

import pytest

from tests.support import ROOT
from xltune.distillation.shards import shard_names
from xltune.processors import files
from xltune.runs.ownership import index_folder
from xltune.runs.saved_steps import Checkpoints


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(files, "os", types.SimpleNamespace(**vars(os) | {"path": ntpath}))


def test_paths_are_split_and_compared_as_windows_does(windows):
    prefix = Checkpoints("out").prefix(8)
    assert (prefix, files.folder_of(prefix), files.name_of(prefix)) == (r"out\model.ckpt-8", "out", "model.ckpt-8")
    assert shard_names([r"C:\in\part-0.gz"], r"C:\out") == ["part-0"]
    assert index_folder("C:\\out\\labeled\\") == r"C:\out\labeled_index"
    assert len(files.distinct([r"C:\Out\a", "c:/out/a/", r"C:\out\b\..\a"])) == 1
    assert files.parts_below(r"C:\texts", "c:/Texts/runs/a") == ["runs", "a"]
    assert files.join("ram://out", "a") == "ram://out/a"


def test_only_the_file_layer_splits_paths_by_slashes():
    sources = [
        path for package in ("xltune", "modeling", "data", "processors") for path in (ROOT / package).rglob("*.py")
    ]
    by_slash = [path.name for path in sources if re.search(r'posixpath|rstrip\("/"\)', path.read_text("utf-8"))]
    assert set(by_slash) == {"files.py"}
