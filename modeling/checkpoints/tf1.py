"""Finds, reads and writes TF1 name-based checkpoints."""

import logging
import os
import re
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from xltune.modeling.checkpoints.weights import Weights
from xltune.processors import UserError, files

log = logging.getLogger("xltune.model")

_FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_STEP_SUFFIX = re.compile(r"-(\d+)$")
# The reader's binding raises plain Python errors for some statuses.
_READ_ERRORS = (tf.errors.OpError, RuntimeError, ValueError, IndexError)


def read_checkpoint(prefix: str) -> Weights:
    """Every variable of the checkpoint, optimiser slots and `global_step` included."""
    prefix = os.fspath(prefix)
    if not files.exists(f"{prefix}.index"):
        raise UserError(f"{prefix}.index does not exist. A checkpoint needs both its .index and its .data files.")
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        shapes = {name: tuple(shape) for name, shape in sorted(reader.get_variable_to_shape_map().items())}
        dtypes = reader.get_variable_to_dtype_map()
    except _READ_ERRORS:
        if "[" in prefix:
            raise UserError(f"TensorFlow takes the [ in {prefix} for a pattern. Use a path without one.") from None
        raise UserError(f"{prefix}.index is cut off or corrupt. Download or copy the checkpoint again.") from None

    def read(name: str) -> np.ndarray:
        try:
            value = reader.get_tensor(name)
        except _READ_ERRORS as error:
            raise UserError(
                f"Cannot read {name} from {prefix}.data-*: the file is missing, cut off or corrupt "
                f"({getattr(error, 'message', error)}). Download or copy the checkpoint again."
            ) from None
        return np.asarray(value, np.float32 if dtypes[name].is_floating else None)

    if shapes:
        read(max(shapes))  # Savers write in name order, so this finds a cut-off file at once.
    return Weights(prefix, shapes, read)


def prefix_of(path: str) -> str | None:
    """The checkpoint that a path names, as its prefix or as one of its files."""
    if files.exists(f"{path}.index"):
        return path
    if _FILE_SUFFIX.search(path) and files.exists(path):
        return _FILE_SUFFIX.sub("", path)
    return None


def read_newest(folder: str) -> Weights | None:
    """The complete checkpoint with the highest step, or None if the folder has no checkpoint files."""
    names = {_FILE_SUFFIX.sub("", name) for name in files.names_in(folder) if _FILE_SUFFIX.search(name)}
    if not names:
        return None
    series = _series(folder, names)
    *newer, oldest = sorted((name for name in names if _STEP_SUFFIX.sub("", name) == series), key=_step, reverse=True)
    for name in newer:
        try:
            return read_checkpoint(files.join(folder, name))
        except UserError as error:
            log.warning("Passing over an incomplete checkpoint: %s", error)
    return read_checkpoint(files.join(folder, oldest))


def _step(name: str) -> int:
    match = _STEP_SUFFIX.search(name)
    return int(match[1]) if match else -1


def _series(folder: str, names: set[str]) -> str:
    """The name, less its step, that the folder's own checkpoints share."""
    series = {_STEP_SUFFIX.sub("", name) for name in names}
    if len(series) == 1:
        return series.pop()
    if state := files.file_in(folder, "checkpoint"):
        # Only the last part of the path counts: the folder may have been moved since.
        text = files.read_bytes(state).decode(errors="replace")
        match = re.search(r'^model_checkpoint_path: "(?:.*[/\\])?(.*)"', text)
        if match and (stated := _STEP_SUFFIX.sub("", match[1])) in series:
            return stated
    if "model.ckpt" in series:
        return "model.ckpt"
    raise UserError(f"{folder} holds several checkpoints: {', '.join(sorted(names))}. Set --init_checkpoint to one.")


def write_checkpoint(prefix: tf.Tensor | str, tensors: Mapping[str, tf.Tensor]) -> tf.Operation:
    names = sorted(tensors)
    with tf.device("CPU:0"):
        return tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=[tensors[n] for n in names]
        )
