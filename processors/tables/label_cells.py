"""Turns the other ways of writing labels into names: a column for each label, vectors, objects and class numbers."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from xltune.processors.errors import UserError, listed, shown
from xltune.processors.formats.cells import Cell, as_cell, decoded, is_blank
from xltune.processors.formats.column_names import LABEL, name_key
from xltune.processors.labels import FASTTEXT_PREFIX, label_key, label_list, label_name, yes_or_no
from xltune.processors.numerals import is_number
from xltune.processors.options import TableOptions
from xltune.processors.rows import BadRow
from xltune.processors.tables.open_file import OpenFile
from xltune.processors.tables.table import Table

_BARE_VECTOR = re.compile(r"[01](\.0)?([ ,;|]+[01](\.0)?){2,}")
_SHARE = re.compile(r"0(\.\d*)?|1\.?|true|false")  # an entry of a vector
_ANSWER_KEYS = {"cats", "choices", "taxonomy", "rating", "number"}.union(*LABEL)


class NoLabel(tuple):
    """Of a row that says no to every label. An empty list may only mean that nobody has got to the row."""


class LabelCells(NamedTuple):
    read: Callable[[Sequence[Cell]], Cell]  # a row's label or list of labels; raises BadRow
    labels: tuple[str, ...] = ()  # all of them, if the file says which there are


def label_cells(file: OpenFile, indexes: Sequence[int], options: TableOptions, trained_on: Sequence[Any]) -> LabelCells:
    """`options` describe the task as far as it is known, and `trained_on` are the training file's label columns.

    Class numbers stay numbers if those are expected, unless the classes' names fit as well.
    """
    table, expected, is_regression = file.table, options.labels or (), options.is_regression
    if not indexes:
        return LabelCells(lambda row: None)
    if len(indexes) > 1:
        return _column_for_each_label(table, indexes, [[*map(table.key, indexes)], trained_on, expected])

    index, keys, contents = indexes[0], set(map(label_key, expected)), table.contents[indexes[0]]
    if classes := table.sheet.class_names.get(str(table.key(index))):
        expects_numbers = is_regression or (bool(keys) and keys <= {*map(str, range(-1, len(classes)))})
        if not expects_numbers or (keys and keys <= set(map(label_key, classes))):
            return _class_numbers(index, classes)
        if "-1" not in keys:
            return LabelCells(_class_numbers(index, [*map(str, range(len(classes)))]).read)
    has_prefix = contents.mean(lambda cell: bool(FASTTEXT_PREFIX.match(cell.lstrip()))) == 1
    if has_prefix and not any(map(FASTTEXT_PREFIX.match, expected)):
        return LabelCells(lambda row: _without_prefix(row[index], options.label_separator))
    if not is_regression and contents.mean(lambda cell: _is_vector(cell) and label_key(cell) not in keys) > 0.9:
        if len(expected) < 2:
            raise UserError(
                f"{table.source}, {table.named(indexes)}, holds vectors such as {shown(next(iter(contents.values)))}. "
                "Name their positions in order, as in --labels=billing,login, or list the labels that apply instead."
            )
        file.notices.info(f"{table.source}: a vector's entries stand for {listed(expected)}, in this order.")
        return LabelCells(lambda row: _from_vector(row[index], expected))
    spellings = set(expected)
    return LabelCells(lambda row: row[index] if row[index] in spellings else _from_json(row[index]))


def _column_for_each_label(table: Table, indexes: Sequence[int], namings: Sequence[Sequence[Any]]) -> LabelCells:
    """The first naming that fits gives the labels. `labels.a` and `labels.b` are the keys of one object."""
    keys = next((keys for keys in namings if [*map(type, keys)] == [str] * len(indexes)), None)
    if not keys:
        raise UserError(f"{table.source} has no header. Name these {len(indexes)} labels with --labels, in order.")
    has_one_parent = len({key.rpartition(".")[0] for key in keys}) == 1
    names = [label_name(key.rpartition(".")[2] if has_one_parent else key) for key in keys]
    if len(set(names)) < len(names):
        raise UserError(f"{table.source}: the label columns {listed(names)} repeat a name. Rename or remove one.")
    # Where nobody wrote a 0, an empty cell is the way to say no. So is a key that a record lacks.
    blank_is_no = all(yes_or_no(cell) is not False for index in indexes for cell in table.contents[index].values)

    def read(row: Sequence[Cell]) -> Cell:
        cells = ("0" if row[i] is None or (blank_is_no and is_blank(row[i])) else row[i] for i in indexes)
        return () if all(row[i] is None for i in indexes) else _those_with_yes(names, cells)

    return LabelCells(read, tuple(names))


def _those_with_yes(names: Iterable[str], values: Iterable[Cell]) -> tuple[str, ...]:
    found = []
    for name, value in zip(names, values, strict=True):
        if (answer := yes_or_no(value)) is None:
            raise BadRow(f"the label {shown(name)} has the value {shown(value or '')}. Write 0 or 1.")
        if answer:
            found.append(name)
    return tuple(found) or NoLabel()


def _entries(cell: Cell) -> tuple[str, ...]:
    is_bare = isinstance(cell, str) and _BARE_VECTOR.fullmatch(cell.strip())
    return tuple(re.split("[ ,;|]+", str(cell).strip())) if is_bare else label_list(cell, None) or ()


def _is_vector(cell: str) -> bool:
    return len(entries := _entries(cell)) > 1 and all(_SHARE.fullmatch(label_key(entry)) for entry in entries)


def _from_vector(cell: Cell, names: Sequence[str]) -> Cell:
    if len(entries := _entries(cell)) != len(names):
        raise BadRow(f"{shown(cell or '')} is not a vector of {len(names)} entries, for {listed(names)}. Correct it.")
    return _those_with_yes(names, entries)


def _without_prefix(cell: Cell, separator: str | None) -> Cell:
    names = [name.strip().rstrip(",;|") for name in FASTTEXT_PREFIX.split(str(cell or ""))]
    return tuple(part for name in names for part in label_list(name, separator) or [name] if part)


def _from_json(cell: Cell) -> Cell:
    """Label Studio writes {"choices": ["a"]}, spaCy {"a": 1.0, "b": 0.0}, and a chat model {"label": "a"}.

    A list in a list is a path in a taxonomy.
    """
    if isinstance(cell, str) and cell.startswith(("[{", "[[")):
        cell = as_cell(decoded(cell))
    if isinstance(cell, tuple) and not (len(cell) == 1 and cell[0].startswith("{")):
        return tuple(dict.fromkeys(" > ".join(label_list(item, None) or [item]) for item in cell if item.strip()))
    cell = cell[0] if isinstance(cell, tuple) else cell
    if not (cell and cell.startswith("{") and isinstance(found := decoded(cell), dict)):
        return cell
    values = {str(name): as_cell(value) for name, value in found.items() if value is not None}
    named = [key for key in values if name_key(key) in _ANSWER_KEYS]
    has_label_key = any(name_key(key) in ("label", "class") for key in named) or [*found] in (["rating"], ["number"])
    numbers = sum(isinstance(one, int | float | None) or (is_number(one) and len(found) > 1) for one in found.values())
    if not has_label_key and (numbers > len(found) / 2 or not found):
        return _those_with_yes(values, values.values()) if found else ()
    if len(named or values) != 1:
        raise BadRow(f"the label {shown(cell)} is an object. Add the key of the label to --label_column, after a dot.")
    return _from_json(values[next(iter(named or values))])


def _class_numbers(index: int, names: Sequence[str]) -> LabelCells:
    """Hugging Face numbers the classes from 0, and writes -1 where there is no label."""
    by_number = {str(number): name for number, name in enumerate(names)}

    def name(number: str) -> str:
        if number not in by_number:
            meaning = "which means that it is missing" if number == "-1" else f"the number of none of {listed(names)}"
            raise BadRow(f"the label is {number}, {meaning}. Correct it.")
        return by_number[number]

    def read(row: Sequence[Cell]) -> Cell:
        return tuple(map(name, cell)) if isinstance(cell := row[index], tuple) else cell and name(cell)

    return LabelCells(read, tuple(names))
