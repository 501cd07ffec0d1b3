"""Tunes the allocator, the imports and the collector. Only a command does: the process is its own."""

import contextlib
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator, Sequence

from xltune import runtime

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# TensorFlow imports these if it finds them, which takes a third of its start-up.
_UNUSED_BY_US = ("keras", "jax", "pandas", "scipy")


def start_tensorflow() -> None:
    """A setting that the user made is never changed."""
    # glibc hands every large freed tensor back to the kernel, and then pays a page fault for each 4 kB of the next.
    tuned = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)
        libc.mallopt(_M_ARENA_MAX, 1)  # or each thread keeps a peak of its own
    # The collector would walk TensorFlow's many lasting objects for seconds in all.
    gc.disable()
    with _hidden(_UNUSED_BY_US):
        runtime.tensorflow()
    gc.freeze()
    gc.enable()


@contextlib.contextmanager
def _hidden(names: Sequence[str]) -> Iterator[None]:
    """In the block these packages seem not to be installed. Whoever needs one later can still import it."""
    absent = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
