"""A run as a whole, with its subfolders: removing it, and putting another in its place. The user's files stay."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from xltune.processors import UserError, files
from xltune.runs.locks import locked
from xltune.runs.ownership import Written
from xltune.runs.run_record import STUDENT_FOLDER
from xltune.runs.written import carry_out, plan_swap, remove_if_empty, tidy

# A run's own subfolders, at any depth. Any other may hold another run, and is left alone.
OWN_FOLDER = re.compile(rf"model|vectors|result|export|pretrained|eval|\.fold|{STUDENT_FOLDER.pattern}")


class AnotherRun(UserError):
    """The folder holds a run that this call cannot go on with, since its data or its flags differ."""


def folders_of_run(folder: str) -> Iterator[str]:
    """The innermost first, and the folder itself last."""
    for name in filter(OWN_FOLDER.fullmatch, files.names_in(folder)):
        if not files.is_link(inner := files.join(folder, name)):
            yield from folders_of_run(inner)
    if files.is_folder(folder):
        yield folder


def files_of_run(folder: str) -> Iterator[str]:
    """What `clear_run` would remove."""
    for written in map(Written, folders_of_run(folder)):
        yield from map(written.path, written.intact())


def clear_run(folder: str) -> None:
    """Folders that are left empty go too."""
    places = list(folders_of_run(folder))
    with _locked_run(folder):
        for written in map(Written, places):
            with files.writing(written.folder):
                written.remove(written.intact())
    for place in places:
        remove_if_empty(place)


def replace_runs(folders: Sequence[str], source: str, instead_of: Sequence[str] = ("*",)) -> None:
    """In each folder, the run in the subfolder `source` takes the place of the folder's own."""
    with contextlib.ExitStack() as stack:
        swaps = {}
        for folder in files.distinct(one for run in folders for one in _with_linked(run, source)):
            stack.enter_context(_locked_run(folder))
            places = {
                "".join(f"{part}/" for part in files.parts_below(top, place) or ())
                for top in (folder, files.join(folder, source))
                for place in folders_of_run(top)
            }
            swaps[folder] = plan_swap(folder, source, dict.fromkeys(places, instead_of))
        for folder, swap in swaps.items():  # only now, so that a refusal in one folder changes none
            carry_out(folder, swap)


def _with_linked(folder: str, source: str) -> Iterator[str]:
    """The folder, after each of its subfolders that is a link or a mount point and that the new run has files for.

    No rename reaches another disk, so their files are copied over, and get a swap of their own.
    """
    built = files.join(folder, source)
    for place in reversed(list(folders_of_run(built))[:-1]):
        target = files.join(folder, *files.parts_below(built, place) or ())
        if files.exists(place) and (files.is_link(target) or files.is_mount(target)):
            with files.writing(target):
                files.remove(files.join(target, source))
                files.copy(place, files.join(target, source))
                clear_run(place)
            yield from _with_linked(target, source)
    yield folder


@contextlib.contextmanager
def _locked_run(folder: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for place in folders_of_run(folder):
            if place == folder or files.exists(files.join(place, files.LOCK)):  # without that file, no one holds it
                stack.enter_context(locked(place))
            tidy(place)
        yield
