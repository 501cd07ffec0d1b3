"""Imports TensorFlow quietly. A setting that the user made is never changed."""

import contextlib
import functools
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from typing import Any


@functools.cache
def tensorflow() -> Any:
    quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or the first operation takes all of every GPU's memory
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with _held_back_stderr() if quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
        tf.get_logger().setLevel(logging.CRITICAL)
    return tf


@contextlib.contextmanager
def without_graph_rewriting(*, uses_tpu: bool) -> Iterator[None]:
    """On a CPU, TensorFlow's rewriting of a graph takes as long as tracing it, and the result runs no faster."""
    config, option = tensorflow().config, "disable_meta_optimizer"
    if uses_tpu or config.list_physical_devices("GPU") or config.optimizer.get_experimental_options().get(option):
        yield
        return
    config.optimizer.set_experimental_options({option: True})
    try:
        yield
    finally:
        config.optimizer.set_experimental_options({option: False})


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
