"""Downloads IMDB's archive, and repacks it once into a few sorted files that are quick to stream.

No member is ever written under its own name, so an archive cannot write outside the cache.
"""

import json
import re
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import IO

from xltune.processors import files, limits
from xltune.processors.errors import UserError, log
from xltune.processors.formats.packed import open_unpacked

URL = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"
SHA256 = "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"

_FORMAT_VERSION = 1
_MEMBER = re.compile(r"(?:.*/)?((?:train|test)/(?:neg|pos|unsup))/([^/]+)")


def is_review(name: str) -> bool:
    return name.endswith("txt") and not name.startswith("._")  # macOS adds a ._ file for each one that it copies


def download() -> str:
    import pooch

    try:
        downloader = pooch.HTTPDownloader(timeout=60)
        return pooch.retrieve(URL, f"sha256:{SHA256}", "aclImdb_v1.tar.gz", files.cache_folder(), downloader=downloader)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Could not download IMDB from {URL} to {files.cache_folder()}: {error} "
            "Download it yourself and give it as --data_dir."
        ) from error


def repack(path: str) -> dict[str, Path]:
    """For each folder of reviews, such as train/pos, a cached file with one [name, text] a line."""
    target = files.cache_folder() / f"imdb-v{_FORMAT_VERSION}-{files.checksum(path)[:32]}"
    if not target.is_dir():
        log.info("Repacking %s into %s. This is done once.", path, target)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent, prefix="partial-") as scratch:
                _write_packs(path, Path(scratch)).rename(target)
        except OSError as error:
            if not target.is_dir():  # otherwise another process finished first
                raise UserError(f"Cannot write {target}: {error}. Set XLTUNE_CACHE to a writable folder.") from error
    return {pack.stem.replace("-", "/"): pack for pack in target.glob("*.jsonl")}


def _write_packs(path: str, scratch: Path) -> Path:
    packs = scratch / "packs"
    packs.mkdir()
    with (scratch / "unsorted").open("w+b") as spool:
        try:
            offsets = _spool_reviews(path, spool)
        except (tarfile.TarError, UnicodeError) as error:
            raise UserError(
                f"--data_dir={path} is not a whole tar archive ({error}). Give the aclImdb folder or its .tar.gz."
            ) from error
        for folder, by_name in offsets.items():
            with (packs / f"{folder.replace('/', '-')}.jsonl").open("wb") as pack:
                for name in sorted(by_name):
                    spool.seek(by_name[name])
                    pack.write(spool.readline())
    return packs


def _spool_reviews(path: str, spool: IO[bytes]) -> dict[str, dict[str, int]]:
    """Writes the reviews in the archive's order, and returns where each starts, by folder and name."""
    offsets: dict[str, dict[str, int]] = defaultdict(dict)
    size = 0
    with open_unpacked(path) as file, tarfile.open(fileobj=file, mode="r|") as archive:
        for count, member in enumerate(iter(archive.next, None), 1):
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep all 100,000 headers
            size += member.size
            found = _MEMBER.fullmatch(member.name)
            wanted = found and member.isfile() and is_review(found[2])
            if (
                size > limits.ARCHIVE_BYTES
                or count > limits.ARCHIVE_MEMBERS
                or (wanted and member.size > limits.ROW_CHARS)
            ):
                raise UserError(
                    f"{path} is over the limit of {limits.ARCHIVE_BYTES:,} unpacked bytes, {limits.ARCHIVE_MEMBERS:,} "
                    f"files or {limits.ROW_CHARS:,} bytes a review, at {member.name}. Give IMDB's own archive."
                )
            if found and wanted and (content := archive.extractfile(member)):
                offsets[found[1]][found[2]] = spool.tell()
                spool.write(json.dumps([found[2], content.read().decode("utf-8-sig")]).encode() + b"\n")
        while file.read(1 << 20):  # gzip's checksum comes last
            pass
    return offsets
