"""The lock that keeps a second run out of a folder."""

import contextlib
import os
from collections.abc import Iterator

import filelock

from processors import UserError, files

LOCK = ".lock"


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. Object stores have no locks."""
    with files.writing(folder):
        files.make_folder(folder)
    if files.is_remote(folder):
        yield
        return
    lock = filelock.FileLock(os.path.join(folder, LOCK), blocking=False)
    with files.writing(folder):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"{folder} is in use by another run. Wait for it, or use another folder.") from None
        except NotImplementedError:  # nor do some mounted file systems
            pass
    try:
        files.remove_unfinished(folder)
        yield
    finally:
        lock.release()


def check_shared(folder: str) -> None:
    """For the workers other than the chief, which has locked the folder."""
    if not files.is_remote(folder) and not files.exists(files.join(folder, LOCK)):
        raise UserError(
            f"This worker does not see the chief's {folder}. All workers need one folder on shared storage."
        )
