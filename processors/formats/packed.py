"""Opens a file that may be gzipped, or be the one table in a zip archive, and stops one that unpacks without end."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from xltune.processors import files, limits
from xltune.processors.errors import UserError, listed, shown

_NOT_DATA = re.compile(r"(^|/)(__macosx/|\.[^./]|(readme|licen[sc]e|thumbs\.db|desktop\.ini)[^/]*$)|/$|\.(md|pdf)$")


@contextmanager
def open_unpacked(path: str) -> Iterator[BinaryIO]:
    """A workbook is given as it is."""
    with files.open_to_read(path) as outer:
        try:
            member = zipped_table(outer, path)
            outer.seek(0)
            file: Any = zipfile.ZipFile(outer).open(member) if member else outer  # noqa: SIM115
            is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
            yield io.BufferedReader(_Gunzipped(file, outer, path), buffer_size=1 << 16) if is_gzipped else file
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise UserError(f"{path} is damaged or cut off ({error}). Copy or download it again.") from error


def zipped_table(file: BinaryIO, path: str) -> zipfile.ZipInfo | None:
    """None for a workbook, and for a file that is no zip archive."""
    if file.read(4) != b"PK\x03\x04" or is_workbook(archive := zipfile.ZipFile(file)):
        return None
    members = [member for member in archive.infolist() if not _NOT_DATA.search(member.filename.lower())]
    if len(members) != 1:
        raise UserError(
            f"{path} is a zip archive of {len(members):,} files ({listed([one.filename for one in members], 5)}), and "
            "not of one table. Unpack it, and name the file or folder to read."
        )
    member = members[0]
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UserError(f"{path}: {shown(member.filename)} has a password or an unusual compression. Unpack it first.")
    check_size(path, member.file_size, member.compress_size, limits.GZIP_FREE_BYTES, limits.ARCHIVE_BYTES)
    return member


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return any(name.startswith("xl/") for name in archive.namelist())


def check_size(path: str, size: int, packed: int, free: int, most: int | None = None) -> None:
    """zipfile never reads past a member's declared size, so that size can be trusted as a bound."""
    is_too_large = most and size > most
    if is_too_large or size > max(free, limits.GZIP_RATIO * packed):
        excess = f"{most:,} bytes" if is_too_large else f"{limits.GZIP_RATIO} times its size"
        raise UserError(f"{path} unpacks to {size:,} bytes: more than {excess}, the limit. Give it as plain CSV.")


class _Gunzipped(io.RawIOBase):
    def __init__(self, file: BinaryIO, on_disk: BinaryIO, path: str) -> None:
        self._gzip, self._on_disk, self._path = gzip.GzipFile(fileobj=file, mode="rb"), on_disk, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        check_size(self._path, self._gzip.tell(), self._on_disk.tell(), limits.GZIP_FREE_BYTES)
        return self._gzip.readinto(buffer)
