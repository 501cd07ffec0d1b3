"""Layers that the families share. Activations may be bfloat16; weights and statistics are float32."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import tensorflow as tf

from xltune.modeling.ops.gradients import own_gradient
from xltune.modeling.ops.primitives import primitive

Tensors = Mapping[str, tf.Tensor]
# "gelu" alone is ambiguous: the tanh form in a TF1 config, the erf form in a Hugging Face config.
Activation = Literal["gelu_tanh", "gelu_erf", "relu", "tanh", "linear"]


def project(x: tf.Tensor, kernel: tf.Tensor, *, transposed: bool = False) -> tf.Tensor:
    return tf.matmul(x, tf.cast(kernel, x.dtype), transpose_b=transposed)


def dense(weights: Tensors, scope: str, x: tf.Tensor) -> tf.Tensor:
    """With a bias, if the model's specs have one."""
    x, bias = project(x, weights[f"{scope}/kernel"]), weights.get(f"{scope}/bias")
    return x if bias is None else tf.nn.bias_add(x, tf.cast(bias, x.dtype))


def embed(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """Rows of a table for `ids` [T]. The gradient is dense, so rows of one id are added before any norm is taken."""

    @own_gradient
    def lookup(table: tf.Tensor) -> Any:
        return tf.gather(table, ids), lambda grad: tf.math.unsorted_segment_sum(grad, ids, tf.shape(table)[0])

    return lookup(table)


def layer_norm(weights: Tensors, scope: str, x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Normalises the rows of `x` [T, D], and adds a bias if the model's specs have one."""
    gamma = weights[f"{scope}/LayerNorm/gamma"]
    beta = weights[name] if (name := f"{scope}/LayerNorm/beta") in weights else tf.zeros_like(gamma)
    return tf.cast(_normalised(tf.cast(x, tf.float32), gamma, beta, epsilon), x.dtype)


@primitive("layer_norm")
def _normalised(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    @own_gradient
    def normalise(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> Any:
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
        unit = centred * scale

        def gradient(grad: tf.Tensor) -> Any:
            # Sums as products with a vector: half the passes over memory that autodiff would make.
            along_unit = grad * unit
            gamma_column = gamma[:, None] / tf.cast(tf.size(gamma), tf.float32)
            dx = (grad * gamma - tf.matmul(grad, gamma_column) - unit * tf.matmul(along_unit, gamma_column)) * scale
            return dx, _column_sums(along_unit), _column_sums(grad)

        return tf.nn.bias_add(unit * gamma, beta), gradient

    return normalise(x, gamma, beta)


def _column_sums(x: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=x)


@primitive("gelu_erf")
@own_gradient
def _gelu_erf(x: tf.Tensor) -> Any:
    gate = tf.math.erf(x * math.sqrt(0.5)) * 0.5 + 0.5

    def gradient(grad: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([grad]):  # or the slope is computed early, and held for every layer at once
            return (tf.exp(tf.square(x) * -0.5 - 0.5 * math.log(2 * math.pi)) * x + gate) * grad

    return x * gate, gradient


@primitive("gelu_tanh")
@own_gradient
def _gelu_tanh(x: tf.Tensor) -> Any:
    linear = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    cubic = linear * 0.044715
    gate = tf.sigmoid((tf.square(x) * cubic + linear) * x)

    def gradient(grad: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([grad]):
            inner = (tf.square(x) * (3 * cubic) + linear) * x
            return (tf.raw_ops.SigmoidGrad(y=gate, dy=inner) + gate) * grad

    return x * gate, gradient


ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu_erf": _gelu_erf,
    "gelu_tanh": _gelu_tanh,
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "linear": tf.identity,
}
