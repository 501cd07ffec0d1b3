"""Turns the other ways of writing labels into names: a column for each label, vectors, objects and class numbers."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from xltune.processors.errors import Notices, UserError, listed, shown
from xltune.processors.formats.cells import Cell, as_cell, decoded, is_blank
from xltune.processors.formats.column_names import LABEL, name_key
from xltune.processors.labels import FASTTEXT_PREFIX, label_key, label_list, label_name, yes_or_no
from xltune.processors.numerals import is_number
from xltune.processors.rows import BadRow
from xltune.processors.tables.header import Table

_BARE_VECTOR = re.compile(r"[01](\.0)?([ ,;|]+[01](\.0)?){2,}")


@dataclass(frozen=True)
class LabelCells:
    read: Callable[[Sequence[Cell]], Cell]  # a row's label or list of labels; raises BadRow
    labels: tuple[str, ...] = ()  # all of them, if the file says which there are


def label_cells(
    table: Table,
    indexes: Sequence[int],
    expected: Sequence[str],
    notices: Notices,
    *,
    separator: str | None,
    trained_on: Sequence[Any],
    is_regression: bool,
) -> LabelCells:
    """`expected` are the labels of the model or of --labels, and `trained_on` the training file's label columns.

    Class numbers stay numbers if those are expected, unless the classes' names fit as well.
    """
    if not indexes:
        return LabelCells(lambda row: None)
    if len(indexes) > 1:
        names = _column_labels(table, indexes, expected, trained_on)
        if not all(isinstance(table.key(index), str) for index in indexes):
            notices.info(f"{table.source}: the {table.named(indexes)} stand for {listed(names)}, in this order.")
        return _column_for_each_label(table, indexes, names)

    index, keys, cells = indexes[0], set(map(label_key, expected)), table.column(indexes[0])
    if classes := table.sheet.class_names.get(str(table.key(index))):
        expects_numbers = is_regression or (bool(keys) and keys <= {*map(str, range(-1, len(classes)))})
        if not expects_numbers or (keys and keys <= set(map(label_key, classes))):
            return _class_numbers(index, classes)
        if "-1" not in keys:
            return LabelCells(_class_numbers(index, [*map(str, range(len(classes)))]).read)
    has_prefix = bool(cells) and all(FASTTEXT_PREFIX.match(str(cell).lstrip()) for cell in cells)
    if has_prefix and not any(map(FASTTEXT_PREFIX.match, expected)):
        return LabelCells(lambda row: _without_prefix(row[index], separator))
    if is_regression:
        return LabelCells(lambda row: row[index])
    if len(expected) > 1 and sum(_is_vector(cell, keys) for cell in cells) > 0.9 * len(cells):
        notices.info(f"{table.source}: a vector's entries stand for {listed(expected)}, in this order.")
        return _vectors(index, expected)
    if not expected and cells and all(_BARE_VECTOR.fullmatch(str(cell).strip()) for cell in cells):
        raise vector_error(f"{table.source}, {table.named(indexes)},", cells[0])
    spellings = set(expected)
    return LabelCells(lambda row: row[index] if row[index] in spellings else _from_object(row[index]))


def vector_error(where: str, cell: Cell) -> UserError:
    return UserError(
        f"{where} holds vectors such as {shown(cell)}. If they are of 0 and 1, name their positions in order, as in "
        "--labels=billing,login. Otherwise list the names of the labels that apply."
    )


def _column_labels(
    table: Table, indexes: Sequence[int], expected: Sequence[str], trained_on: Sequence[Any]
) -> list[str]:
    """The label that each column stands for. `labels.a` and `labels.b` are the keys of one object."""
    for keys in ([*map(table.key, indexes)], trained_on, expected):
        if len(keys) == len(indexes) and all(isinstance(key, str) for key in keys):
            parts = [str(key).rpartition(".") for key in keys]
            has_one_parent = len({parent for parent, _, _ in parts}) == 1
            return [label_name(name if has_one_parent else parent + dot + name) for parent, dot, name in parts]
    raise UserError(
        f"{table.source} has no names for the {table.named(indexes)}. Name these {len(indexes)} labels with --labels."
    )


def _column_for_each_label(table: Table, indexes: Sequence[int], names: Sequence[str]) -> LabelCells:
    if len(set(names)) < len(names):
        raise UserError(f"{table.source}: the label columns {listed(names)} repeat a name. Rename or remove one.")
    # Where nobody wrote a 0, an empty cell is the way to say no.
    blank_is_no = all(yes_or_no(cell) is not False for index in indexes for cell in table.column(index))

    def read(row: Sequence[Cell]) -> Cell:
        return _those_with_yes(names, ("0" if blank_is_no and is_blank(row[i]) else row[i] for i in indexes))

    return LabelCells(read, tuple(names))


def _those_with_yes(names: Iterable[str], values: Iterable[Cell]) -> tuple[str, ...]:
    found = []
    for name, value in zip(names, values, strict=True):
        if (answer := yes_or_no(value)) is None:
            raise BadRow(f"the label {shown(name)} has the value {shown(value or '')}. Write 0 or 1.")
        if answer:
            found.append(name)
    return tuple(found)


def _entries(cell: Cell) -> tuple[str, ...]:
    is_bare = isinstance(cell, str) and _BARE_VECTOR.fullmatch(cell.strip())
    return tuple(re.split("[ ,;|]+", str(cell).strip())) if is_bare else label_list(cell, None) or ()


def _is_vector(cell: Cell, label_keys: set[str]) -> bool:
    """A cell such as "0 1 0" is no vector if it is a class."""
    entries = [label_key(entry).rstrip(".") for entry in _entries(cell)]
    return len(entries) > 1 and set(entries) <= {"0", "1", "true", "false"} and label_key(str(cell)) not in label_keys


def _vectors(index: int, names: Sequence[str]) -> LabelCells:
    def read(row: Sequence[Cell]) -> Cell:
        if len(entries := _entries(row[index])) != len(names):
            raise BadRow(
                f"{shown(row[index] or '')} is not a vector of {len(names)} entries, one for each of {listed(names)}. "
                "Correct it, or --labels."
            )
        return _those_with_yes(names, entries)

    return LabelCells(read)


@lru_cache(maxsize=4096)
def _without_prefix(cell: Cell, separator: str | None) -> Cell:
    names = [name.strip().rstrip(",;|") for name in FASTTEXT_PREFIX.split(str(cell or ""))]
    return tuple(part for name in names for part in label_list(name, separator) or [name] if part)


def _from_object(cell: Cell) -> Cell:
    """Label Studio writes {"choices": ["a"]}, spaCy {"a": 1.0, "b": 0.0}, and a chat model {"label": "a"}."""
    if not (isinstance(cell, str) and cell.startswith("{") and isinstance(found := decoded(cell), dict)):
        return cell
    values = {str(name): as_cell(value) for name, value in found.items() if value is not None}
    named = [key for key in values if name_key(key) in {"cats", "choices"}.union(*LABEL)]
    has_label_key = any(name_key(key) in ("label", "class") for key in named)
    numbers = sum(
        isinstance(value, int | float | None) or (is_number(value) and len(found) > 1) for value in found.values()
    )
    if not has_label_key and (numbers > len(found) / 2 or not found):
        return _those_with_yes(values, values.values())
    if len(named or values) != 1:
        raise BadRow(
            f"the label {shown(cell)} is an object. Add the key that holds the label to --label_column, after a dot."
        )
    return _from_object(values[next(iter(named or values))])


def _class_numbers(index: int, names: Sequence[str]) -> LabelCells:
    """Hugging Face numbers the classes from 0, and writes -1 where there is no label."""
    by_number = {str(number): name for number, name in enumerate(names)}

    def name(number: str) -> str:
        if number == "-1":
            raise BadRow("the label is -1, which means that it is missing. Fill it in.")
        if number not in by_number:
            raise BadRow(f"the label {shown(number)} is not the number of one of {listed(names)}. Correct it.")
        return by_number[number]

    def read(row: Sequence[Cell]) -> Cell:
        return tuple(map(name, cell)) if isinstance(cell := row[index], tuple) else cell and name(cell)

    return LabelCells(read, tuple(names))
