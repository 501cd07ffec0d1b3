"""The feature, group and time columns of some files: what each holds, and how each file writes it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import Any

from xltune.predictor.feature_values import BadValue, Feature, Value, plain
from xltune.processors.errors import UserError, shown
from xltune.processors.feature_kinds import as_written_in, kind_of
from xltune.processors.formats.cells import Cell
from xltune.processors.rows import BadRow
from xltune.processors.tables.open_file import Facts, OpenFile, as_text

_SAMPLE_ROWS = 2000


def typed_columns(
    opened: Sequence[OpenFile], trained: Mapping[str, Any], *, is_part: bool
) -> tuple[list[Feature], list[Facts]]:
    """The features, and each file's way of reading. A trained model's features keep their kinds."""

    def counts(file: OpenFile, index: int) -> Counter[str]:
        return Counter({as_text(cell): count for cell, count in file.table.contents[index].values.items()})

    typed = [_with_typed_fractions(file) for file in opened]

    def as_in(number: int, index: int, feature: Feature) -> Feature:
        if feature.kind == "number" and index in typed[number]:
            return replace(feature, decimal_mark=".")
        return feature if is_part else as_written_in(counts(opened[number], index), feature)

    def decided(role: str, place: int, *, is_time: bool = False) -> Feature:
        """From the values of all files, and as the first writes it."""
        having = [(n, indexes[place]) for n, file in enumerate(opened) if (indexes := getattr(file.columns, role))]
        values, (first, index) = [counts(opened[n], own) for n, own in having], having[0]
        table = opened[first].table
        try:
            feature = Feature(name := str(table.key(index)), kind_of(name, sum(values, Counter()), is_time=is_time))
        except BadValue as fault:
            raise UserError(f"{table.source}, {table.named([index])}, {fault}") from None
        return as_in(first, index, feature)

    features = [Feature(**one) for one in trained.get("feature_kinds", ())]
    features = features or [decided("features", place) for place in range(len(opened[0].columns.features))]
    times = [decided("time", 0, is_time=True)] if any(file.columns.time for file in opened) else []

    def reader(number: int) -> Facts:
        columns = opened[number].columns
        kinds = [*zip(features, columns.features, strict=False), *zip(times, columns.time, strict=False)]
        own = [(as_in(number, index, one), index) for one, index in kinds]
        return lambda cells: {
            "values": tuple(_read(feature, cells[index]) for feature, index in own[: len(columns.features)]),
            "group": plain(as_text(cells[columns.group[0]])) or None if columns.group else None,
            "time": _read(own[-1][0], cells[columns.time[0]]) if columns.time else None,
        }

    return features, [*map(reader, range(len(opened)))]


def _with_typed_fractions(file: OpenFile) -> set[int]:
    """The columns whose numbers are no texts, as in JSON or a workbook. There 1.125 is never a thousand."""
    wanted = file.columns.features + file.columns.time
    rows = islice(file.table.sheet.written(), _SAMPLE_ROWS) if wanted else ()
    cells = (one for _, values in rows if not isinstance(values, BadRow) for one in enumerate(values))
    return {
        index
        for index, value in cells
        if index in wanted and isinstance(value, float | Decimal) and abs(float(value)) % 1 > 0
    }


def _read(feature: Feature, cell: Cell) -> Value:
    try:
        return feature.read(as_text(cell))
    except BadValue as fault:
        raise BadRow(f"in column {shown(feature.name)}, {fault}") from None
