"""Opens local paths with the standard library, and URLs with a `tf.io.gfile` that the caller hands in."""

import io
import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from processors.errors import InputError


class Files:
    """Read access to paths. `remote` returns `tf.io.gfile`, and is called only for a path that contains "://"."""

    def __init__(self, remote: Callable[[], Any] | None = None) -> None:
        self._remote = remote

    def exists(self, path: str) -> bool:
        with _reading(path):
            return self._gfile(path).exists(path) if "://" in path else os.path.exists(path)

    def isdir(self, path: str) -> bool:
        with _reading(path):
            return self._gfile(path).isdir(path) if "://" in path else os.path.isdir(path)

    def listdir(self, path: str) -> list[str]:
        """The names in a folder, sorted, without the slash that object stores put after a subfolder's."""
        with _reading(path):
            names = self._gfile(path).listdir(path) if "://" in path else os.listdir(path)
        return sorted(name.rstrip("/") for name in names)

    def join(self, folder: str, *names: str) -> str:
        return posixpath.join(folder, *names) if "://" in folder else os.path.join(folder, *names)

    def open(self, path: str) -> BinaryIO:
        """A buffered, seekable stream of the file's bytes."""
        with _reading(path):
            if "://" in path:
                gfile = self._gfile(path)
                size = gfile.stat(path).length
                return io.BufferedReader(_RemoteFile(gfile.GFile(path, "rb"), size), buffer_size=1 << 18)
            if not os.path.isfile(path) and os.path.exists(path):
                raise InputError(f"{path} is not a regular file. Data is read more than once, so save it to a file.")
            return open(path, "rb")

    def _gfile(self, path: str) -> Any:
        if self._remote is None or path.startswith(("http://", "https://")):
            raise InputError(f"{path} cannot be opened from here. Download it and give its local path.")
        return self._remote()


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # TensorFlow's file errors share no base class with OSError, and cannot be imported here.
        if not isinstance(error, OSError) and not hasattr(error, "error_code"):
            raise
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}. Check the path and its permissions.") from error


class _RemoteFile(io.RawIOBase):
    """A GFile as the raw stream that `io`, `gzip` and `zipfile` expect."""

    def __init__(self, file: Any, size: int) -> None:
        self._file = file
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        self._file.seek(self._position)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def close(self) -> None:
        self._file.close()
        super().close()
