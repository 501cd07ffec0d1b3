"""Takes a run out of its folder. Files that xltune did not write, or that were changed since, stay."""

import contextlib
import logging
import re
from collections.abc import Iterator

from xltune.processors import files
from xltune.runs.locks import LOCK, locked
from xltune.runs.run_record import STUDENT_FOLDER, checkpoint_steps
from xltune.runs.written import LIST, Written

log = logging.getLogger("xltune")
# A run's own subfolders, at any depth. Any other may hold another run, and is left alone.
_OWN_FOLDER = re.compile(rf"result|labeled|labeled_index|export|pretrained|eval|\.fold|{STUDENT_FOLDER.pattern}")
_SET_ASIDE = ".replaced"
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


@contextlib.contextmanager
def replacing_run(folder: str, model_dir: str) -> Iterator[None]:
    """In the block the folder holds no run. It comes back if the block fails and `model_dir` has no new checkpoint."""
    aside, places = files.join(folder, _SET_ASIDE), list(_folders_of_run(folder))
    with contextlib.ExitStack() as stack:
        for place in places:
            stack.enter_context(locked(place))
        clear_run(aside)  # left by a killed call
        for place in places:
            target = files.join(aside, *files.parts_below(folder, place) or ())
            _move(_own_names(place), place, target)
            if files.exists(files.join(place, LIST)):  # it also stays, so that an edited file is still the user's
                files.copy(files.join(place, LIST), files.join(target, LIST))
    clear_run(folder, keep_folder=True)
    try:
        yield
    except BaseException:
        if not checkpoint_steps(model_dir):
            clear_run(folder, keep_folder=True)
            _move(files.files_under(aside), aside, folder)
            log.info("The earlier run in %s is kept as it was.", folder)
        raise
    finally:
        clear_run(aside)
        files.remove(aside)


def _move(names: list[str], source: str, target: str) -> None:
    with files.writing(target):
        for name in names:
            files.make_folder(files.folder_of(files.join(target, name)))
            files.rename(files.join(source, name), files.join(target, name))
    for top in {name.partition("/")[0] for name in names if "/" in name}:
        if not files.files_under(source, top):
            files.remove(files.join(source, top))


def _own_names(folder: str) -> list[str]:
    return [*Written(folder).intact(), *filter(_EVENTS.fullmatch, files.names_in(folder))]


def _folders_of_run(folder: str) -> Iterator[str]:
    """The innermost first."""
    for name in filter(_OWN_FOLDER.fullmatch, files.names_in(folder)):
        if not files.is_link(inner := files.join(folder, name)):
            yield from _folders_of_run(inner)
    if files.is_folder(folder):
        yield folder
