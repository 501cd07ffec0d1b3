import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from xltune.processors import UserError, limits, open_task
from xltune.processors.tasks import imdb_archive


def everything(data_dir):
    corpus = open_task("imdb", data_dir and str(data_dir))
    return {split: list(stream()) for split, stream in corpus.splits.items()}


@pytest.fixture
def folder(golden):
    return golden / "xlnet/data/imdb"


@pytest.fixture
def archive(folder, tmp_path):
    path = tmp_path / "site" / "imdb.tar.gz"
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as tar:
        for file in sorted(folder.rglob("*.*"), reverse=True):
            tar.add(file, f"aclImdb/{file.relative_to(folder).as_posix()}")
    return path


@pytest.fixture
def requests(archive, monkeypatch):
    """Serves the archive on loopback in place of the real site, and lists the paths asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=archive.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(imdb_archive, "URL", f"http://127.0.0.1:{server.server_port}/{archive.name}")
        yield asked
        server.shutdown()


def test_the_archive_equals_the_folder_and_is_unpacked_once(archive, folder, monkeypatch):
    assert everything(archive) == everything(folder)
    monkeypatch.delattr(tarfile, "open")
    assert everything(archive) == everything(folder)


def test_downloads_once(archive, folder, requests, monkeypatch):
    monkeypatch.setattr(imdb_archive, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    assert everything(None) == everything(None) == everything(folder)
    assert requests == ["/imdb.tar.gz"]


def test_a_download_with_the_wrong_checksum_is_not_kept(requests, private_cache):
    with pytest.raises(UserError, match="Could not download IMDB"):
        everything(None)
    assert requests and not list(private_cache.iterdir())


@pytest.mark.parametrize("lost_bytes", [4, 1000])
def test_a_cut_off_archive_leaves_no_cache(archive, private_cache, lost_bytes):
    archive.write_bytes(archive.read_bytes()[:-lost_bytes])
    with pytest.raises(UserError, match="cut off"):
        everything(archive)
    assert not list(private_cache.iterdir())


def test_member_names_and_links_are_never_followed(tmp_path, write):
    link = tarfile.TarInfo("train/neg/link.txt")
    link.type, link.linkname = tarfile.SYMTYPE, write("private.txt", "private")
    with tarfile.open(tmp_path / "odd.tar", "w") as tar:
        tar.addfile(link)
        for name in ["../../../train/neg/up.txt", f"{tmp_path}/train/pos/absolute.txt", "../../out.txt"]:
            member = tarfile.TarInfo(name)
            member.size = 4
            tar.addfile(member, io.BytesIO(b"text"))
    assert [e.id for e in everything(tmp_path / "odd.tar")["train"]] == ["train/neg/up.txt", "train/pos/absolute.txt"]
    assert {path.name for path in tmp_path.rglob("*.txt")} == {"private.txt"}


@pytest.mark.parametrize("limit", ["ARCHIVE_BYTES", "ARCHIVE_MEMBERS", "ROW_CHARS"])
def test_limits(archive, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 20)
    with pytest.raises(UserError, match="over the limit"):
        everything(archive)
