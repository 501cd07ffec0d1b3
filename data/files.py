"""Files through `tf.io.gfile`, written under a temporary name and then renamed."""

import contextlib
import hashlib
import json
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from processors import InputError

gfile = tf.io.gfile
_UNFINISHED = ".unfinished-"


def is_remote(path: str) -> bool:
    return "://" in path


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    """Turns a failure to write `path` into one message."""
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        reason = error.message if isinstance(error, tf.errors.OpError) else str(error)
        if isinstance(error, tf.errors.ResourceExhaustedError) and "OOM" in reason:
            raise
        raise InputError(
            f"Could not write {path}: {_system_reason(reason)}. If the disk is full, free some space; otherwise check "
            "the folder and its permissions. Then run the same command again: what was saved before is intact."
        ) from None


def temporary_name(folder: str) -> str:
    return posixpath.join(folder, _UNFINISHED + uuid.uuid4().hex[:12])


@contextlib.contextmanager
def replacing(path: str, scratch_folder: str | None = None) -> Iterator[str]:
    """Yields a name to write a file or a folder under. It becomes `path` only if the block ends well."""
    folder = posixpath.dirname(path) or "."
    temporary = temporary_name(scratch_folder or folder)
    try:
        with writing(path):
            for needed in {folder, scratch_folder or folder}:
                gfile.makedirs(needed)
            yield temporary
            publish(temporary, path)
    finally:
        remove(temporary)


def publish(temporary: str, path: str) -> None:
    if not gfile.isdir(temporary):
        if not is_remote(temporary):  # or a power cut could leave the new name on an empty file
            with open(temporary, "rb+") as written:
                os.fsync(written.fileno())
        gfile.rename(temporary, path, overwrite=True)
    elif is_remote(path):  # object stores have no folders to rename
        remove(path)
        copy_tree(temporary, path)
    else:
        remove(path)
        gfile.rename(temporary, path)


def copy_tree(source: str, target: str) -> None:
    gfile.makedirs(target)
    for name in names_in(source):
        inner = posixpath.join(source, name)
        (copy_tree if gfile.isdir(inner) else gfile.copy)(inner, posixpath.join(target, name))


def names_in(folder: str) -> list[str]:
    return sorted({name.strip("/") for name in gfile.listdir(folder)}) if gfile.isdir(folder) else []


def remove(path: str) -> None:
    with contextlib.suppress(tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
        if gfile.exists(path):
            (gfile.rmtree if gfile.isdir(path) else gfile.remove)(path)


def remove_unfinished(folder: str) -> None:
    """Clears what a killed run left. Only for a folder that no one else is writing to."""
    for name in names_in(folder):
        if name.startswith(_UNFINISHED):
            remove(posixpath.join(folder, name))


def read_bytes(path: str) -> bytes:
    with gfile.GFile(path, "rb") as file:
        return file.read()


def write_bytes(path: str, content: bytes) -> None:
    with replacing(path) as temporary, gfile.GFile(temporary, "wb") as file:
        file.write(content)


def write_text(path: str, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def read_json(path: str) -> dict[str, Any] | None:
    """None if there is no such file."""
    if not gfile.exists(path):
        return None
    with contextlib.suppress(ValueError):
        if isinstance(content := json.loads(read_bytes(path)), dict):
            return content
    raise InputError(f"{path} is damaged: it is not a JSON object. Restore it, or use a new folder.")


def write_json(path: str, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, ensure_ascii=False) + "\n")


def read_stamp(path: str) -> dict[str, Any]:
    """The note of what made a stored thing. A missing or damaged one is empty, so the thing is made again."""
    try:
        return read_json(path) or {}
    except InputError:
        return {}


def checksum(path: str) -> str:
    digest = hashlib.sha256()
    with gfile.GFile(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def checksum_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def distinct(paths: Iterable[str]) -> list[str]:
    """The paths without those that name the same place again."""
    places = {path.rstrip("/") if is_remote(path) else os.path.realpath(path): path for path in paths}
    return list(places.values())


def fingerprint(*parts: Any) -> str:
    """A hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def expand(patterns: str, flag: str) -> list[str]:
    """The files that a comma list of paths and globs names. Every entry must match."""
    paths: list[str] = []
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        matches = [pattern] if gfile.exists(pattern) else []
        with contextlib.suppress(tf.errors.NotFoundError):
            matches = matches or sorted(gfile.glob(pattern))
        matches = [path for path in matches if not gfile.isdir(path)]
        stamps = {f"{path}.json" for path in matches}  # a cache's own, which a glob takes in
        matches = [path for path in matches if path not in stamps]
        if not matches:
            raise InputError(f"{flag}: no file matches {pattern}. Give files or globs, separated by commas.")
        paths += matches
    if not paths:
        raise InputError(f"{flag} names no file. Give files or globs, separated by commas.")
    return list(dict.fromkeys(paths))


def _system_reason(message: str) -> str:
    """TensorFlow wraps the system's few words in the name of an operation and a stack trace."""
    lines = message.split("[[")[0].split("[Op:")[0].strip().splitlines()
    return lines[-1].rsplit("; ", 1)[-1] if lines else "unknown error"
