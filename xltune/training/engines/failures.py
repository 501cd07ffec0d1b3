"""Failures of the machine, which the user can act on, as one message each."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from xltune.processors import UserError
from xltune.training.workers import cluster_size

_OUT_OF_MEMORY = (
    "Out of memory. Raise --grad_accum_steps, which keeps the batch and the result, or lower --max_seq_length. "
    "Outside training, lower --eval_batch_size or --predict_batch_size."
)
_WORKER_LOST = "A worker was lost: see the others' logs. Start all workers again to go on from the last checkpoint."


@contextlib.contextmanager
def plain_failures() -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise UserError(_OUT_OF_MEMORY) from None
    except (RuntimeError, ValueError) as error:  # JAX's, which begin with a status
        if str(error).startswith("RESOURCE_EXHAUSTED"):
            raise UserError(_OUT_OF_MEMORY) from None
        if cluster_size() > 1 and re.match(r"(?s)[A-Z_]+: .*(Gloo|NCCL)", str(error)):
            raise UserError(_WORKER_LOST) from None
        raise
    except tf.errors.OpError as error:
        reason = error.message.strip().split("\n")[0][:300]
        if cluster_size() > 1 and re.search(r"(?i)collective|coordination", error.message):
            raise UserError(_WORKER_LOST) from None
        is_about_file = re.search(r"(?i)\bfile(s|name|system)?\b", reason)
        if isinstance(error, tf.errors.PermissionDeniedError | tf.errors.UnimplementedError) and is_about_file:
            raise UserError(f"A file cannot be reached: {reason}") from None
        raise
