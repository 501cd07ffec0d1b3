"""One call at a time writes to a folder."""

import contextlib
from collections.abc import Iterator

from xltune.processors import UserError, files
from xltune.runs.written import remove_if_empty, tidy


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Also clears up after a killed call, except in an object store, where another call may be at work."""
    with contextlib.ExitStack() as stack:
        with files.writing(folder):
            files.make_folder(folder)
            stack.enter_context(files.lock(files.join(folder, files.LOCK)))
            if not files.is_remote(folder):
                tidy(folder)
        yield


@contextlib.contextmanager
def locked_if_used(folder: str) -> Iterator[None]:
    """Like `locked`, but a new folder in which nothing was written is taken away again."""
    is_new = not files.exists(folder)
    try:
        with locked(folder):
            yield
    finally:
        if is_new:
            remove_if_empty(folder)


def check_shared(folder: str) -> None:
    """For the workers other than the chief, which has locked the folder."""
    if not files.is_remote(folder) and not files.exists(files.join(folder, files.LOCK)):
        raise UserError(
            f"This worker does not see the chief's {folder}. All workers need one folder on shared storage."
        )
