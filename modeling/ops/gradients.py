"""Hand-written gradients.

In a graph, `tf.custom_gradient` files each use in a global registry, which keeps the whole graph until the process
ends. Here the gradient hangs on its own operation, and a graph that only predicts gets none.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_NAME = "XltuneOwnGradient"
_is_wanted = contextvars.ContextVar("is_wanted", default=False)


@contextlib.contextmanager
def taking_gradients() -> Iterator[None]:
    """What is traced in the block has the hand-written gradients."""
    token = _is_wanted.set(True)
    try:
        yield
    finally:
        _is_wanted.reset(token)


def own_gradient(function: Callable[..., Any]) -> Callable[..., tf.Tensor]:
    """For a function of tensors that returns its result and its gradient function, as for `tf.custom_gradient`."""

    @functools.wraps(function)
    def call(*inputs: tf.Tensor) -> tf.Tensor:
        if tf.executing_eagerly():
            return tf.custom_gradient(function)(*inputs)
        result, gradient = function(*inputs)
        if not _is_wanted.get():
            return result
        with result.graph.gradient_override_map({"IdentityN": _NAME}):
            result = tf.identity_n([result, *inputs])[0]
        result.op.own_gradient = gradient
        return result

    return call


@tf.RegisterGradient(_NAME)
def _gradient(op: tf.Operation, grad: tf.Tensor, *_: tf.Tensor) -> list[tf.Tensor | None]:
    return [None, *tf.nest.flatten(op.own_gradient(grad))]
