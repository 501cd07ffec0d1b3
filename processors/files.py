"""The one file layer: local paths through the standard library, and URLs through `tf.io.gfile`.

Everything is written under a temporary name and then renamed, so a killed run leaves no half of a file.
"""

import contextlib
import contextvars
import errno
import glob
import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from xltune import runtime
from xltune.processors.errors import UserError
from xltune.processors.remote_file import RemoteFile

LOCK = ".lock"
NEW_RUN = ".new-run"  # the subfolder in which --overwrite builds
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)
_UNFINISHED = ".unfinished-"
_SCRATCH_PART = re.compile(r"[/\\]\.unfinished-[0-9a-f]{12}(?=[/\\]|$)")
_NEW_RUN_PART = re.compile(r"[/\\]\.new-run(?![\w-])")
Guard = Callable[[str, str], None]  # gives a finished temporary file or folder its name, or refuses to
_guard: contextvars.ContextVar[Guard | None] = contextvars.ContextVar("guard", default=None)


def cache_folder() -> Path:
    """The user's own, for what outlives a run."""
    import pooch

    return Path(os.environ.get("XLTUNE_CACHE") or pooch.os_cache("xltune")).expanduser()


def is_remote(path: str) -> bool:
    return "://" in path


def join(folder: str, *names: str) -> str:
    return (posixpath if is_remote(folder) else os.path).join(folder, *names)


def folder_of(path: str) -> str:
    return (posixpath if is_remote(path) else os.path).dirname(path) or "."


def name_of(path: str) -> str:
    return (posixpath if is_remote(path) else os.path).basename(path)


def without_end_separator(path: str) -> str:
    return path.rstrip("/" if is_remote(path) else "/" + os.path.sep) or path


def real_path(path: str) -> str:
    """The one spelling of a place, without links, dots or doubled separators."""
    if not is_remote(path):
        return os.path.normcase(os.path.realpath(path))
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}"


def final_path(text: str) -> str:
    """A path, or a message with paths in it, as it will be once what is being built has been swapped in."""
    return _NEW_RUN_PART.sub("", _SCRATCH_PART.sub("", text))


def distinct(paths: Iterable[str]) -> list[str]:
    """The paths without those that name the same place again."""
    return list({real_path(path): path for path in paths}.values())


def parts_below(folder: str, path: str) -> list[str] | None:
    """The names that lead from a folder to a path, or None if the path is outside it."""
    outer, inner = (re.split(r"[/\\]+", real_path(one).rstrip("/\\")) for one in (folder, path))
    return inner[len(outer) :] if inner[: len(outer)] == outer else None


def exists(path: str) -> bool:
    with reading(path):
        return _gfile(path).exists(path) if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    with reading(path):
        return _gfile(path).isdir(path) if is_remote(path) else os.path.isdir(path)


def is_link(path: str) -> bool:
    return not is_remote(path) and os.path.islink(path)


def is_mount(path: str) -> bool:
    return not is_remote(path) and os.path.ismount(path)


def is_plain_file(path: str) -> bool:
    """Neither a folder, a link nor a device."""
    return exists(path) and not is_folder(path) if is_remote(path) else os.path.isfile(path) and not is_link(path)


def is_read_only(folder: str) -> bool:
    """Found by trying, since permissions do not show a read-only mount."""
    if not is_folder(folder):
        return False
    probe = temporary_name(folder)
    try:
        with writing(folder):
            with _open_to_write(probe) as file:
                file.write(b"")
            remove(probe)
    except UserError:
        return True
    return False


def size_of(path: str) -> int:
    with reading(path):
        return _gfile(path).stat(path).length if is_remote(path) else os.path.getsize(path)


def file_in(folder: str, name: str) -> str | None:
    """The path of a file, if the folder has it."""
    return path if exists(path := join(folder, name)) else None


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder. One that does not exist has none."""
    if not is_folder(folder):
        return []
    with reading(folder):
        names = _gfile(folder).listdir(folder) if is_remote(folder) else os.listdir(folder)
    return sorted({name.strip("/") for name in names})  # object stores put a slash after a subfolder


def files_under(folder: str, name: str = "") -> list[str]:
    """The files and links at or below `folder/name`, relative to `folder` and with / between the parts."""
    path = join(folder, name) if name else folder
    if is_link(path) or not is_folder(path):
        return [name] if is_link(path) or exists(path) else []
    return [file for inner in names_in(path) for file in files_under(folder, f"{name}/{inner}" if name else inner)]


def expand(patterns: str, flag: str) -> list[str]:
    """The files that a comma list of paths and globs names. Every entry must match."""
    paths: list[str] = []
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        with reading(pattern):
            matches = [pattern] if exists(pattern) else (_gfile(pattern) if is_remote(pattern) else glob).glob(pattern)
        stamps = {f"{path}.json" for path in matches}  # a cache's own, which a glob takes in
        matches = sorted(path for path in matches if path not in stamps and not is_folder(path))
        if not matches:
            raise UserError(f"{flag}: no file matches {pattern}. Give files or globs, separated by commas.")
        paths += matches
    if not paths:
        raise UserError(f"{flag} names no file. Give files or globs, separated by commas.")
    return list(dict.fromkeys(paths))


def each_table(given: Any, flag: str) -> list[Any]:
    """The paths and DataFrames that a flag stands for. `--train_file` may have several, and globs."""
    found: list[Any] = []
    for one in given if isinstance(given, tuple | list) else [given]:
        is_glob = flag == "--train_file" and isinstance(one, str) and "*" in one and not exists(one)
        found += expand(one, flag) if is_glob else [one]
    paths = [real_path(one) for one in found if isinstance(one, str)]
    if len(set(paths)) < len(paths):
        raise UserError(f"{flag} names {max(paths, key=paths.count)} twice, so its rows would count double.")
    return found


def open_to_read(path: str) -> BinaryIO:
    """A buffered, seekable stream of the file's bytes."""
    with reading(path):
        if is_remote(path):
            return io.BufferedReader(RemoteFile(_gfile(path), path), buffer_size=1 << 18)
        if not os.path.isfile(path) and os.path.exists(path):
            raise UserError(f"{path} is not a regular file. Data is read more than once, so save it to a file.")
        return open(path, "rb")


def read_bytes(path: str, most: int = -1) -> bytes:
    with open_to_read(path) as file, reading(path):
        return file.read(most)


def read_json(path: str) -> dict[str, Any]:
    try:
        content = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: it is not valid JSON ({error}). Correct or restore it.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is damaged: it holds a JSON {type(content).__name__}, not an object. Restore it.")
    return content


def read_stamp(path: str) -> dict[str, Any]:
    """The note of what made a stored thing. A missing or damaged one is empty, so the thing is made again."""
    try:
        return read_json(path)
    except UserError:
        return {}


def checksum(path: str) -> str:
    digest = hashlib.sha256()
    with open_to_read(path) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def fingerprint(*parts: Any) -> str:
    """A hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def make_folder(path: str) -> None:
    if is_remote(path):
        _gfile(path).makedirs(path)
    else:
        os.makedirs(path, exist_ok=True)


def temporary_name(folder: str) -> str:
    return join(folder, _UNFINISHED + uuid.uuid4().hex[:12])


@contextlib.contextmanager
def scratch_folder(parent: str) -> Iterator[str]:
    """Yields a new folder inside `parent`, and removes it with all that is left in it."""
    scratch = temporary_name(parent)
    try:
        with writing(parent):
            make_folder(scratch)
        yield scratch
    finally:
        remove(scratch)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a name to write a file or a folder under. It becomes `path` only if the block ends well."""
    temporary = temporary_name(folder_of(path))
    try:
        with writing(path):
            make_folder(folder_of(path))
            yield temporary
            guard = None if _SCRATCH_PART.search(path) else _guard.get()
            (guard or rename)(temporary, path)
    finally:
        remove(temporary)


@contextlib.contextmanager
def guarded_by(guard: Guard | None) -> Iterator[None]:
    """Hands the last step of each write in the block to `guard`."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


@contextlib.contextmanager
def lock(path: str, *, wait: bool = False) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. Object stores have no locks."""
    with contextlib.ExitStack() as stack:
        try:
            if not is_remote(path):
                stack.enter_context(filelock.FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
        except filelock.Timeout:
            raise UserError(
                f"{folder_of(path)} is in use by another run. Wait for it, or use another folder."
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:  # nor have some network and mounted file systems
                raise
        yield


def flush(path: str) -> None:
    """Puts a file on the disk, so that a power cut cannot leave its new name on an empty file."""
    if not is_remote(path):
        with open(path, "rb+") as written:
            os.fsync(written.fileno())


def rename(temporary: str, path: str) -> None:
    """Gives a finished file or folder its name, in place of whatever had it."""
    if is_folder(temporary):
        remove(path)
    else:
        flush(temporary)
    if not is_remote(path):
        os.replace(temporary, path)
    elif is_folder(temporary):  # object stores have no folders to rename
        copy(temporary, path)
    else:
        _gfile(path).rename(temporary, path, overwrite=True)


def write_pieces(path: str, pieces: Iterable[bytes]) -> None:
    with replacing(path) as temporary, _open_to_write(temporary) as file:
        for piece in pieces:
            file.write(piece)


def write_bytes(path: str, content: bytes) -> None:
    write_pieces(path, [content])


def write_text(path: str, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: str, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, ensure_ascii=False) + "\n")


def copy(source: str, target: str) -> None:
    """Copies a file, or a folder with all that it holds."""
    if is_folder(source):
        make_folder(target)
        for name in names_in(source):
            copy(join(source, name), join(target, name))
    else:
        with open_to_read(source) as original, _open_to_write(target) as duplicate:
            shutil.copyfileobj(original, duplicate, 1 << 24)


def remove(path: str) -> None:
    if not exists(path):
        return
    if is_remote(path):
        (_gfile(path).rmtree if is_folder(path) else _gfile(path).remove)(path)
    else:
        (shutil.rmtree if is_folder(path) and not os.path.islink(path) else os.remove)(path)


def empty(path: str) -> None:
    """Cuts a local file to nothing, unless another name leads to the same bytes."""
    with contextlib.suppress(OSError):
        if not is_remote(path) and is_plain_file(path) and os.stat(path).st_nlink == 1:
            os.truncate(path, 0)


def is_unfinished(name: str) -> bool:
    return name.startswith(_UNFINISHED)


def remove_unfinished(folder: str) -> None:
    """Clears what a killed run left. Only for a folder that no one else is writing to."""
    for name in names_in(folder):
        if is_unfinished(name):
            remove(join(folder, name))


def reading(path: str) -> contextlib.AbstractContextManager[None]:
    """Turns a failure to read `path` into one message."""
    return _explained(f"Cannot read {path}", "Check the path and its permissions.")


def writing(path: str) -> contextlib.AbstractContextManager[None]:
    """Turns a failure to write `path` into one message."""
    return _explained(
        f"Could not write {final_path(path)}",
        "If the disk is full, free some space; otherwise check the folder and its permissions. Then run the same "
        "command again: what was saved before is intact.",
    )


@contextlib.contextmanager
def _explained(failure: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{failure}: {error.strerror or error}. {remedy}") from None
    except Exception as error:
        # TensorFlow's errors share no base class with OSError. One about memory is not about the file.
        message = getattr(error, "message", "")
        if not hasattr(error, "error_code") or "OOM" in message:
            raise
        # It wraps the system's few words in the name of an operation and a stack trace.
        lines = message.split("[[")[0].split("[Op:")[0].strip().splitlines() or ["unknown error"]
        raise UserError(f"{failure}: {lines[-1].rsplit('; ', 1)[-1]}. {remedy}") from None


def _open_to_write(path: str) -> Any:
    return _gfile(path).GFile(path, "wb") if is_remote(path) else open(path, "wb")


def _gfile(path: str) -> Any:
    if path.startswith(("http://", "https://")):
        raise UserError(f"{path} cannot be opened from here. Download it and give its local path.")
    return runtime.tensorflow().io.gfile  # slow to import, and not needed for local paths
