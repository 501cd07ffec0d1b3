"""xltune replaces only what it wrote. Each folder has a list of those files, and every write of a call consults it."""

import contextlib
import contextvars
import fnmatch
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from xltune.processors import UserError, files
from xltune.runs.signatures import has_signature, signature_of
from xltune.runs.unlisted_files import is_bookkeeping, written_earlier

LIST = ".xltune-written"
_FORMAT = 1
# Readers trust a checkpoint or a dump only if it has this file, so it is the first to go and the last to come.
_MARKS_OF_WHOLE = (".index", "manifest.json")
_inputs: contextvars.ContextVar[Mapping[str, str]] = contextvars.ContextVar("inputs")  # real path to flag


class Written:
    """The files that xltune wrote in a folder. Their names are relative to it, with / between the parts."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        stored = files.read_stamp(self._path(LIST)).get("files")
        self._signatures: dict[str, list[dict[str, Any]]] = (
            stored
            if isinstance(stored, dict)
            else {name: [signature_of(self._path(name), name)] for name in written_earlier(folder)}
        )

    def may_replace(self, name: str) -> bool:
        path = self._path(name)
        if not (files.exists(path) or files.is_link(path)):
            return True
        if flag_that_reads(path) or not files.is_plain_file(path):
            return False
        listed = any(has_signature(path, signature) for signature in self._signatures.get(name, ()))
        return listed or is_bookkeeping(self.folder, name)

    def intact(self) -> list[str]:
        """The files that are still as xltune wrote them."""
        return [name for name in self._signatures if files.exists(self._path(name)) and self.may_replace(name)]

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The files that the patterns name. For a folder, all but the hidden files inside it.

        A pattern with a / is the plain name of one file in a subfolder.
        """
        present = files.names_in(self.folder)
        tops = (top for one in patterns for top in ([one] if "/" in one else fnmatch.filter(present, one)))
        return [name for top in tops for name in files.files_under(self.folder, top) if "/." not in name]

    def check(self, name: str, new: str | None = None) -> bool:
        """Refuses a file that is the user's. False if it can stay, as it already says what the file `new` says."""
        if self.may_replace(name):
            return True
        if new and _says_the_same(self._path(name), new):
            return False
        raise refusal(self._path(name), was_written=name in self._signatures)

    def install(self, new: Mapping[str, str], instead_of: Sequence[str] = ()) -> None:
        """Gives finished files their names, and removes the others that match `instead_of`. A refusal changes none."""
        new = {name: source for name, source in new.items() if self.check(name, source)}
        old = [name for name in self.matching(instead_of) if name not in new and self.check(name)]
        signatures = {name: signature_of(source, name) for name, source in new.items()}
        # Until a file is in place, the list allows for both versions, so that a kill leaves no file unaccounted for.
        for name, signature in signatures.items():
            earlier = self._signatures.get(name, []) if files.exists(self._path(name)) else []
            self._signatures[name] = [*earlier, signature]
        self._save()
        marks = [name for name in new if name.endswith(_MARKS_OF_WHOLE)]
        self._delete([*marks, *old])
        for name in sorted(new, key=lambda name: name in marks):
            files.make_folder(files.folder_of(self._path(name)))
            files.rename(new[name], self._path(name))
        if old or any(len(self._signatures[name]) > 1 for name in new):
            self._signatures |= {name: [signature] for name, signature in signatures.items()}
            self._forget(old)

    def remove(self, names: Sequence[str]) -> None:
        """Removes files that belong together, unless one of them is the user's."""
        if names and all(map(self.may_replace, names)):
            self._delete(names)
            self._forget(names)

    def _delete(self, names: Sequence[str]) -> None:
        for name in sorted(names, key=lambda name: not name.endswith(_MARKS_OF_WHOLE)):
            if fnmatch.fnmatch(name, "*.ckpt*.data-*"):
                files.empty(self._path(name))  # Google Drive counts a deleted file against the quota while in its bin
            files.remove(self._path(name))
        for top in {name.partition("/")[0] for name in names if "/" in name}:
            if not files.files_under(self.folder, top):
                files.remove(self._path(top))

    def _forget(self, names: Sequence[str]) -> None:
        self._signatures = {name: found for name, found in self._signatures.items() if name not in names}
        self._save()

    def _save(self) -> None:
        with files.guarded_by(None):
            files.write_json(self._path(LIST), {"format": _FORMAT, "files": self._signatures}, indent=None)

    def _path(self, name: str) -> str:
        return files.join(self.folder, *name.split("/"))


@contextlib.contextmanager
def writing_together(folder: str, instead_of: Sequence[str] = ()) -> Iterator[str]:
    """Yields a scratch folder. Its files move into `folder` once all are written, so a failure leaves the old ones."""
    with files.scratch_folder(folder) as scratch:
        yield scratch
        with files.writing(folder):
            names = [name for name in files.files_under(scratch) if files.name_of(name) != LIST]
            Written(folder).install({name: files.join(scratch, name) for name in names}, instead_of)


@contextlib.contextmanager
def guarding_writes() -> Iterator[None]:
    """In this block, whatever goes through the file layer is checked against its folder's list, and added to it."""
    token = _inputs.set({})
    try:
        with files.guarded_by(_install):
            yield
    finally:
        _inputs.reset(token)


def protect_inputs(paths: Mapping[str, str]) -> None:
    """Until `guarding_writes` ends, these files are not replaced even if xltune wrote them. Each maps to its flag."""
    _inputs.set({**_inputs.get(), **{files.real_path(path): flag for path, flag in paths.items()}})


def flag_that_reads(path: str) -> str | None:
    return _inputs.get({}).get(files.real_path(path))


def refusal(path: str, *, was_written: bool = False) -> UserError:
    if flag := flag_that_reads(path):
        return UserError(
            f"{path} is an input of this call (--{flag}), and one of its outputs would replace it. "
            "Move or rename it, or write to another folder."
        )
    why = "has changed since xltune wrote it" if was_written else "was not written by xltune"
    return UserError(f"{path} {why}, and this call would replace it. Move or delete it, or write to another folder.")


def _install(temporary: str, path: str) -> None:
    written, name = Written(files.folder_of(path)), files.name_of(path)
    if files.is_folder(temporary):
        inside = {f"{name}/{inner}": files.join(temporary, inner) for inner in files.files_under(temporary)}
        written.install(inside, instead_of=[name])
    else:
        written.install({name: temporary})


def _says_the_same(path: str, new: str) -> bool:
    """The same bytes. Or a config as it was released, to which xltune's copy only adds settings."""
    if not files.exists(path) or files.is_folder(path):
        return False
    if files.size_of(path) == files.size_of(new) and files.checksum(path) == files.checksum(new):
        return True
    if not path.endswith("config.json"):
        return False
    theirs, ours = files.read_stamp(path), json.loads(files.read_bytes(new))
    shared = theirs.keys() & ours.keys()
    return 3 * len(shared) >= len(ours) and all(theirs[key] == ours[key] for key in shared)
