"""The shared steps as `TPUEstimatorSpec`s, with the hooks that report back to the supervisor."""

import signal
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from xltune.data.store import Batch
from xltune.modeling.checkpoints import Weights
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.protocols import InferenceModel
from xltune.processors import UserError
from xltune.training.model_fn import Compute, predict_step, train_step
from xltune.training.state import STEP, TrainState
from xltune.training.supervisor import Supervisor

v1 = tf.compat.v1
Spec = v1.estimator.tpu.TPUEstimatorSpec
Assignments = Iterable[tuple[tf.Variable, np.ndarray]]
_LOAD_BYTES = 1 << 26  # few session calls, since each prunes the graph anew, and little memory


class TrainGraph:
    def __init__(self, supervisor: Supervisor, compute: Compute, *, on_tpu: bool) -> None:
        self.supervisor, self.on_tpu, self._compute = supervisor, on_tpu, compute

    def model_fn(self, features: Tensors) -> Any:
        job = self.supervisor.job
        self.state = TrainState(job, self.supervisor.values, _make_variable, compact=not self.on_tpu)
        loss = train_step(job, self.state, features, self._compute, _sum_across_cores if self.on_tpu else list)
        return Spec(
            "train",
            loss=loss,
            train_op=loss.op,
            scaffold_fn=lambda: _scaffold(self.state.starting_values),
            training_hooks=[_KeepInterruptHandler()] if self.on_tpu else [],
        )

    def saver(self, estimator_dir: str, judge: Callable[[], None] | None) -> "_Saver":
        return _Saver(self, estimator_dir, judge)


class _KeepInterruptHandler(tf.compat.v1.train.SessionRunHook):
    """Before each loop on a TPU, TPUEstimator makes Ctrl-C kill the process. A spec's hooks run next, and undo that."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGINT)

    def before_run(self, context: Any) -> None:
        signal.signal(signal.SIGINT, self._handler)


class _Saver(tf.compat.v1.train.CheckpointSaverHook):
    """Saves when the supervisor says so. `train_and_evaluate` listens to it, and evaluates after a save."""

    def __init__(self, graph: TrainGraph, estimator_dir: str, judge: Callable[[], None] | None) -> None:
        super().__init__(estimator_dir, save_steps=1, save_graph_def=False)
        self._graph, self._supervisor, self._judge = graph, graph.supervisor, judge
        self._started = False

    def begin(self) -> None:
        self._loss = v1.get_collection(v1.GraphKeys.LOSSES)[-1]
        self._prefix = v1.placeholder(tf.string, [])
        forms = {True, self._supervisor.saves_moments(self._supervisor.job.optimizer.schedule.steps)}
        self._writes = {moments: self._graph.state.write(self._prefix, moments=moments) for moments in forms}
        self._step_saver = _step_saver()
        for listener in self._listeners:
            listener.begin()

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._started:  # a second session would start from the first one's values, at the wrong batch
            raise UserError("The connection to the device was lost. Run the same command again to go on.")
        self._started = True
        for listener in self._listeners:
            listener.after_save(session, self._supervisor.step)  # it takes its first call for the initial save

    def before_run(self, context: Any) -> Any:
        return v1.train.SessionRunArgs(self._loss)

    def after_run(self, context: Any, values: Any) -> None:
        supervisor, session = self._supervisor, context.session
        steps = int(session.run(v1.train.get_global_step())) - supervisor.step if self._graph.on_tpu else 1
        if supervisor.advance(steps, float(values.results)):
            write = self._writes[supervisor.saves_moments(supervisor.step)]
            supervisor.save(lambda prefix: session.run(write, {self._prefix: prefix}))
            if self._judge and supervisor.evaluation_due:
                # The listener waits for a new checkpoint in the Estimator's folder. The step alone will do.
                self._step_saver.save(session, self._save_path, supervisor.step, write_meta_graph=False)
                for listener in self._listeners:
                    listener.after_save(session, supervisor.step)
                self._judge()
        if supervisor.done:
            context.request_stop()

    def end(self, session: Any) -> None:
        """The last step has already been saved."""


class EvalGraph(tf.compat.v1.train.SessionRunHook):
    """Runs the supervisor's last checkpoint, and gathers every example's outputs on the host for the shared metrics."""

    def __init__(self, supervisor: Supervisor, compute: Compute) -> None:
        assert supervisor.evaluation
        self._supervisor, self._evaluation, self._compute = supervisor, supervisor.evaluation, compute
        self.outputs: Batch = {}

    def model_fn(self, features: Tensors) -> Any:
        self._variables, outputs = _forward(self._supervisor.job.model, features, self._compute)
        wanted = {key: outputs[key] for key in (*self._evaluation.keys, "index", "is_real_example")}
        loss = tf.reduce_mean(outputs["loss"])
        # A spec's hooks end after TPUEstimator's, which waits for the last outputs. Those given to `evaluate` do not.
        return Spec(
            "eval", loss=loss, eval_metrics=(self._gather, wanted), scaffold_fn=_scaffold, evaluation_hooks=[self]
        )

    def after_create_session(self, session: Any, coord: Any) -> None:
        _load(session, _paired(self._variables, self._supervisor.values))

    def _gather(self, **outputs: tf.Tensor) -> dict[str, tuple[tf.Tensor, tf.Operation]]:
        size = len(self._evaluation.batches.store)
        rows = tf.where(outputs["is_real_example"] > 0, outputs["index"], size)  # fillers go to a spare row
        self._buffers = {
            key: v1.get_local_variable(f"outputs/{key}", (size + 1, *t.shape[1:]), t.dtype, v1.zeros_initializer())
            for key, t in outputs.items()
        }
        updates = []
        for key, values in outputs.items():
            # The marks are summed, so that a row that came twice shows.
            scatter = tf.raw_ops.ResourceScatterAdd if key == "is_real_example" else tf.raw_ops.ResourceScatterUpdate
            updates.append(scatter(resource=self._buffers[key].handle, indices=rows, updates=values))
        return {"examples": (tf.constant(size), tf.group(updates))}

    def end(self, session: Any) -> None:
        self.outputs = session.run(self._buffers)


def predict_graph(model: InferenceModel, weights: Weights, compute: Compute) -> Callable[[Tensors], Any]:
    def model_fn(features: Tensors) -> Any:
        variables, predictions = _forward(model, features, compute)
        return Spec(
            "infer", predictions=predictions, scaffold_fn=lambda: _scaffold(lambda: _paired(variables, weights))
        )

    return model_fn


def _make_variable(name: str, shape: tuple[int, ...], dtype: tf.DType) -> tf.Variable:
    if name == STEP:
        return v1.train.get_global_step()
    return v1.get_variable(name, shape, dtype, v1.zeros_initializer(), trainable=False, use_resource=True)


def _forward(model: InferenceModel, features: Tensors, compute: Compute) -> tuple[dict[str, tf.Variable], Tensors]:
    variables = {name: _make_variable(name, spec.shape, tf.float32) for name, spec in model.specs.items()}
    return variables, predict_step(model, {name: v.read_value() for name, v in variables.items()}, features, compute)


def _paired(variables: dict[str, tf.Variable], weights: Weights) -> Assignments:
    return ((variable, weights[name]) for name, variable in variables.items())


def _scaffold(start: Callable[[], Assignments] = tuple) -> Any:
    """Warm start. Of a checkpoint, the Estimator itself restores only the step."""

    def initialise(_: Any, session: Any) -> None:
        loaded, everything = _load(session, start()), session.graph.get_collection(v1.GraphKeys.GLOBAL_VARIABLES)
        # Zeros are fed too: the session would keep those of the initialisers for good, as folded constants.
        _load(session, ((v, np.zeros(v.shape, v.dtype.as_numpy_dtype)) for v in everything if v.name not in loaded))

    nothing_missing = tf.constant([], tf.string)
    return v1.train.Scaffold(
        init_op=tf.no_op(),
        init_fn=initialise,
        ready_op=nothing_missing,
        ready_for_local_init_op=nothing_missing,
        saver=_step_saver(),
    )


def _step_saver() -> Any:
    return v1.train.Saver([v1.train.get_global_step()], max_to_keep=1)


def _load(session: Any, assignments: Assignments) -> set[str]:
    """Feeds the values to the initialisers, so they never become constants of the graph. Returns the names set."""
    loaded = set()
    waiting: list[tuple[tf.Variable, np.ndarray]] = []

    def flush() -> None:
        session.run([v.initializer for v, _ in waiting], {v.initializer.inputs[1]: value for v, value in waiting})
        waiting.clear()

    for variable, value in assignments:
        loaded.add(variable.name)
        waiting.append((variable, value))
        if sum(value.nbytes for _, value in waiting) > _LOAD_BYTES:
            flush()
    flush()
    return loaded


def _sum_across_cores(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    return [v1.tpu.cross_replica_sum(tensor) for tensor in tensors]
