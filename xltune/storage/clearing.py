"""Takes a run out of its folder. Files that xltune did not write, or that were changed since, stay."""

import contextlib
import re
from collections.abc import Iterator

from processors import files
from xltune.storage.locks import LOCK, locked
from xltune.storage.written import LIST, Written

# A run's own subfolders, at any depth. Any other may hold another run, and is left alone.
_OWN_FOLDER = re.compile(r"result|labeled|labeled_index|export|pretrained|eval|fold|student(-[a-z_]+(-\d+)?)?")
_EVENTS = re.compile(r"events\.out\.tfevents\.\d+\.\d{6}\.\d+")  # as `EventFile` names them


def files_of_run(folder: str) -> Iterator[str]:
    """What `clear_run` would remove."""
    for place in _folders_of_run(folder):
        yield from (files.join(place, name) for name in _own_names(place))


def clear_run(folder: str, *, keep_folder: bool = False) -> None:
    """Subfolders that are left empty go too, and by default the folder itself."""
    places = list(_folders_of_run(folder))
    with contextlib.ExitStack() as stack:
        for place in places:
            stack.enter_context(locked(place))
        for place in places:
            written = Written(place)
            with files.writing(place):
                written.remove(written.intact())
                for name in filter(_EVENTS.fullmatch, files.names_in(place)):
                    files.remove(files.join(place, name))
    for place in places[:-1] if keep_folder else places:
        if set(files.names_in(place)) <= {LOCK, LIST} and not files.is_link(place):
            with contextlib.suppress(OSError):  # a mount point, or the working folder
                files.remove(place)


def _own_names(folder: str) -> list[str]:
    return [*Written(folder).intact(), *filter(_EVENTS.fullmatch, files.names_in(folder))]


def _folders_of_run(folder: str) -> Iterator[str]:
    """The innermost first."""
    for name in filter(_OWN_FOLDER.fullmatch, files.names_in(folder)):
        if not files.is_link(inner := files.join(folder, name)):
            yield from _folders_of_run(inner)
    if files.is_folder(folder):
        yield folder
