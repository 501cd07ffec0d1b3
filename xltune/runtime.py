"""Imports TensorFlow quietly. A setting that the user made is never changed."""

import contextlib
import functools
import logging
import os
import platform
import sys
from collections.abc import Iterator
from typing import Any

from xltune.predictor.refusals import UserError


@functools.cache
def tensorflow() -> Any:
    quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # or the first operation takes all of every GPU's memory
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    try:
        with _discarded_stderr() if quiet else contextlib.nullcontext():
            import tensorflow as tf

            tf.config.list_physical_devices()
    except Exception as error:  # a broken installation can raise any kind
        # Where a library fails to load, TensorFlow raises a second error with the whole traceback as its text.
        cause = error.__context__ if error.__context__ and "Traceback" in str(error) else error
        raise UserError(
            f"TensorFlow cannot be imported ({type(cause).__name__}: {cause}). Run `pip uninstall tensorflow "
            "tensorflow-cpu tensorflow-tpu`, then install xltune again, which brings versions that work together. "
            "In a notebook, restart the session afterwards."
        ) from error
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
def _discarded_stderr() -> Iterator[None]:
    """TensorFlow's libraries write to the descriptor before they read the log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
