"""Paths into the lists and objects that a cell holds, such as `messages.-1.content`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xltune.processors.errors import listed
from xltune.processors.formats.cells import Cell, as_cell, decoded
from xltune.processors.formats.column_names import name_key
from xltune.processors.rows import BadRow

_POSITION = re.compile(r"-?[0-9]{1,9}")
_CONDITION = re.compile(r"([^!=]+)(!?=)(.*)")


@dataclass(frozen=True)
class JsonPath:
    """A column that is computed from another. Each step is a key, a position, `key=value`, `key!=value` or `*`."""

    name: str
    columns: tuple[int, ...]  # all that have the name with which it starts
    steps: tuple[str, ...]

    @classmethod
    def parse(cls, name: str, columns: Sequence[str]) -> "JsonPath | None":
        """None unless the name starts with one of the columns and goes on from there."""
        parts, keys = re.sub(r"\[(-?[0-9]+)\]", r".\1", name).split("."), [name_key(column) for column in columns]
        for end in range(len(parts), 0, -1):
            if (start := name_key(".".join(parts[:end]))) and start in keys:
                indexes = tuple(index for index, key in enumerate(keys) if key == start)
                return cls(name, indexes, tuple(parts[end:])) if end < len(parts) else None
        return None

    def values(self, row: Sequence[Cell]) -> list[Cell]:
        """The different values that the path leads to. With a `*`, that is one list of them all."""
        found: list[Any] = [row[index] for index in self.columns if index < len(row) and row[index]]
        for step in self.steps:
            found = _take_step([decoded(value) for value in found], step)
        if "*" in self.steps:
            return [as_cell(_items([*map(_joined_parts, found)]))]
        cells = (as_cell(_joined_parts(value)) for value in found)
        return [*{frozenset(cell) if isinstance(cell, tuple) else cell: cell for cell in cells}.values()]

    def cell(self, row: Sequence[Cell]) -> Cell:
        values = self.values(row)
        if len(values) > 1:
            raise BadRow(
                f"{self.name} leads to different values: {listed(values, 3)}. Keep one, or name one with a path such "
                "as annotations.0.result.value.choices, or annotations.result.from_name=topic.value.choices."
            )
        return values[0] if values else None


def _joined_parts(value: Any) -> Any:
    """A chat message may be a list of parts, such as a picture and a text. It stands for its texts."""
    is_parts = isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value)
    texts = [part["text"] for part in value if isinstance(part.get("text"), str)] if is_parts else []
    return "\n".join(texts) if texts else value


def _take_step(values: list[Any], step: str) -> list[Any]:
    if step == "*":
        return _items(values)
    if _POSITION.fullmatch(step) and (lists := [value for value in values if isinstance(value, list | tuple)]):
        return [items[int(step)] for items in lists if -len(items) <= int(step) < len(items)]
    objects = [item for item in map(decoded, _items(values)) if isinstance(item, dict)]
    if condition := _CONDITION.fullmatch(step):
        key, sign, wanted = condition.groups()
        return [[item for item in objects if (str(item.get(key)).lower() == wanted.lower()) == (sign == "=")]]
    return [item[step] for item in objects if item.get(step) is not None]


def _items(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
