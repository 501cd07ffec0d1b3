"""An encoder or a student with a linear head, and the losses that train it."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Literal

import tensorflow as tf

from modeling import bert, students, xlnet
from modeling.configs import ModelConfig
from modeling.layers import Tensors
from modeling.mode import Mode
from modeling.specs import Spec, Specs

# Each has TABLE, specs, new_kernel, width and pooled.
ENCODERS: dict[str, ModuleType] = {"bert": bert, "xlnet": xlnet, "student": students}


@dataclass(frozen=True, kw_only=True)
class Head:
    kind: Literal["classification", "regression", "multilabel"]
    outputs: int
    kernel: str
    bias: str
    transposed: bool = False  # the kernel is [outputs, width]
    dropout: float = 0.1


@dataclass(frozen=True, kw_only=True)
class Distillation:
    alpha: float  # the hard labels' share of the loss
    temperature: float | None  # None: squared error on logits


@dataclass(frozen=True)
class Classifier:
    """Targets: `label_ids`; for training also `weight`; for distillation also `logit` and `has_label`."""

    config: ModelConfig
    head: Head
    distillation: Distillation | None = None

    @property
    def _encoder(self) -> ModuleType:
        return ENCODERS[self.config.family]

    @property
    def lookup_table(self) -> str:
        return self._encoder.TABLE

    @cached_property
    def specs(self) -> Specs:
        head = self.head
        shape = (self._encoder.width(self.config), head.outputs)
        kernel = self._encoder.new_kernel(self.config).sized(*(shape[::-1] if head.transposed else shape))
        return self._encoder.specs(self.config) | {head.kernel: kernel, head.bias: Spec((head.outputs,))}

    def forward(self, weights: Tensors, batch: Tensors, mode: Mode) -> dict[str, tf.Tensor]:
        head = self.head
        pooled = self._encoder.pooled(self.config, weights, batch, mode)
        logits = tf.matmul(mode.dropout(pooled, head.dropout), weights[head.kernel], transpose_b=head.transposed)
        logits = tf.nn.bias_add(logits, weights[head.bias])
        outputs = {"logits": logits, "pooled": pooled}
        if "label_ids" in batch:
            outputs["loss"] = self._loss(logits, self._targets(batch["label_ids"]))
        return outputs

    def loss_sums(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        loss = outputs["loss"]
        if self.distillation:
            alpha, soft = self.distillation.alpha, self._soft_loss(outputs["logits"], batch["logit"])
            loss = alpha * batch["has_label"] * loss + (1 - alpha) * soft
        return tf.reduce_sum(loss * batch["weight"] * batch["is_real_example"])[None]

    def loss_counts(self, batch: Tensors) -> tf.Tensor:
        return tf.reduce_sum(batch["is_real_example"])[None]

    def _targets(self, label_ids: tf.Tensor) -> tf.Tensor:
        """[B, outputs]."""
        if self.head.kind == "classification":
            return tf.one_hot(label_ids, self.head.outputs)
        return tf.reshape(tf.cast(label_ids, tf.float32), [-1, self.head.outputs])

    def _loss(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        if self.head.kind == "classification":
            return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1)
        if self.head.kind == "multilabel":
            return tf.reduce_mean(tf.math.softplus(logits) - logits * targets, -1)
        return tf.reduce_mean(tf.square(logits - targets), -1)

    def _soft_loss(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        assert self.distillation
        temperature = self.distillation.temperature
        if temperature is None or self.head.kind == "regression":
            return tf.reduce_mean(tf.square(logits - teacher), -1)
        soften = tf.nn.softmax if self.head.kind == "classification" else tf.sigmoid
        # The square keeps the gradient's size independent of the temperature (Hinton et al. 2015).
        return temperature**2 * self._loss(logits / temperature, soften(teacher / temperature))
