"""Turns the other ways of writing labels into names: a column for each label, vectors, objects and class numbers."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from processors.errors import UserError, listed, shown
from processors.formats.cells import Cell, as_cell, decoded, is_blank
from processors.labels import label_key, label_list, label_name, yes_or_no
from processors.rows import BadRow
from processors.tables.header import Table

_BARE_VECTOR = re.compile(r"[01]([ ,;|]+[01]){2,}")


@dataclass(frozen=True)
class LabelCells:
    read: Callable[[Sequence[Cell]], Cell]  # a row's label or list of labels; raises BadRow
    labels: tuple[str, ...] = ()  # all of them, if the file says which there are


def label_cells(
    table: Table,
    indexes: Sequence[int],
    expected: Sequence[str],
    *,
    trained_on: Sequence[Any],
    is_regression: bool,
    prefers_numbers: bool,
) -> LabelCells:
    """`expected` are the labels of the model or of --labels, and `trained_on` the training file's label columns.

    Class numbers stay numbers if those are expected. Where the names are numbers too, `prefers_numbers` decides.
    """
    if is_regression or not indexes:
        return LabelCells(lambda row: row[indexes[0]] if indexes else None)
    if len(indexes) > 1:
        return _column_for_each_label(table, indexes, _column_labels(table, indexes, expected, trained_on))
    index, keys = indexes[0], set(map(label_key, expected))
    if names := table.sheet.class_names.get(str(table.key(index))):
        by_number = {str(number): name for number, name in enumerate(names)}
        has_numbers = bool(keys) and keys <= {*by_number, "-1"}
        if not has_numbers or (keys <= set(map(label_key, names)) and not prefers_numbers):
            return LabelCells(lambda row: _class_name(row[index], by_number), names)

    cells = table.column(index)
    if len(expected) > 1 and sum(_is_vector(cell, keys) for cell in cells) > len(cells) / 2:
        return _vectors(table, index, expected)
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
    return tuple(re.findall("[01]", str(cell))) if is_bare else label_list(cell, None) or ()


def _is_vector(cell: Cell, label_keys: set[str]) -> bool:
    """[0, 1] is no vector if it can be the labels 0 and 1, and "0 1 0" is none if it is a class."""
    entries = _entries(cell)
    if len(entries) < 2 or label_key(str(cell)) in label_keys or None in map(yes_or_no, entries):
        return False
    return len(entries) == len(label_keys) or not set(map(label_key, entries)) <= label_keys or len(entries) > 2


def _vectors(table: Table, index: int, names: Sequence[str]) -> LabelCells:
    def read(row: Sequence[Cell]) -> Cell:
        if len(entries := _entries(row[index])) != len(names):
            raise BadRow(
                f"{shown(row[index] or '')} is not a vector of {len(names)} entries, one for each of {listed(names)}. "
                "Correct it, or --labels."
            )
        return _those_with_yes(names, entries)

    return LabelCells(read)


def _from_object(cell: Cell) -> Cell:
    """Label Studio writes {"choices": ["a"]}, and spaCy {"a": 1.0, "b": 0.0}. Any other cell stays as it is."""
    if not (isinstance(cell, str) and cell.startswith("{") and isinstance(found := decoded(cell), dict)):
        return cell
    found = found.get("choices", found.get("cats", found))
    if isinstance(found, list):
        return as_cell(found)
    if isinstance(found, dict):
        values = {str(name): as_cell(value) for name, value in found.items() if value is not None}
        if all(isinstance(found[name], int | float | None) for name in found):
            return _those_with_yes(values, values.values())
    return cell


def _class_name(cell: Cell, by_number: dict[str, str]) -> Cell:
    """Hugging Face numbers the classes from 0, and writes -1 where there is no label."""
    if cell == "-1":
        raise BadRow("the label is -1, which means that it is missing. Fill it in.")
    numbers = cell if isinstance(cell, tuple) else (cell,) if cell else ()
    if unknown := [number for number in numbers if number not in by_number]:
        raise BadRow(f"the label {shown(unknown[0])} is not the number of one of {len(by_number)} classes. Correct it.")
    return tuple(by_number[number] for number in cell) if isinstance(cell, tuple) else cell and by_number[cell]
