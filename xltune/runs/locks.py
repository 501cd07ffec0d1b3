"""The lock that keeps a second run out of a folder."""

import contextlib
import errno
import sys
from collections.abc import Iterator

from xltune.processors import UserError, files

LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. Object stores have no locks."""
    with contextlib.ExitStack() as stack:
        with files.writing(folder):
            files.make_folder(folder)
            if not files.is_remote(folder):
                _lock(stack.enter_context(open(files.join(folder, LOCK), "ab")).fileno(), folder)
                files.remove_unfinished(folder)
        yield


@contextlib.contextmanager
def locked_if_used(folder: str) -> Iterator[None]:
    """Like `locked`, but a new folder in which nothing was written is taken away again."""
    is_new = not files.exists(folder)
    try:
        with locked(folder):
            yield
    finally:
        if is_new and files.names_in(folder) == [LOCK]:
            with contextlib.suppress(OSError):
                files.remove(folder)


def check_shared(folder: str) -> None:
    """For the workers other than the chief, which has locked the folder."""
    if not files.is_remote(folder) and not files.exists(files.join(folder, LOCK)):
        raise UserError(
            f"This worker does not see the chief's {folder}. All workers need one folder on shared storage."
        )


def _lock(descriptor: int, folder: str) -> None:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise UserError(f"{folder} is in use by another run. Wait for it, or use another folder.") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:  # some network and mounted file systems have none
            raise
