"""Build beside, then swap: how the files of a run, a model, an export or a dump take the place of the old ones.

No file system replaces several files in one step. So the new files are built in a hidden subfolder, and then one small
file, the journal, says which files go and which come. Before the journal exists, the old files are untouched. Once it
does, anyone can finish the swap, and whoever opens the folder after a kill does.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xltune.processors import UserError, files
from xltune.runs import ownership
from xltune.runs.ownership import LIST, Written

_JOURNAL = ".xltune-swap"
_FORMAT = 1
# "source" names the hidden subfolder. "places" has, for the folder ("") and for each subfolder with a list of its
# own ("result/"), the "new" files with their signatures, and the "old" files that have no successor.
Swap = dict[str, Any]


@contextlib.contextmanager
def writing_together(folder: str, instead_of: Sequence[str] = ()) -> Iterator[str]:
    """Yields a scratch folder, whose files all move into `folder` when the block ends well, or else none does.

    With them go the files that xltune wrote there and that match a pattern of `instead_of`. The user's files stay.
    """
    scratch = files.temporary_name(folder)
    try:
        with files.writing(folder):
            files.make_folder(scratch)
        yield scratch
        with files.writing(folder):
            swap = plan_swap(folder, files.name_of(scratch), {"": instead_of})
            if instead_of or any(files.exists(files.join(folder, name)) for name in swap["places"][""]["new"]):
                carry_out(folder, swap)
            else:  # files that are only added, such as a new checkpoint, need no journal
                Written(folder).update(swap["places"][""]["new"])
                _move_in(folder, swap)
    finally:
        if _journal_of(folder).get("source") != files.name_of(scratch):
            files.remove(scratch)


@contextlib.contextmanager
def guarding_writes() -> Iterator[None]:
    """In this block, whatever goes through the file layer is checked against its folder's list, and added to it."""
    with ownership.noting_inputs(), files.guarded_by(_put_in_place):
        yield


def plan_swap(folder: str, source: str, instead_of: Mapping[str, Sequence[str]]) -> Swap:
    """Refuses if a file of the user's is in the way. `instead_of` has, for each place, patterns of the old files."""
    finish_swap(folder)
    built = Written(files.join(folder, source))
    arriving = [path for path in files.files_under(built.folder) if "/." not in f"/{path}"]
    for path in (*arriving, *(place + LIST for place in instead_of)):
        if not Written(folder).holds(path):
            raise ownership.refusal(files.folder_of(_inside(folder, path)))
    places = {}
    for place, patterns in instead_of.items():
        written, new = Written(_inside(folder, place)), {}
        for path in arriving:
            if place == max(filter(path.startswith, instead_of), key=len):
                name = path.removeprefix(place)
                if written.check(name, built.path(path)):
                    new[name] = ownership.signature_of(built.path(path), name)
                    files.flush(built.path(path))
        old = written.intact(patterns) if patterns else []
        places[place] = {"new": new, "old": [name for name in old if place + name not in arriving]}
    return {"format": _FORMAT, "source": source, "places": places}


def carry_out(folder: str, swap: Swap) -> None:
    with files.writing(folder), files.guarded_by(None):
        for place in swap["places"]:
            written = Written(_inside(folder, place))
            if not files.exists(written.path(LIST)) and written.intact():
                written.update()  # files are recognised by their neighbours, which are about to go
        files.write_json(files.join(folder, _JOURNAL), swap)
    finish_swap(folder)


def finish_swap(folder: str) -> None:
    """Does what is left of the swap that the folder's journal describes, if it has one."""
    if not (swap := _journal_of(folder)):
        return
    source = files.join(folder, swap["source"])
    with files.writing(folder):
        with files.lock(files.join(source, ".swap-lock"), wait=True):  # the process that began it may be alive
            if _journal_of(folder) == swap:
                _delete_old(folder, swap)
                _move_in(folder, swap)
                _update_lists(folder, swap)
                files.remove(files.join(folder, _JOURNAL))
        with contextlib.suppress(OSError):  # that process removes it too
            files.remove(source)


def tidy(folder: str) -> None:
    """Finishes or clears what a killed call left. Only for a folder that no one else is writing to."""
    finish_swap(folder)
    files.remove_unfinished(folder)


def remove_if_empty(folder: str) -> None:
    """A folder counts as empty if it holds only a list and a lock."""
    if set(files.files_under(folder)) <= {LIST, files.LOCK} and not files.is_link(folder):
        with contextlib.suppress(OSError):  # a mount point, or the working folder
            files.remove(folder)


def _journal_of(folder: str) -> Swap:
    """A folder may come from anyone, so a journal that names a path outside it is refused."""
    if not (swap := files.read_stamp(path := files.join(folder, _JOURNAL))):
        return {}
    if swap.get("format") == _FORMAT and swap["source"].startswith("."):
        source = files.join(folder, swap["source"])
        names = [place + name for place, its in swap["places"].items() for name in (LIST, *its["new"], *its["old"])]
        if files.parts_below(folder, source) and all(Written(f).holds(n) for f in (folder, source) for n in names):
            return swap
    raise UserError(f"{path} is damaged, or is from a later xltune. Upgrade, or restore the folder.")


def _delete_old(folder: str, swap: Swap) -> None:
    """All old files go before any new one comes, so that not even a program that reads no journal sees a mix."""
    paths = []
    for place, its in swap["places"].items():
        written = Written(_inside(folder, place))
        paths += [written.path(name) for name in its["old"] if written.may_replace(name)]
        for name, signature in its["new"].items():
            path, is_to_come = written.path(name), files.exists(files.join(folder, swap["source"], place + name))
            if is_to_come and files.exists(path) and not ownership.has_signature(path, signature):
                written.check(name)  # the user may have put it there since a kill
                paths.append(path)
    ownership.delete(paths)


def _move_in(folder: str, swap: Swap) -> None:
    paths = [place + name for place, its in swap["places"].items() for name in its["new"]]
    for path in sorted(paths, key=ownership.marks_whole):
        if files.exists(new := _inside(files.join(folder, swap["source"]), path)):
            files.make_folder(files.folder_of(target := _inside(folder, path)))
            files.rename(new, target)


def _update_lists(folder: str, swap: Swap) -> None:
    for place, its in sorted(swap["places"].items(), reverse=True):  # the innermost first
        written = Written(_inside(folder, place))
        if its["new"] or its["old"]:
            written.update(its["new"], gone=its["old"])
        for subfolder in {name.rpartition("/")[0] for name in its["old"] if "/" in name}:
            while subfolder:
                remove_if_empty(written.path(subfolder))
                subfolder = subfolder.rpartition("/")[0]
        if place:
            remove_if_empty(written.folder)


def _inside(folder: str, path: str) -> str:
    return files.join(folder, *filter(None, path.split("/")))


def _put_in_place(temporary: str, path: str) -> None:
    folder, name = files.folder_of(path), files.name_of(path)
    if files.is_folder(temporary):
        with writing_together(folder, instead_of=[name]) as scratch:
            files.rename(temporary, files.join(scratch, name))
    else:
        Written(folder).replace(name, temporary)
