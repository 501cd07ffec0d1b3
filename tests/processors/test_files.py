import os
import uuid
from pathlib import Path

import pytest

from xltune.processors import UserError, files


@pytest.fixture(params=["local", "remote"])
def folder(request, tmp_path):
    return str(tmp_path / "out") if request.param == "local" else f"ram://{uuid.uuid4().hex}/out"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(folder):
    files.write_text(f"{folder}/a", "old")
    with pytest.raises(KeyboardInterrupt), files.replacing(f"{folder}/a") as temporary:
        files.write_text(temporary, "half")
        raise KeyboardInterrupt
    assert (files.names_in(folder), files.read_bytes(f"{folder}/a")) == (["a"], b"old")
    files.write_text(f"{folder}/a", "new")
    assert (files.names_in(folder), files.read_bytes(f"{folder}/a")) == (["a"], b"new")


def test_a_folder_is_replaced_whole(folder):
    files.write_text(f"{folder}/model/stale", "old")
    with files.replacing(f"{folder}/model") as temporary:
        files.write_text(f"{temporary}/inner/fresh", "new")
    assert (files.names_in(folder), files.names_in(f"{folder}/model")) == (["model"], ["inner"])
    assert files.read_bytes(f"{folder}/model/inner/fresh") == b"new"


def test_only_unfinished_files_are_cleared(folder):
    for path in (f"{folder}/kept", files.temporary_name(folder), files.temporary_name(folder) + "/inner"):
        files.write_text(path, "x")
    files.remove_unfinished(folder)
    assert files.names_in(folder) == ["kept"]


def test_a_place_that_cannot_be_written_gets_one_message(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"^Could not write \S+/file/a: [^\n]+$"):
        files.write_text(f"{tmp_path}/file/a", "x")


@pytest.mark.parametrize("content", [b"", b'{"a": 1', b"[1]", b"\xff\xff"])
def test_damaged_json_is_an_error_but_a_damaged_stamp_is_only_absent(tmp_path, content):
    (path := tmp_path / "a.json").write_bytes(content)
    with pytest.raises(UserError, match="is damaged"):
        files.read_json(str(path))
    assert files.read_stamp(str(path)) == {}


def test_checksum_is_sha256(tmp_path):
    (tmp_path / "a").write_bytes(b"a" * 1_000_000)  # a test vector of FIPS 180
    assert files.checksum(f"{tmp_path}/a") == "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"


def test_globs_and_lists_name_each_file_once_in_order(tmp_path):
    for name in ("b.rec", "a.rec", "c[1].txt"):
        (tmp_path / name).touch()
    (tmp_path / "folder.rec").mkdir()
    found = files.expand(f"{tmp_path}/c[1].txt, {tmp_path}/*.rec,{tmp_path}/a.rec,", "--flag")
    assert [Path(path).name for path in found] == ["c[1].txt", "a.rec", "b.rec"]
    for patterns in (f"{tmp_path}/a.rec,{tmp_path}/typo*", f"{tmp_path}/none/*", f"{tmp_path}/folder.rec", " , "):
        with pytest.raises(UserError, match=r"^--flag"):
            files.expand(patterns, "--flag")


def test_two_names_of_one_place_count_once(tmp_path):
    os.symlink(tmp_path, tmp_path / "link")
    assert len(files.distinct([str(tmp_path), f"{tmp_path}/link/", "ram://a", "ram://a/", "ram://b"])) == 3
