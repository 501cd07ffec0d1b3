"""The memory that a job needs on each chip of a TPU, from compiling its steps with no TPU present."""

import bisect
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from xltune.data.store import Batch
from xltune.modeling.protocols import InferenceModel
from xltune.processors import UserError
from xltune.training.engines.jax_internals import absent_tpu_chips
from xltune.training.engines.jax_steps import Placement, predict_program, state_shapes, train_program
from xltune.training.engines.tpu_slices import GIB, Slice
from xltune.training.model_fn import Compute
from xltune.training.state import Job

log = logging.getLogger("xltune")


@dataclass(frozen=True)
class Need:
    """Of one chip. The compiler may refuse a program without saying how large it is."""

    size: int | None
    fits: bool


@functools.cache
def chips_of(tpu: Slice) -> list[Any]:
    """From here on, this process leaves any real TPU alone."""
    jax.config.update("jax_platforms", "cpu")
    # Without these, libtpu asks a cloud metadata server what machine it is on.
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    os.environ.setdefault("TPU_WORKER_HOSTNAMES", "localhost")
    os.environ.setdefault("TPU_ACCELERATOR_TYPE", tpu.accelerator_type)
    try:
        return absent_tpu_chips(tpu.topology)[: tpu.chips]
    except RuntimeError as error:
        reason = str(error).strip().split("\n")[0][:200]
        raise UserError(f"libtpu cannot describe a {tpu.name} ({reason}). Install xltune[tpu] again.") from None


def training_need(job: Job, compute: Compute, tpu: Slice) -> Need:
    """Of a step on the longest batch."""
    log.info("Compiling the training step for a %s, with --grad_accum_steps=%d", tpu.name, job.accumulation)
    placement = Placement(chips_of(tpu))
    program = train_program(job, compute, placement)
    return _need(
        program, _placed(state_shapes(job), placement.whole), _placed(job.batches.longest(), placement.by_rows), tpu
    )


def prediction_need(model: InferenceModel, batch: Batch, compute: Compute, tpu: Slice, held: int = 0) -> Need:
    """Each host predicts by itself. `held` is what a chip holds besides, in bytes."""
    log.info("Compiling the prediction step for a %s", tpu.name)
    placement = Placement(chips_of(tpu)[: tpu.chips_a_host])
    weights = {name: jax.ShapeDtypeStruct(spec.shape, np.float32) for name, spec in model.specs.items()}
    program = predict_program(model, compute, placement)
    return _need(program, _placed(weights, placement.whole), _placed(batch, placement.by_rows), tpu, held)


def state_bytes(job: Job) -> int:
    """The weights and moments, which stay on each chip while a checkpoint is scored."""
    return sum(spec.size * spec.dtype.itemsize for spec in state_shapes(job).values())


def fewest_parts_that_fit(job: Job, compute: Compute, tpu: Slice) -> tuple[int, Need] | None:
    """The lowest `--grad_accum_steps` above the job's that fits. It bisects, since each try is a compilation."""
    rows = job.batches.size // tpu.chips
    options = [parts for parts in range(job.accumulation + 1, rows + 1) if rows % parts == 0]

    @functools.cache
    def need(parts: int) -> Need:
        return training_need(dataclasses.replace(job, accumulation=parts), compute, tpu)

    first = bisect.bisect_left(options, True, key=lambda parts: need(parts).fits)
    return (options[first], need(options[first])) if first < len(options) else None


def _placed(arrays: Mapping[str, Any], sharding: Any) -> dict[str, jax.ShapeDtypeStruct]:
    return {
        name: jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype), sharding=sharding)
        for name, array in arrays.items()
    }


def _need(program: Any, variables: Mapping[str, Any], batch: Mapping[str, Any], tpu: Slice, held: int = 0) -> Need:
    try:
        memory = program.lower(variables, batch).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if not re.search(r"(?is)RESOURCE_EXHAUSTED.*hbm", str(error)):
            raise
        used = re.search(r"Used ([\d.]+)G of", str(error))
        return Need(held + int(float(used[1]) * GIB) if used else None, fits=False)
    passed = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    size = held + passed + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes
    return Need(size, fits=size <= tpu.chip_bytes)
