"""Imports TensorFlow quietly, with the process tuned for it. A setting that the user made is never changed."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from xltune.console import in_notebook

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@functools.cache
def tensorflow() -> Any:
    quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    _keep_freed_memory()
    with _uncollected(), _held_back_stderr() if quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
        tf.get_logger().setLevel(logging.CRITICAL)
    return tf


def _keep_freed_memory() -> None:
    """glibc hands every large freed tensor back to the kernel, and then pays a page fault for each 4 kB of the next."""
    tuned = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)
        libc.mallopt(_M_ARENA_MAX, 1)  # or each thread keeps a peak of its own


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Keeps the garbage collector off TensorFlow's many lasting objects, which it would walk for seconds in all.

    Freezing also pins the objects that the caller has made so far, so a program that is well under way is left alone.
    """
    if "tensorflow" in sys.modules or in_notebook() or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


@contextlib.contextmanager
def _held_back_stderr() -> Iterator[None]:
    """TensorFlow's libraries write to the descriptor before they read the log level. Shown only after a failure."""
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(saved, held.read())
            raise
        finally:
            os.dup2(saved, 2)
            os.close(saved)
