"""Opens a file that may be gzipped or zipped, and stops one that unpacks without end."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from xltune.processors import files, limits
from xltune.processors.errors import UserError
from xltune.processors.formats.unzip import open_member


@contextmanager
def open_unpacked(path: str) -> Iterator[BinaryIO]:
    with files.open_to_read(path) as outer, open_member(outer, path) as (file, _):
        packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield io.BufferedReader(_Gunzipped(file, outer, path), buffer_size=1 << 16) if packed else file


def unpacked_suffix(path: str) -> str:
    """The suffix, such as .csv, that the file has once it is unpacked."""
    with files.open_to_read(path) as outer, open_member(outer, path) as (_, name):
        return os.path.splitext(name.lower().removesuffix(".gz"))[1]


class _Gunzipped(io.RawIOBase):
    def __init__(self, file: BinaryIO, outer: BinaryIO, path: str) -> None:
        self._file = outer  # the bytes on the disk, which the ratio is taken of
        self._gzip = gzip.GzipFile(fileobj=file, mode="rb")
        self._path = path
        self._unpacked = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self._gzip.readinto(buffer)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{self._path} is damaged or cut off ({error}). Copy or download it again.") from error
        self._unpacked += size
        if self._unpacked > limits.GZIP_FREE_BYTES and self._unpacked > limits.GZIP_RATIO * self._file.tell():
            raise UserError(
                f"{self._path} unpacks to more than {limits.GZIP_RATIO} times its size, which is over the limit. "
                "If it is real data, unpack it yourself."
            )
        return size
