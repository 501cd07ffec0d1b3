"""The JAX engine, for TPUs and GPUs that TensorFlow cannot reach. The step is still TensorFlow's: see `jax_steps`."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tensorflow as tf

from xltune.data.store import Batch
from xltune.modeling.checkpoints import Weights
from xltune.modeling.protocols import InferenceModel
from xltune.training.engines.jax_steps import Arrays, Placement, predict_program, state_shapes, train_program
from xltune.training.model_fn import Compute
from xltune.training.state import STEP, Job, write_state
from xltune.training.supervisor import Supervisor
from xltune.training.workers import Workers


class JaxEngine:
    static_shapes = True

    def __init__(self, devices: Sequence[Any], local: Sequence[Any], compute: Compute, workers: Workers) -> None:
        """`devices` are those of all workers, and `local` those of this one."""
        self._all, self._local, self._compute = Placement(devices), Placement(local), compute
        self.local_replicas, self.workers = len(local), workers
        self._programs: dict[InferenceModel, Any] = {}
        self._loaded: tuple[InferenceModel, str] | None = None
        self._weights: Arrays = {}

    def train(self, supervisor: Supervisor) -> None:
        self._unload()
        job, start, placement = supervisor.job, supervisor.values, self._all
        step, state = train_program(job, self._compute, placement), {}
        for name, spec in state_shapes(job).items():
            value = np.asarray(start[name], spec.dtype) if name in start else np.zeros(spec.shape, spec.dtype)
            state[name] = placement.copies(value)
        batch = placement.rows(supervisor.batch(supervisor.step))
        while not supervisor.done:
            state, loss = step(state, batch)
            batch = placement.rows(supervisor.batch(supervisor.step + 1))  # while the devices work
            if supervisor.advance(1, float(loss)):
                supervisor.save(functools.partial(_write, state, job, supervisor.saves_moments(supervisor.step)))
                if supervisor.evaluation_due:
                    supervisor.evaluate()
                    self._unload()  # training may need that memory

    def predict(self, model: InferenceModel, weights: Weights, batches: Iterable[Batch]) -> Iterator[Batch]:
        if model not in self._programs:
            self._programs[model] = predict_program(model, self._compute, self._local)
        if self._loaded != (model, weights.key):
            self._unload()
            self._weights = {name: self._local.copies(weights[name]) for name in model.specs}
            self._loaded = (model, weights.key)
        run, placed, running = self._programs[model], self._weights, []
        for batch in batches:
            running.append(run(placed, self._local.rows(batch)))
            if len(running) > 1:  # one batch ahead, so that the devices do not wait for the host
                yield jax.device_get(running.pop(0))
        yield from jax.device_get(running)

    def close(self) -> None:
        self._unload()
        self._programs.clear()

    def _unload(self) -> None:
        self._loaded, self._weights = None, {}


def _write(state: Arrays, job: Job, moments: bool, prefix: str) -> None:
    with tf.device("CPU:0"):
        tensors = {name: tf.constant(np.asarray(array)) for name, array in state.items()}
        tensors[STEP] = tf.cast(tensors[STEP], tf.int64)
        write_state(prefix, job, tensors, moments=moments)
