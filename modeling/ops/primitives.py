"""Marks the functions that other runtimes have as one operation, so that an export need not spell them out."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

Function = Callable[..., tf.Tensor]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple[Any, ...]  # tensors and Python numbers


_calls: contextvars.ContextVar[dict[str, Call] | None] = contextvars.ContextVar("calls", default=None)


def primitive(name: str) -> Callable[[Function], Function]:
    """The function runs as it is written, and adds nothing to a graph."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def run(*arguments: Any) -> tf.Tensor:
            return noted(name, function(*arguments), *arguments)

        return run

    return decorate


def noted(name: str, result: tf.Tensor, *arguments: Any) -> tf.Tensor:
    """Gives `result` back, and notes that the primitive of this name makes it from `arguments`."""
    if (calls := _calls.get()) is not None:
        calls[result.name] = Call(name, arguments)
    return result


@contextlib.contextmanager
def noting_primitives() -> Iterator[dict[str, Call]]:
    """Yields the calls that are traced in the block, by the name of each one's result."""
    calls: dict[str, Call] = {}
    token = _calls.set(calls)
    try:
        yield calls
    finally:
        _calls.reset(token)
