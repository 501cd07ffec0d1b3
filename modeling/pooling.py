"""From token states to one vector an example. Dimensions are named as in `packing`."""

from dataclasses import dataclass
from typing import Literal

import tensorflow as tf

from xltune.modeling.ops.layers import ACTIVATIONS, Activation, Tensors, dense, layer_norm
from xltune.modeling.ops.mode import Mode
from xltune.modeling.specs import Spec, Specs, dense_specs, layer_norm_specs, marked


@dataclass(frozen=True)
class Projection:
    """A dense layer and its activation, between an encoder and a head."""

    scope: str
    activation: Activation = "tanh"
    dropout: float = 0.0  # on its input
    norm_scope: str | None = None  # of a layer norm at its end
    epsilon: float = 0.0
    bias: bool = True

    def specs(self, kernel: Spec) -> Specs:
        norm = layer_norm_specs(self.norm_scope, kernel.shape[-1], bias=self.bias) if self.norm_scope else {}
        return dense_specs(self.scope, kernel, bias=self.bias) | norm

    def apply(self, weights: Tensors, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        x = ACTIVATIONS[self.activation](dense(weights, self.scope, mode.dropout(x, self.dropout)))
        return layer_norm(weights, self.norm_scope, x, self.epsilon) if self.norm_scope else x


@dataclass(frozen=True)
class Pooler:
    """Which token states stand for an example, and what is then done to that vector."""

    tokens: Literal["first", "last", "mean"]
    projection: Projection | None = None
    unit_length: bool = False

    def specs(self, kernel: Spec) -> Specs:
        return marked(self.projection.specs(kernel), role="pooler") if self.projection else {}

    def apply(self, weights: Tensors, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        if self.projection:
            x = self.projection.apply(weights, x, mode)
        return tf.math.l2_normalize(x, -1) if self.unit_length else x
