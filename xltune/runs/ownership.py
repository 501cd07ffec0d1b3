"""Decides whether a file is xltune's to replace: it wrote the file, nobody changed it, and the call does not read it.

Each folder has a list of the files that xltune wrote in it, with a signature of each: its size and its checksum.
"""

import contextlib
import contextvars
import fnmatch
import functools
import hashlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from xltune.processors import UserError, files
from xltune.runs.unlisted_files import is_bookkeeping, written_earlier

Signature = Mapping[str, Any]
LIST = ".xltune-written"
_FORMAT = 1
_HEAD_BYTES = 256
_FORMAT_MARK_BYTES = 8  # a record or array file with fewer has lost even the mark of its format
# Nobody edits these, so a copy that has lost its end is damaged, and not the user's work.
_MACHINE_MADE = re.compile(r"(tf_?record|tf_record\.json|manifest\.json|\.npy|\.index|\.data-\d+-of-\d+)$")
_CHECKPOINT_DATA = re.compile(r"\.data-\d+-of-\d+$")
_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.\d{6}\.\d+")  # they grow, so only their name tells
# Several workers write shards at once, so each shard has its signature in a stamp of its own, and not in the list.
_SHARDS, _STAMPS = "labeled", "labeled_index"
_STAMP_START = b'{\n  "format": 1,\n  "input"'
_inputs: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("inputs")  # real path to flag


class Written:
    """The files that xltune wrote in a folder. Their names are relative to it, with / between the parts."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, name: str) -> str:
        return files.join(self.folder, *name.split("/"))

    def may_replace(self, name: str) -> bool:
        path = self.path(name)
        if not (files.exists(path) or files.is_link(path)):
            return True
        if _flag_that_reads(path) or not files.is_plain_file(path):
            return False
        if name.startswith(f"{_STAMPS}/"):
            return _STAMP_START.startswith(files.read_bytes(path, len(_STAMP_START)))
        is_listed = any(has_signature(path, signature) for signature in self._signatures_of(name))
        return is_listed or bool(_EVENTS.fullmatch(name)) or is_bookkeeping(self.folder, name)

    def check(self, name: str, new: str | None = None) -> bool:
        """Refuses a file that is the user's. False if it can stay, as it already says what the file `new` says."""
        if self.may_replace(name):
            return True
        if new and _says_the_same(self.path(name), new):
            return False
        raise refusal(self.path(name), was_written=bool(self._signatures_of(name)))

    def intact(self, patterns: Sequence[str] = ("*",)) -> list[str]:
        """The files that are still as xltune wrote them. A pattern that names a subfolder takes in all its files."""
        shards = (name for top in (_SHARDS, _STAMPS) for name in files.files_under(self.folder, top))
        names = dict.fromkeys([*self._listed, *filter(_EVENTS.fullmatch, files.names_in(self.folder)), *shards])
        wanted = [*patterns, *(f"{pattern}/*" for pattern in patterns)]
        named = (name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in wanted))
        return [name for name in named if files.exists(self.path(name)) and self.holds(name) and self.may_replace(name)]

    def holds(self, name: str) -> bool:
        """False for a name that leads out of the folder, by a link or by `..`."""
        return files.parts_below(self.folder, files.folder_of(self.path(name))) is not None

    def matching(self, patterns: Sequence[str]) -> list[str]:
        """The files that the patterns name, whoever wrote them. For a folder, all but the hidden files inside it.

        A pattern with a / is the plain name of one file in a subfolder.
        """
        present = files.names_in(self.folder)
        tops = (top for pattern in patterns for top in fnmatch.filter(present, pattern))
        names = [name for top in tops for name in files.files_under(self.folder, top) if "/." not in name]
        return names + [one for one in patterns if "/" in one and files.files_under(self.folder, one) == [one]]

    def replace(self, name: str, new: str) -> None:
        """Gives one finished file its name."""
        if not self.check(name, new):
            return
        signature = signature_of(new, name)
        # Until the file is in place, the list allows for both versions, so that a kill leaves neither unlisted.
        earlier = self._listed.get(name, []) if files.exists(self.path(name)) else []
        self._listed[name] = [*earlier, signature]
        self.update()
        files.rename(new, self.path(name))
        if earlier:
            self.update({name: signature})

    def remove(self, names: Sequence[str]) -> None:
        """Removes files that belong together, unless one of them is the user's."""
        if names and all(map(self.may_replace, names)):
            delete(map(self.path, names))
            self.update(gone=names)

    def update(self, new: Mapping[str, Signature] | None = None, gone: Iterable[str] = ()) -> None:
        """Saves the list, with these changes."""
        for name in gone:
            self._listed.pop(name, None)
        self._listed.update({name: [signature] for name, signature in (new or {}).items()})
        with files.guarded_by(None):
            files.write_json(self.path(LIST), {"format": _FORMAT, "files": self._listed}, indent=None)

    @functools.cached_property
    def _listed(self) -> dict[str, list[Signature]]:
        if isinstance(stored := files.read_stamp(self.path(LIST)).get("files"), dict):
            return stored
        return {name: [signature_of(self.path(name), name)] for name in written_earlier(self.folder)}

    def _signatures_of(self, name: str) -> list[Signature]:
        top, _, shard = name.partition("/")
        if top == _SHARDS and shard:
            return [stamp] if (stamp := files.read_stamp(self.path(f"{_STAMPS}/{shard}.json"))) else []
        return self._listed.get(name, [])


def index_folder(folder: str) -> str:
    """Stamps and half-written shards stay out of the folder itself, so that `folder/*` is always whole shards."""
    return files.without_end_separator(folder) + "_index"


def check_holds_records(path: str) -> None:
    """For an output that the caller names, and that no list covers: only an earlier TFRecord file may be replaced."""
    if files.exists(path) and not _is_readable(path, chunks=1):
        raise refusal(path)


def marks_whole(path: str) -> bool:
    """Readers trust a checkpoint, a dump or a portable model only with this file, so it goes first and comes last."""
    return path.endswith((".index", "manifest.json", "model.json"))


def delete(paths: Iterable[str]) -> None:
    for path in sorted(paths, key=marks_whole, reverse=True):
        if _CHECKPOINT_DATA.search(path):
            files.empty(path)  # Google Drive counts a deleted file against the quota while it is in the bin
        files.remove(path)


@contextlib.contextmanager
def noting_inputs() -> Iterator[None]:
    """What `protect_inputs` is given in this block holds until the block ends."""
    token = _inputs.set({})
    try:
        yield
    finally:
        _inputs.reset(token)


def protect_inputs(paths: Mapping[str, str]) -> None:
    """These files are not replaced even if xltune wrote them. Each maps to the flag that names it."""
    _inputs.set({**_inputs.get(), **{files.real_path(path): flag for path, flag in paths.items()}})


def refusal(path: str, *, was_written: bool = False) -> UserError:
    if flag := _flag_that_reads(path):
        return UserError(
            f"{path} is an input of this call (--{flag}), and one of its outputs would replace it. "
            "Move or rename it, or write to another folder."
        )
    why = "has changed since xltune wrote it" if was_written else "was not written by xltune"
    return UserError(f"{path} {why}, and this call would replace it. Move or delete it, or write to another folder.")


def signature_of(path: str, name: str) -> Signature:
    """`name` is the one that the file has, or is about to get."""
    signature: dict[str, Any] = {"size": files.size_of(path), "sha256": _checksum(path, name)}
    if _MACHINE_MADE.search(name):
        signature["head"] = files.read_bytes(path, _HEAD_BYTES).hex()
    return signature


def has_signature(path: str, signature: Signature) -> bool:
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


def _is_readable(path: str, chunks: int | None = None) -> bool:
    from xltune.data import records  # it needs TensorFlow, and opening a portable folder must not

    try:
        for _ in itertools.islice(records.serialized_chunks(path), chunks):
            pass
    except UserError:
        return False
    return True


def _flag_that_reads(path: str) -> str | None:
    return _inputs.get({}).get(files.real_path(path))


def _says_the_same(path: str, new: str) -> bool:
    """The same bytes. Or a config as it was released, to which xltune's copy only adds settings."""
    if not files.exists(path) or files.is_folder(path):
        return False
    if files.size_of(path) == files.size_of(new) and files.checksum(path) == files.checksum(new):
        return True
    if not path.endswith("config.json"):
        return False
    theirs, ours = files.read_stamp(path), files.read_json(new)
    shared = theirs.keys() & ours.keys()
    return 3 * len(shared) >= len(ours) and all(theirs[key] == ours[key] for key in shared)
