"""A flag is a field of a dataclass: its type, default, range and help stand in one place."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Collection, Mapping
from typing import Any

from xltune.processors import UserError

Table = typing.NewType("Table", object)  # a path, or from Python a pandas DataFrame
Tables = typing.NewType("Tables", object)  # one of those, or a tuple of several
_TRUTH = {"true": True, "t": True, "1": True, "yes": True, "false": False, "f": False, "0": False, "no": False}


def flag(
    default: Any,
    help: str,
    *,
    aliases: tuple[str, ...] = (),
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    path: bool = False,
    choices: Collection[str] = (),  # for a registry's names; a fixed list is a Literal type
) -> Any:
    bounds = {"at least": least, "above": above, "at most": most, "below": below}
    bounds = {word: bound for word, bound in bounds.items() if bound is not None}
    return dataclasses.field(
        default=default, metadata={"help": help, "aliases": aliases, "bounds": bounds, "path": path, "choices": choices}
    )


@dataclasses.dataclass(frozen=True)
class Flag:
    name: str
    group: type
    kind: Any  # bool, int, float, str, Table, or tuple[int, ...] or tuple[str, ...]
    choices: Collection[str]
    default: Any
    help: str
    aliases: tuple[str, ...]
    bounds: Mapping[str, float]
    path: bool

    def parse(self, value: Any) -> Any:
        """The checked value of a command line's text or of a Python object. None and "" leave a flag unset."""
        if value is None or (isinstance(value, str) and not value and self.name not in ("quotechar", "unknown_label")):
            return None
        if self.kind is Tables:
            tables = tuple(self._one(item, Table) for item in (value if isinstance(value, list | tuple) else [value]))
            return tables[0] if len(tables) == 1 else tables or None
        if self.name == "label_column" and isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if typing.get_origin(self.kind) is tuple:
            items = value.split(",") if isinstance(value, str) else value if hasattr(value, "__iter__") else [value]
            items = (item.strip() if isinstance(item, str) else item for item in items)
            return tuple(self._one(item, typing.get_args(self.kind)[0]) for item in items) or None
        return self._one(value, self.kind)

    def _one(self, value: Any, kind: Any) -> Any:
        if kind is Table and hasattr(value, "columns"):
            return value
        if kind is bool:
            if str(value).lower() not in _TRUTH:
                raise self._refusal(value, "true or false")
            return _TRUTH[str(value).lower()]
        if kind in (int, float):
            return self._number(value, kind)
        if not isinstance(value, str | os.PathLike | numbers.Real):
            raise self._refusal(type(value).__name__, "a path or a DataFrame" if kind is Table else "text")
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        if self.choices and text not in self.choices:
            raise self._refusal(value, "one of " + ", ".join(self.choices))
        return os.path.expanduser(text) if self.path else text

    def _number(self, value: Any, kind: type) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if isinstance(value, bool) or not math.isfinite(number) or (kind is int and not number.is_integer()):
            raise self._refusal(value, "a whole number" if kind is int else "a number")
        for word, bound in self.bounds.items():
            holds = {"at least": number >= bound, "above": number > bound, "at most": number <= bound}
            if not holds.get(word, number < bound):
                raise self._refusal(value, " and ".join(f"{word} {bound}" for word, bound in self.bounds.items()))
        return kind(number)

    def _refusal(self, value: Any, wanted: str) -> UserError:
        return UserError(f"--{self.name}={value} is not allowed. It must be {wanted}.")


def flags_of(group: type) -> list[Flag]:
    found = []
    for field in dataclasses.fields(group):
        kind = field.type
        if type(None) in typing.get_args(kind):
            kind = typing.get_args(kind)[0]
        details = dict(field.metadata)
        if typing.get_origin(kind) is typing.Literal:
            kind, details["choices"] = str, typing.get_args(kind)
        found.append(Flag(field.name, group, kind, default=field.default, **details))
    return found
