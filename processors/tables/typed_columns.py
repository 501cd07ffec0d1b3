"""The feature, group and time columns of some files: what each holds, and how each file writes it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from xltune.predictor.feature_values import BadValue, Feature, Value, plain
from xltune.processors.errors import UserError, shown
from xltune.processors.feature_kinds import as_written_in, kind_of
from xltune.processors.formats.cells import Cell
from xltune.processors.rows import BadRow
from xltune.processors.tables.open_file import Facts, OpenFile, as_text


def typed_columns(
    opened: Sequence[OpenFile], trained: Mapping[str, Any], *, is_part: bool
) -> tuple[list[Feature], list[Facts]]:
    """The features, and each file's way of reading. A trained model's features keep their kinds."""

    def counts(file: OpenFile, index: int) -> Counter[str]:
        return Counter({as_text(cell): count for cell, count in file.table.contents[index].values.items()})

    def decided(role: str, place: int, *, is_time: bool = False) -> Feature:
        """From the values of all files, and as the first writes it."""
        having = [(file, indexes[place]) for file in opened if (indexes := getattr(file.columns, role))]
        values, table, index = [counts(*one) for one in having], having[0][0].table, having[0][1]
        try:
            feature = Feature(name := str(table.key(index)), kind_of(name, sum(values, Counter()), is_time=is_time))
        except BadValue as fault:
            raise UserError(f"{table.source}, {table.named([index])}, {fault}") from None
        return as_written_in(values[0], feature)

    features = [Feature(**one) for one in trained.get("feature_kinds", ())]
    features = features or [decided("features", place) for place in range(len(opened[0].columns.features))]
    times = [decided("time", 0, is_time=True)] if any(file.columns.time for file in opened) else []

    def reader(file: OpenFile) -> Facts:
        columns = file.columns
        kinds = [*zip(features, columns.features, strict=False), *zip(times, columns.time, strict=False)]
        own = [(one if is_part else as_written_in(counts(file, index), one), index) for one, index in kinds]
        return lambda cells: {
            "values": tuple(_read(feature, cells[index]) for feature, index in own[: len(columns.features)]),
            "group": plain(as_text(cells[columns.group[0]])) or None if columns.group else None,
            "time": _read(own[-1][0], cells[columns.time[0]]) if columns.time else None,
        }

    return features, [*map(reader, opened)]


def _read(feature: Feature, cell: Cell) -> Value:
    try:
        return feature.read(as_text(cell))
    except BadValue as fault:
        raise BadRow(f"in column {shown(feature.name)}, {fault}") from None
