"""The common form of all tables: rows of cells, each a string or a list of strings."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any, TypeVar

from xltune.processors import limits
from xltune.processors.rows import BadRow, Place

T = TypeVar("T")
Cell = str | tuple[str, ...] | None  # None: the record lacks this key
Row = tuple[Place, Sequence[Cell] | BadRow]
Values = Iterator[tuple[Place, Any]]  # as a file has them, or a BadRow for one that cannot be read

SAMPLE_ROWS = 1000
SAMPLE_CHARS = 1_000_000
ABSENT = object()  # the value of a key that a record lacks
_LIST_OR_OBJECT = re.compile(r"\s*[\[{]")
_NO_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


class Numeral(float):
    """A JSON number with a fraction, which remembers the digits that the file has."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


def as_cell(value: Any) -> Cell:
    """A typed value as it would be written in a CSV file."""
    if isinstance(value, str):
        return value
    if hasattr(value, "tolist"):  # NumPy
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(_as_text, value))
    return None if value is ABSENT else _as_text(value)


@dataclass(frozen=True)
class Sheet:
    """The rows of a source. Without `names`, a title and a header may be among them."""

    source: str
    written: Callable[[], Values]  # each row's values, untidied
    names: tuple[str, ...] | None = None
    layout: str = "table"  # or "folder", "lines" (plain text) or "label_first" (label, space, text)
    cell: Callable[[Any], Cell] = as_cell  # tidies a value
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # for the columns of class numbers

    def rows(self) -> Iterator[Row]:
        for place, values in self.written():
            yield place, values if isinstance(values, BadRow) else [*map(self.cell, values)]


def _as_text(value: Any) -> str:
    if value is None or value is ABSENT or (isinstance(value, Real) and value != value):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, skipkeys=True, default=as_cell)
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def decoded(value: Any) -> Any:
    """The list or object that a text spells, as JSON or as pandas writes it to CSV. Any other value stays as it is."""
    if not (isinstance(value, str) and _LIST_OR_OBJECT.match(value)):
        return value
    for parse in (json.loads, ast.literal_eval) if len(value) < SAMPLE_CHARS else (json.loads,):
        with contextlib.suppress(*_NO_LITERAL), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd escapes
            return found if is_shallow(found := parse(value)) else value
    return value


def as_written(value: Any, *, is_inside: bool = False) -> str:
    """A value as text that loses nothing: 1.0 stays 1.0, and a list or an object is JSON."""
    if hasattr(value, "tolist"):  # NumPy
        value = value.tolist()
    inner = partial(as_written, is_inside=True)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inner(str(key))}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        return "[" + ", ".join(map(inner, value)) + "]"
    if isinstance(value, Numeral):
        return value.digits
    if is_inside or isinstance(value, bool):
        return json.dumps(value, ensure_ascii=False, default=_as_text)
    return str(value) if isinstance(value, float) and value == value else _as_text(value)


def too_deep() -> BadRow:
    return BadRow(f"nested deeper than the limit of {limits.JSON_DEPTH} levels. Flatten the record.")


def is_shallow(value: Any, room: int = limits.JSON_DEPTH) -> bool:
    """Whether its lists and objects nest no deeper than the limit."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room > 0 and all(is_shallow(item, room - 1) for item in items if isinstance(item, dict | list))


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


def word_count(text: str) -> int:
    """Words, with two characters to a word in scripts that have no spaces."""
    text = text[:500]
    return len(text.split()) + (0 if text.isascii() else len(_UNSPACED_SCRIPT.findall(text)) // 2)


def first_few(items: Iterable[T]) -> Iterator[T]:
    """The first thousand lines or rows, or fewer if they are long."""
    total = 0
    for count, item in enumerate(islice(items, SAMPLE_ROWS), 1):
        yield item
        total += len(str(item))
        if total > SAMPLE_CHARS * (1 if count >= 30 else 30):
            return
