"""The shared steps as JAX programs. Each device holds all weights, and takes an equal part of a batch's rows."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xltune.modeling.ops.layers import Tensors
from xltune.modeling.protocols import InferenceModel
from xltune.training.engines.jax_internals import call_tensorflow
from xltune.training.model_fn import Compute, apply_gradients, loss_and_gradients, predict_step
from xltune.training.state import Job, TrainState
from xltune.training.variables import TracedVariable

Arrays = dict[str, Any]  # JAX's arrays by name, or only their shapes
_AXIS = "rows"
_WHOLE, _BY_ROWS = PartitionSpec(), PartitionSpec(_AXIS)


class Placement:
    """Where arrays lie on a set of devices."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.mesh = Mesh(np.array(devices), (_AXIS,))
        self.whole, self.by_rows = NamedSharding(self.mesh, _WHOLE), NamedSharding(self.mesh, _BY_ROWS)

    def copies(self, value: np.ndarray) -> jax.Array:
        return jax.make_array_from_process_local_data(self.whole, value, value.shape)

    def rows(self, batch: Mapping[str, np.ndarray]) -> Arrays:
        """Each process gives its own rows."""
        return {key: jax.make_array_from_process_local_data(self.by_rows, values) for key, values in batch.items()}

    def on_each_device(self, step: Callable[..., Any], results: Any) -> Callable[..., Any]:
        # JAX cannot see into TensorFlow's part, so it cannot check which results are the same on all devices.
        return jax.shard_map(step, mesh=self.mesh, in_specs=(_WHOLE, _BY_ROWS), out_specs=results, check_vma=False)


def state_shapes(job: Job) -> dict[str, jax.ShapeDtypeStruct]:
    """The variables of a job. The step has 32 bits, as all of JAX's integers do by default."""

    def shape_of(name: str, shape: tuple[int, ...], dtype: tf.DType) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, np.float32 if dtype.is_floating else np.int32)

    return TrainState(job, {}, shape_of, compact=False).variables


def train_program(job: Job, compute: Compute, placement: Placement) -> Any:
    """From the state and a batch to the next state and the loss. It is `train_step`, with JAX's sums across devices.

    The next state takes the memory of the one given, which must not be used again.
    """

    def as_state(tensors: Tensors) -> TrainState:
        return TrainState(job, {}, lambda name, *_: TracedVariable(tensors[name]), compact=False)

    def differentiate(tensors: Tensors, batch: Tensors, counts: tf.Tensor) -> list[tf.Tensor]:
        return loss_and_gradients(job, as_state(tensors), batch, counts, compute)

    def update(tensors: Tensors, totals: list[tf.Tensor]) -> tuple[Tensors, tf.Tensor]:
        state = as_state(tensors)
        loss = apply_gradients(job, state, totals)
        return {name: variable.value() for name, variable in state.variables.items()}, loss

    def train(state: Arrays, batch: Arrays) -> tuple[Arrays, jax.Array]:
        counts = jax.lax.psum(call_tensorflow(job.model.loss_counts, batch), _AXIS)
        totals = jax.lax.psum(call_tensorflow(differentiate, state, batch, counts), _AXIS)
        return call_tensorflow(update, state, totals)

    return jax.jit(placement.on_each_device(train, _WHOLE), donate_argnums=0)


def predict_program(model: InferenceModel, compute: Compute, placement: Placement) -> Any:
    """From the weights and a batch to the outputs."""

    def predict(weights: Arrays, batch: Arrays) -> Arrays:
        return call_tensorflow(functools.partial(predict_step, model, compute=compute), weights, batch)

    return jax.jit(placement.on_each_device(predict, _BY_ROWS))
