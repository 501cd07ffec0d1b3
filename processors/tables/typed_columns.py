"""The feature, group and time columns of some files: what each holds, and how each file writes it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xltune.predictor.feature_values import BadValue, Feature, Value, plain
from xltune.processors.errors import UserError, shown
from xltune.processors.feature_kinds import as_written_in, kind_of
from xltune.processors.formats.cells import Cell
from xltune.processors.rows import BadRow
from xltune.processors.tables.columns import Columns
from xltune.processors.tables.header import Table

_MOST_VALUES = 100_000  # different ones, that a column's kind is told from

File = tuple[Table, Columns, Callable[[], Iterator[Sequence[Cell]]]]


def as_text(cell: Cell) -> str:
    return ", ".join(cell) if isinstance(cell, tuple) else cell or ""


@dataclass(frozen=True)
class TypedColumns:
    """Those of one file."""

    columns: Columns
    features: tuple[Feature, ...]
    time: Feature | None

    def of(self, cells: Sequence[Cell]) -> dict[str, Any]:
        """The fields of a row's `RowFacts`."""
        columns, found = self.columns, dict[str, Any]()
        if columns.features:
            found["values"] = tuple(map(_read, self.features, (cells[index] for index in columns.features)))
        if columns.group:
            found["group"] = plain(as_text(cells[columns.group[0]])) or None
        if self.time:
            found["time"] = _read(self.time, cells[columns.time[0]])
        return found


def typed_columns(
    opened: Sequence[File], trained: Mapping[str, Any], *, is_part: bool
) -> tuple[list[dict[str, Any]], list[TypedColumns]]:
    """The description of the features, and each file's way of reading. A trained model's features keep their kinds."""
    counts = [_counts(*file) for file in opened]
    known = [Feature(**one) for one in trained.get("feature_kinds", ())]

    def decided(role: str, place: int) -> Feature:
        """From the values of all files, and as the first writes it."""
        having = [(*file[:2], own) for file, own in zip(opened, counts, strict=True) if getattr(file[1], role)]
        values = [own[getattr(columns, role)[place]] for _, columns, own in having]
        table, index = having[0][0], getattr(having[0][1], role)[place]
        try:
            feature = Feature(
                str(table.key(index)), kind_of(str(table.key(index)), sum(values, Counter()), is_time=role == "time")
            )
        except BadValue as fault:
            raise UserError(f"{table.source}, {table.named([index])}, {fault}") from None
        return as_written_in(values[0], feature)

    def in_file(feature: Feature, values: Counter[str]) -> Feature:
        return feature if is_part else as_written_in(values, feature)

    features = known or [decided("features", place) for place in range(len(opened[0][1].features))]
    time = decided("time", 0) if any(columns.time for _, columns, _ in opened) else None
    found = [
        TypedColumns(
            columns,
            tuple(in_file(one, own[index]) for one, index in zip(features, columns.features, strict=False)),
            in_file(replace(time, name=str(table.key(columns.time[0]))), own[columns.time[0]])
            if time and columns.time
            else None,
        )
        for (table, columns, _), own in zip(opened, counts, strict=True)
    ]
    return [feature.describe() for feature in features], found


def _counts(table: Table, columns: Columns, rows: Callable[[], Iterator[Sequence[Cell]]]) -> dict[int, Counter[str]]:
    found: dict[int, Counter[str]] = {index: Counter() for index in (*columns.features, *columns.time)}
    for cells in rows() if found else ():
        for index, counts in found.items():
            if len(counts) < _MOST_VALUES:
                counts[as_text(cells[index])] += 1
    return found


def _read(feature: Feature, cell: Cell) -> Value:
    try:
        return feature.read(as_text(cell))
    except BadValue as fault:
        raise BadRow(f"in column {shown(feature.name)}, {fault}") from None
