"""The `tf.distribute` engine: one device, several, several workers, or a TPU."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from xltune.data.batching import Share
from xltune.data.store import Batch
from xltune.modeling.checkpoints import Weights
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.protocols import InferenceModel
from xltune.settings.groups import HardwareFlags
from xltune.training.engines.devices import strategies
from xltune.training.model_fn import Compute, predict_step, train_step
from xltune.training.state import TrainState
from xltune.training.supervisor import Supervisor
from xltune.training.workers import Workers, cluster

_LOOP_BYTES = 1 << 28  # the most input that is sent for one loop


class StrategyEngine:
    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        local: tf.distribute.Strategy,
        compute: Compute,
        *,
        steps_per_loop: int = 1,
        static: bool = False,
    ) -> None:
        """`local` spans this worker's devices. With `static`, each shape of batch gets a graph of its own."""
        self._strategy, self._local, self._compute = strategy, local, compute
        self._steps_per_loop, self.static_shapes = steps_per_loop, static
        self.local_replicas = local.num_replicas_in_sync
        self.workers = _workers_of(strategy)
        self._predictor: _Predictor | None = None

    @classmethod
    def on(cls, hardware: HardwareFlags, compute: Compute) -> "StrategyEngine":
        tpu = hardware.uses_tpu
        return cls(*strategies(hardware), compute, steps_per_loop=hardware.iterations if tpu else 1, static=tpu)

    def train(self, supervisor: Supervisor) -> None:
        self.close()
        job, strategy = supervisor.job, self._strategy
        with strategy.scope():
            state = TrainState(job, supervisor.values, _make_variable, compact=not self.static_shapes)
        for variable, value in state.starting_values():
            variable.assign(value)

        def replica_step(batch: Tensors) -> tf.Tensor:
            return train_step(job, state, batch, self._compute, _all_sum if strategy.num_replicas_in_sync > 1 else list)

        def step(batches: Tensors, number: tf.Tensor | int) -> tf.Tensor:
            batch = {key: values[number] for key, values in batches.items()}
            return tf.identity(_on_replicas(strategy, self.local_replicas, replica_step, batch)[0])

        def loop(batches: Tensors) -> tf.Tensor:
            """The mean loss of the steps along the first axis."""
            if self._steps_per_loop == 1:
                return step(batches, 0)
            count = tf.shape(batches["index"])[0]
            _, total = tf.while_loop(
                lambda n, _: n < count,
                lambda n, total: (n + 1, total + step(batches, n)),
                (0, 0.0),
                parallel_iterations=1,
            )
            return total / tf.cast(count, tf.float32)

        run = _Graphs(loop, static_from_axis=1 if self.static_shapes else None)
        while not supervisor.done:
            batches = self._next_loop(supervisor)
            if supervisor.advance(len(batches["index"]), float(run(batches))):
                supervisor.save(functools.partial(state.write, moments=supervisor.saves_moments(supervisor.step)))
                if supervisor.evaluation_due:
                    supervisor.evaluate()

    def predict(self, model: InferenceModel, weights: Weights, batches: Iterable[Batch]) -> Iterator[Batch]:
        if self._predictor is None or self._predictor.model != model:
            self.close()
            self._predictor = _Predictor(self._local, model, self._compute, self.static_shapes)
        self._predictor.load(weights)
        for batch in batches:
            yield {key: values.numpy() for key, values in self._predictor.run(batch).items()}

    def close(self) -> None:
        self._predictor = None

    def _next_loop(self, supervisor: Supervisor) -> Batch:
        """The batches up to the next checkpoint or change of shape, stacked."""
        batches = [first := supervisor.batch(supervisor.step)]
        fitting = _LOOP_BYTES // sum(values.nbytes for values in first.values())
        for step in range(supervisor.step + 1, supervisor.next_save)[: min(self._steps_per_loop - 1, fitting)]:
            batch = supervisor.batch(step)
            if any(batch[key].shape != first[key].shape for key in first):
                break
            batches.append(batch)
        return {key: np.stack([batch[key] for batch in batches]) for key in first}


class _Predictor:
    """One model's variables and graph, kept from one checkpoint to the next."""

    def __init__(self, strategy: tf.distribute.Strategy, model: InferenceModel, compute: Compute, static: bool) -> None:
        self.model = model
        self._loaded: str | None = None
        with strategy.scope():
            variables = {name: _make_variable(name, spec.shape, tf.float32) for name, spec in model.specs.items()}

        def replica_step(batch: Tensors) -> Tensors:
            return predict_step(model, {name: v.read_value() for name, v in variables.items()}, batch, compute)

        def step(batch: Tensors) -> Tensors:
            parts = _on_replicas(strategy, strategy.num_replicas_in_sync, replica_step, batch)
            return {key: tf.concat([part[key] for part in parts], 0) for key in parts[0]}

        self._variables, self.run = variables, _Graphs(step, static_from_axis=0 if static else None)

    def load(self, weights: Weights) -> None:
        if weights.key != self._loaded:
            for name, variable in self._variables.items():
                variable.assign(weights[name])
            self._loaded = weights.key


class _Graphs:
    """A function of a batch, traced once for each set of features and static sizes."""

    def __init__(self, function: Callable[[Tensors], Any], static_from_axis: int | None) -> None:
        self._function, self._first_static = tf.function(function, autograph=False), static_from_axis
        self._traced: dict[tuple, Any] = {}

    def __call__(self, batch: Batch) -> Any:
        signature = tuple((key, self._shape(values), values.dtype) for key, values in batch.items())
        if signature not in self._traced:
            specs = {key: tf.TensorSpec(shape, dtype) for key, shape, dtype in signature}
            self._traced[signature] = self._function.get_concrete_function(specs)
        return self._traced[signature]({key: tf.convert_to_tensor(values) for key, values in batch.items()})

    def _shape(self, values: np.ndarray) -> tuple[int | None, ...]:
        free = values.ndim if self._first_static is None else self._first_static
        return (None,) * free + values.shape[free:]


def _workers_of(strategy: tf.distribute.Strategy) -> Workers:
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return Workers()
    addresses, index = cluster()

    @tf.function(input_signature=[tf.TensorSpec([1, None], tf.int32)], autograph=False)
    def from_all_devices(row: tf.Tensor) -> tf.Tensor:
        return strategy.gather(strategy.run(tf.identity, (row,)), axis=0)

    def gather(mine: np.ndarray) -> np.ndarray:
        everyone = from_all_devices(mine[None]).numpy()
        return everyone[:: len(everyone) // len(addresses)]  # each of a worker's devices sent a copy

    return Workers(Share(index, len(addresses)), gather)


def _make_variable(name: str, shape: tuple[int, ...], dtype: tf.DType) -> tf.Variable:
    # Left without its name: TensorFlow would make and keep a kernel for each name, which takes three times as long.
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)


def _on_replicas(strategy: tf.distribute.Strategy, local: int, step: Callable[[Tensors], Any], batch: Tensors) -> tuple:
    """Runs `step` on an equal part of the batch on each local replica."""
    parts = {key: tf.split(values, local) for key, values in batch.items()}
    shares = strategy.experimental_distribute_values_from_function(
        lambda context: {key: values[context.replica_id_in_sync_group % local] for key, values in parts.items()}
    )
    return strategy.experimental_local_results(strategy.run(tf.autograph.experimental.do_not_convert(step), (shares,)))


def _all_sum(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, tensors)
