"""The two ways in which a step changes a variable, for TensorFlow's variables and for stand-ins."""

from typing import TypeAlias

import tensorflow as tf


class TracedVariable:
    """Stands in for a variable in a function that takes the state as tensors and returns the next state."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self.tensor = tensor

    def value(self) -> tf.Tensor:
        return self.tensor

    read_value = value


Variable: TypeAlias = tf.Variable | TracedVariable


def assign(variable: Variable, value: tf.Tensor) -> tf.Operation:
    """Through the handle, so that each replica sets its own copy: all compute the same value."""
    if isinstance(variable, TracedVariable):
        variable.tensor = value
        return value.op
    return tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)


def apply_adam(
    weight: Variable,
    first: Variable,
    second: Variable,
    gradient: tf.Tensor,
    *,
    rate: tf.Tensor,
    beta1: tf.Tensor,
    beta2: tf.Tensor,
    epsilon: tf.Tensor,
    beta1_power: tf.Tensor,
    beta2_power: tf.Tensor,
) -> tf.Operation:
    """One step of Adam on a weight and its moments. TensorFlow's fused kernel serves only its own variables."""
    if isinstance(weight, TracedVariable):
        assign(first, first.value() + (gradient - first.value()) * (1 - beta1))
        assign(second, second.value() + (tf.square(gradient) - second.value()) * (1 - beta2))
        corrected_rate = rate * tf.sqrt(1 - beta2_power) / (1 - beta1_power)
        return assign(weight, weight.value() - corrected_rate * first.value() / (tf.sqrt(second.value()) + epsilon))
    assert not isinstance(first, TracedVariable) and not isinstance(second, TracedVariable)
    return tf.raw_ops.ResourceApplyAdam(
        var=weight.handle,
        m=first.handle,
        v=second.handle,
        grad=gradient,
        lr=rate,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        beta1_power=beta1_power,
        beta2_power=beta2_power,
    )
