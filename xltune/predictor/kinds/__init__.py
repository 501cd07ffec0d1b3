"""The kinds of task. Each is one module here, which has the kind's name and defines `KIND`."""

import functools
import importlib
import pkgutil

from .task_kind import TaskKind, Threshold

__all__ = ["TaskKind", "Threshold", "kind_named", "kind_names"]


@functools.cache
def kind_named(name: str) -> TaskKind:
    return importlib.import_module(f".{name}", __name__).KIND


def kind_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "task_kind"]
