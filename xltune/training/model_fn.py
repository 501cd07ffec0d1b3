"""One replica's work on one batch. Every engine builds its programs from these functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from xltune.modeling.ops.gradients import taking_gradients
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.protocols import InferenceModel
from xltune.settings.groups import HardwareFlags
from xltune.training.state import STEP, Job, TrainState

AllSum = Callable[[list[tf.Tensor]], list[tf.Tensor]]  # across replicas


@dataclass(frozen=True)
class Compute:
    padded: bool = False
    bfloat16: bool = False
    trains_in_bfloat16: bool = False

    @classmethod
    def of(cls, hardware: HardwareFlags, *, padded: bool) -> "Compute":
        return cls(padded, hardware.use_bfloat16, hardware.train_in_bfloat16)

    def mode(self, noise: tuple[int, tf.Tensor, tf.Tensor] | None = None) -> Mode:
        """Only a training step has `noise`."""
        is_half = self.bfloat16 or (self.trains_in_bfloat16 and noise is not None)
        return Mode(self.padded, tf.bfloat16 if is_half else tf.float32, noise)


def predict_step(model: InferenceModel, weights: Tensors, batch: Tensors, compute: Compute) -> dict[str, tf.Tensor]:
    return model.forward(weights, batch, compute.mode()) | {key: batch[key] for key in ("index", "is_real_example")}


def train_step(job: Job, state: TrainState, batch: Tensors, compute: Compute, all_sum: AllSum = list) -> tf.Tensor:
    """Makes one update, and returns the whole batch's loss before it: NaN if a gradient is not finite."""
    (counts,) = all_sum([job.model.loss_counts(batch)])
    return apply_gradients(job, state, all_sum(loss_and_gradients(job, state, batch, counts, compute)))


def loss_and_gradients(
    job: Job, state: TrainState, batch: Tensors, counts: tf.Tensor, compute: Compute
) -> list[tf.Tensor]:
    """This replica's share of the loss, and of each trained weight's gradient. `counts` are the whole batch's."""
    step = state.variables[STEP].read_value()
    all_weights = {name: state.variables[name].read_value() for name in job.model.specs}
    weights = {name: all_weights[name] for name in state.trained_names}
    batch = {**batch, "input_ids": state.table_rows(batch["input_ids"])}

    def of_part(part: Tensors) -> list[tf.Tensor]:
        own = {name: tf.identity(weight) for name, weight in weights.items()} if job.accumulation > 1 else weights
        # A part's first row tells it from every other part of the step, on whichever replica.
        mode = compute.mode((job.seed, tf.cast(step, tf.int32), part["index"][0]))
        with taking_gradients():
            sums = job.model.loss_sums(job.model.forward(all_weights | own, part, mode), part)
        loss = tf.reduce_sum(tf.math.divide_no_nan(sums, counts))
        gradients = tf.gradients(loss, list(own.values()))
        pairs = zip(own.values(), gradients, strict=True)
        return [loss, *(tf.zeros_like(weight) if g is None else tf.convert_to_tensor(g) for weight, g in pairs)]

    if job.accumulation == 1:
        return of_part(batch)
    return _accumulate(of_part, batch, job.accumulation, [tf.constant(0.0), *weights.values()])


def apply_gradients(job: Job, state: TrainState, totals: list[tf.Tensor]) -> tf.Tensor:
    """Makes the update from `loss_and_gradients`, summed across replicas. Returns what `train_step` does."""
    loss, *gradients = totals
    step, by_name = state.variables[STEP].read_value(), dict(zip(state.trained_names, gradients, strict=True))
    updates, norm, shrinks = job.optimizer.apply(job.model.specs, state.variables, by_name, step)
    with tf.control_dependencies(updates):
        finished = state.finish_step(step, shrinks)
    with tf.control_dependencies(finished):
        return tf.where(tf.math.is_finite(norm), loss, math.nan)


def _accumulate(
    compute: Callable[[Tensors], list[tf.Tensor]], batch: Tensors, parts: int, like: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Sums `compute` over equal parts of the batch, strictly one after another, so that one part is in memory."""
    size = (batch["index"].shape[0] or tf.size(batch["index"])) // parts

    def add(number: tf.Tensor, totals: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        part = {key: tf.gather(values, number * size + tf.range(size)) for key, values in batch.items()}
        pairs = zip(totals, compute(part), strict=True)
        return number + 1, [total + tf.ensure_shape(value, total.shape) for total, value in pairs]

    start = (0, [tf.zeros_like(tensor) for tensor in like])
    return tf.while_loop(lambda number, _: number < parts, add, start, parallel_iterations=1)[1]
