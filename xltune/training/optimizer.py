"""The originals' two forms of Adam, and their learning-rate schedules."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from xltune.modeling.specs import EMBEDDINGS, Specs
from xltune.training.variables import Variable, apply_adam, assign

BETA_1, BETA_2 = 0.9, 0.999


@dataclass(frozen=True, kw_only=True)
class Schedule:
    peak: float
    steps: int
    warmup_steps: int = 0
    decay_method: str = "poly"
    min_lr_ratio: float = 0.0
    decay_includes_warmup: bool = False

    def rate(self, step: Any, ops: Any = tf) -> Any:
        """The rate of a step, counted from 0: a float tensor with `ops=tf`, or a number with `ops=numpy`."""
        start = 0 if self.decay_includes_warmup else self.warmup_steps
        done = ops.minimum((step - start) / max(1, self.steps - start), 1.0)
        left = 1 - done if self.decay_method == "poly" else (1 + ops.cos(math.pi * done)) / 2
        decayed = self.min_lr_ratio + (1 - self.min_lr_ratio) * left
        return self.peak * ops.where(step < self.warmup_steps, step / max(1, self.warmup_steps), decayed)


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    schedule: Schedule
    weight_decay: float = 0.0
    epsilon: float = 1e-8
    clip: float = 1.0
    corrects_bias: bool = True
    layer_decay_rate: float = 1.0
    layer_decay_mode: str = "update"
    moments_from: int = 0  # the step at which they were last zero, from which their bias is corrected

    @property
    def slots(self) -> tuple[str, str]:
        """The suffixes of the two moments in a checkpoint."""
        return ("Adam", "Adam_1") if self.corrects_bias else ("adam_m", "adam_v")

    def powers(self, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """What TF1's Adam holds beside the moments when it is about to take this step."""
        count = tf.cast(step + (1 - self.moments_from), tf.float32)
        return {"beta1_power": BETA_1**count, "beta2_power": BETA_2**count} if self.corrects_bias else {}

    def apply(
        self, specs: Specs, variables: Mapping[str, Variable], gradients: Mapping[str, tf.Tensor], step: tf.Tensor
    ) -> tuple[list[tf.Operation], tf.Tensor, dict[str, tf.Tensor]]:
        """Updates one replica's copy of the variables. Returns the updates, the norm, and the share each decayed by."""
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients.values()]))
        clipping = self.clip / tf.maximum(norm, self.clip) if self.clip else tf.ones_like(norm)
        base_rate, factors = self.schedule.rate(tf.cast(step, tf.float32)), self._layer_factors(specs)
        powers = self.powers(step) or {"beta1_power": 0.0, "beta2_power": 0.0}  # zeros switch the correction off
        numbers = {"beta1": BETA_1, "beta2": BETA_2, "epsilon": self.epsilon, **powers}
        shared = {key: tf.convert_to_tensor(number) for key, number in numbers.items()}  # once, for a smaller graph
        updates, shrinks = [], {}
        for name, gradient in gradients.items():
            scale, rate = clipping, base_rate
            if factors[name] != 1 and self.layer_decay_mode == "gradient":
                scale *= factors[name]
            elif factors[name] != 1:
                rate *= factors[name]
            weight, first, second = (variables[key] for key in (name, *(f"{name}/{slot}" for slot in self.slots)))
            decay = []
            if self.weight_decay and specs[name].decays:
                shrinks[name] = rate * self.weight_decay
                with tf.control_dependencies([norm]):  # by then no gradient needs the old value
                    decay = [assign(weight, weight.value() * (1 - shrinks[name]))]
            with tf.control_dependencies(decay):
                updates.append(apply_adam(weight, first, second, gradient * scale, rate=rate, **shared))
        return updates, norm, shrinks

    def _layer_factors(self, specs: Specs) -> dict[str, float]:
        top = max((spec.layer for spec in specs.values() if spec.layer is not None), default=EMBEDDINGS)
        # XLNet's original, which scales gradients, leaves those of the embeddings alone.
        unscaled = (None, EMBEDDINGS) if self.layer_decay_mode == "gradient" else (None,)
        return {
            name: 1.0 if spec.layer in unscaled else self.layer_decay_rate ** (top - (spec.layer or 0))
            for name, spec in specs.items()
        }
