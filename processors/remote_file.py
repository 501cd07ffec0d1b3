"""Reads a file that has a URL."""

import io
from typing import Any


class RemoteFile(io.RawIOBase):
    """A GFile as the raw stream that `io`, `gzip` and `zipfile` expect."""

    def __init__(self, gfile: Any, path: str) -> None:
        self._file = gfile.GFile(path, "rb")
        self._size = gfile.stat(path).length
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        self._file.seek(self._position)
        data = self._file.read(min(len(buffer), self._size - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()
