"""The variables of a training run, and their form in a checkpoint."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from xltune.data.batching import TrainingBatches
from xltune.modeling.checkpoints.tf1 import write_checkpoint
from xltune.modeling.protocols import Model
from xltune.training.optimizer import Optimizer
from xltune.training.variables import assign

# An engine's way to make a variable of zeros, from a name, a shape and a type.
MakeVariable = Callable[[str, tuple[int, ...], tf.DType], tf.Variable]
Values = Mapping[str, np.ndarray]

STEP = "global_step"
_ROWS, _PLACES, _IDLE, _IDLE_LOG_SCALE = (f"table/{name}" for name in ("rows", "places", "idle", "idle_log_scale"))


@dataclass(frozen=True, kw_only=True)
class Job:
    """What to train."""

    model: Model
    optimizer: Optimizer
    batches: TrainingBatches
    seed: int
    accumulation: int = 1


def write_state(prefix: tf.Tensor | str, job: Job, tensors: Mapping[str, tf.Tensor], *, moments: bool) -> tf.Operation:
    """Without `moments`, only the weights and the step."""
    if moments:
        return write_checkpoint(prefix, {**tensors, **job.optimizer.powers(tensors[STEP])})
    return write_checkpoint(prefix, {name: tensors[name] for name in (*job.model.specs, STEP)})


class TrainState:
    """Weights, the moments of those that train, and the step.

    A row of the embedding table that the training set never looks up has no gradient and no moments; only weight
    decay moves it. With `compact`, such rows sit out: the table that trains holds the others, and the idle rows get
    their decay, as one factor, when a checkpoint is written.
    """

    def __init__(self, job: Job, values: Values, make_variable: MakeVariable, *, compact: bool) -> None:
        self._job, self._optimizer, self._values = job, job.optimizer, values
        self.trained_names = [name for name, spec in job.model.specs.items() if spec.trains]
        self._table = job.model.lookup_table if compact and job.model.lookup_table in self.trained_names else None
        shapes = {name: spec.shape for name, spec in job.model.specs.items()}
        self.variables = {STEP: make_variable(STEP, (), tf.int64)}
        if self._table:
            self._whole_shape = shapes[self._table]
            self._rows = self._moving_rows(self._table, job.batches.store.used_ids)
            shapes[self._table] = (len(self._rows), self._whole_shape[1])
            self.variables[_ROWS] = make_variable(_ROWS, self._rows.shape, tf.int64)
            self.variables[_PLACES] = make_variable(_PLACES, self._whole_shape[:1], tf.int64)
            self.variables[_IDLE] = make_variable(_IDLE, self._whole_shape, tf.float32)
            self.variables[_IDLE_LOG_SCALE] = make_variable(_IDLE_LOG_SCALE, (), tf.float32)
        for name, shape in shapes.items():
            self.variables |= {key: make_variable(key, shape, tf.float32) for key in self._with_slots(name)}

    def starting_values(self) -> Iterator[tuple[tf.Variable, np.ndarray]]:
        """One at a time, to keep memory low. Variables that are not named start at zero."""
        table_keys = self._with_slots(self._table) if self._table else []
        for name, variable in self.variables.items():
            if name in self._values:
                yield variable, self._values[name][self._rows] if name in table_keys else self._values[name]
        if self._table:
            places = np.zeros(self._whole_shape[0], np.int64)
            places[self._rows] = np.arange(len(self._rows))
            yield self.variables[_ROWS], self._rows
            yield self.variables[_PLACES], places
            yield self.variables[_IDLE], self._values[self._table]

    def table_rows(self, input_ids: tf.Tensor) -> tf.Tensor:
        """Token ids as rows of the table that trains."""
        return tf.cast(tf.gather(self.variables[_PLACES].value(), input_ids), tf.int32) if self._table else input_ids

    def finish_step(self, step: tf.Tensor, shrinks: Mapping[str, tf.Tensor]) -> list[tf.Operation]:
        done = [assign(self.variables[STEP], step + 1)]
        if self._table in shrinks:
            log_scale = self.variables[_IDLE_LOG_SCALE]
            done.append(assign(log_scale, log_scale.value() + tf.math.log1p(-shrinks[str(self._table)])))
        return done

    def write(self, prefix: tf.Tensor | str, *, moments: bool = True) -> tf.Operation:
        """A TF1 name-based checkpoint, with the originals' names for everything."""
        tensors = {name: variable.read_value() for name, variable in self.variables.items()}
        if self._table:
            rows, _, idle, log_scale = (tensors.pop(name) for name in (_ROWS, _PLACES, _IDLE, _IDLE_LOG_SCALE))
            weight, *slots = self._with_slots(self._table)
            tensors[weight] = tf.tensor_scatter_nd_update(idle * tf.exp(log_scale), rows[:, None], tensors[weight])
            tensors |= {name: tf.scatter_nd(rows[:, None], tensors[name], self._whole_shape) for name in slots}
        return write_state(prefix, self._job, tensors, moments=moments)

    def _with_slots(self, name: str) -> list[str]:
        slots = self._optimizer.slots if name in self.trained_names else ()
        return [name, *(f"{name}/{slot}" for slot in slots)]

    def _moving_rows(self, table: str, used_ids: np.ndarray) -> np.ndarray:
        """A checkpoint from elsewhere may have moments on rows that this data does not use."""
        rows = used_ids.astype(np.int64)
        for moment in self._with_slots(table)[1:]:
            if moment in self._values:
                rows = np.union1d(rows, np.flatnonzero(self._values[moment].any(1)))
        return rows
