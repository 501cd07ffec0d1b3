"""The common form of all tables: rows of cells, each a string or a list of strings."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from xltune.processors import limits
from xltune.processors.rows import BadRow, Place

Cell = str | tuple[str, ...] | None  # None: the record lacks this key
Row = tuple[Place, Sequence[Cell] | BadRow]
ToCell = Callable[[Any], Cell]  # `as_cell` or `as_written`

SAMPLE_ROWS = 1000
SAMPLE_CHARS = 1_000_000
_LIST_OR_OBJECT = re.compile(r"\s*[\[{]")


@dataclass(frozen=True)
class Sheet:
    """The rows of a source. Without `names`, a title and a header may be among them."""

    source: str
    rows: Callable[[], Iterator[Row]]
    names: tuple[str, ...] | None = None
    layout: str = "table"  # or "folder", "lines" (plain text) or "label_first" (label, space, text)
    written: Callable[[], Iterator[Row]] | None = None  # the same rows with their values untidied, if `rows` tidies any
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # for the columns of class numbers


class Numeral(str):
    """A JSON number, in the digits that the file has."""


def as_cell(value: Any) -> Cell:
    """A typed value as it would be written in a CSV file."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):  # NumPy
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(_as_text, value))
    return _as_text(value)


def _as_text(value: Any) -> str:
    if value is None or (isinstance(value, Real) and value != value):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, skipkeys=True, default=_as_plain)
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def _as_plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else _as_text(value)


def decoded(value: Any) -> Any:
    """The list or object that a text spells, as JSON or as pandas writes it to CSV. Any other value stays as it is."""
    if not (isinstance(value, str) and _LIST_OR_OBJECT.match(value)):
        return value
    with contextlib.suppress(ValueError, RecursionError, BadRow):
        _check_depth(found := json.loads(value), 1)
        return found
    with (
        contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # about odd escapes
        return ast.literal_eval(value) if len(value) < SAMPLE_CHARS else value
    return value


def as_written(value: Any) -> str:
    """A value as text that loses nothing: 1.0 stays 1.0, and a list or an object is JSON."""
    if hasattr(value, "tolist"):  # NumPy
        value = value.tolist()
    if isinstance(value, bool | dict | list | tuple | set | frozenset):
        return _as_json(value)
    return str(value) if isinstance(value, float) and value == value else _as_text(value)


def _as_json(value: Any) -> str:
    """`json.dumps` would put a `Numeral` in quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(str(key))}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return value if isinstance(value, Numeral) else json.dumps(value, ensure_ascii=False, default=_as_plain)


def flattened(record: Mapping[str, Any], cell: ToCell, prefix: str = "", depth: int = 1) -> dict[str, Cell]:
    """A record's cells, with those of nested objects under dotted names.

    The labels of spaCy and Label Studio stay one cell, since their keys differ from one record to the next.
    """
    cells: dict[str, Cell] = {}
    for key, value in record.items():
        if isinstance(value, dict | list):
            _check_depth(value, depth + 1)
        if isinstance(value, dict) and key != "cats" and list(value) != ["choices"]:
            cells.update(flattened(value, cell, f"{prefix}{key}.", depth + 1))
        else:
            cells[f"{prefix}{key}"] = cell(value)
    return cells


def too_deep() -> BadRow:
    return BadRow(f"nested deeper than the limit of {limits.JSON_DEPTH} levels. Flatten the record.")


def _check_depth(value: dict | list, depth: int) -> None:
    if depth > limits.JSON_DEPTH:
        raise too_deep()
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _check_depth(item, depth + 1)


def is_blank(cell: Cell) -> bool:
    return not cell or (isinstance(cell, str) and cell.isspace())


def filled(cells: Sequence[Cell]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def used_width(cells: Sequence[Cell]) -> int:
    """The number of cells, less the empty ones at the end."""
    width = len(cells)
    while width and is_blank(cells[width - 1]):
        width -= 1
    return width


def first_rows(rows: Iterator[Row]) -> list[tuple[int, Sequence[Cell]]]:
    """The first readable rows that are not blank, each with its position among all rows."""
    sample: list[tuple[int, Sequence[Cell]]] = []
    size = 0
    for position, (_, cells) in enumerate(rows):
        if not isinstance(cells, BadRow) and used_width(cells):
            sample.append((position, cells))
            size += sum(len(cell or "") + 1 for cell in cells)
            if len(sample) == SAMPLE_ROWS or size > SAMPLE_CHARS * (1 if len(sample) >= 30 else 30):
                break
    return sample
