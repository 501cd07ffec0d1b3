"""What is noted of a written file, to tell later whether it is still that file."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from xltune.data import records
from xltune.processors import UserError, files

_HEAD_BYTES = 256
_FORMAT_MARK_BYTES = 8  # a record or array file with fewer has lost even the mark of its format
# Nobody edits these, so a copy that has lost its end is damaged, and not the user's work.
_MACHINE_MADE = re.compile(r"(tf_?record|tf_record\.json|manifest\.json|\.npy|\.index|\.data-\d+-of-\d+)$")
_CHECKPOINT_DATA = re.compile(r"\.data-\d+-of-\d+$")


def signature_of(path: str, name: str) -> dict[str, Any]:
    """`name` is the one that the file has, or is about to get."""
    signature: dict[str, Any] = {"size": files.size_of(path), "sha256": _checksum(path, name)}
    if _MACHINE_MADE.search(name):
        signature["head"] = files.read_bytes(path, _HEAD_BYTES).hex()
    return signature


def has_signature(path: str, signature: Mapping[str, Any]) -> bool:
    """Whether the file is the one that was written, or a damaged copy of it."""
    size = files.size_of(path)
    if signature.get("size", size) == size and signature.get("sha256") == _checksum(path, path):
        return True
    if "head" not in signature:
        return False
    head = files.read_bytes(path, _HEAD_BYTES)
    if size < signature["size"] and signature["head"].startswith(head.hex()):
        return True
    if size < _FORMAT_MARK_BYTES:
        return path.endswith(("record", ".npy"))
    return path.endswith("record") and signature["head"] == head.hex() and not _is_readable(path)


def _checksum(path: str, name: str) -> str:
    """A checkpoint's index has a checksum of each tensor, so its gigabytes of data need not be read again."""
    if _CHECKPOINT_DATA.search(name):
        return hashlib.sha256(files.read_bytes(path, 1 << 20)).hexdigest()
    return files.checksum(path)


def _is_readable(path: str) -> bool:
    try:
        for _ in records.serialized_chunks(path):
            pass
    except UserError:
        return False
    return True
