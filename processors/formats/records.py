"""Records with keys, as a sheet with a column for each key that any of them has."""

from collections.abc import Callable, Mapping
from typing import Any

from xltune.processors import limits
from xltune.processors.errors import UserError, shown
from xltune.processors.formats.cells import ABSENT, Sheet, Values, is_shallow, too_deep
from xltune.processors.formats.column_names import name_key
from xltune.processors.rows import BadRow


def records_sheet(source: str, values: Callable[[], Values]) -> Sheet:
    """Keys that differ only in spelling share a column, unless a record has both. Lists are rows without names."""
    if isinstance(next(values(), (0, None))[1], list):
        return Sheet(source, lambda: ((place, _checked(value, list)) for place, value in values()))
    names: list[str] = []
    columns: dict[str, int] = {}
    spellings: dict[str, str] = {}
    rows = filled = 0
    for _, value in values():
        if not isinstance(record := _checked(value, dict), BadRow):
            for key in (key for key in record if key not in columns):
                first = spellings.setdefault(name_key(key), key)
                columns[key] = len(names) if first in record else columns[first]
                names += [key] if first in record else []
            rows, filled = rows + 1, filled + len(record)
            check_expansion(source, rows * len(names), filled)

    def written() -> Values:
        for place, value in values():
            if isinstance(record := _checked(value, dict), BadRow):
                yield place, record
            else:
                by_column = {columns.get(key): item for key, item in record.items()}
                yield place, [by_column.get(index, ABSENT) for index in range(len(names) or 1)]

    return Sheet(source, written, tuple(names or ["text"]))


def check_expansion(source: str, cells: int, values: int) -> None:
    if cells > max(limits.FREE_CELLS, limits.CELL_RATIO * values):
        raise UserError(
            f"{source} would expand to over {limits.FREE_CELLS:,} cells, and past the limit of {limits.CELL_RATIO} "
            "for each of its values. Save it with only the keys that are needed."
        )


def flattened(record: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """A record's values, with those of nested objects under dotted names.

    The labels of spaCy and Label Studio stay one value, since their keys differ from one record to the next.
    """
    values: dict[str, Any] = {}
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and key != "cats" and list(value) != ["choices"] and len(name) < limits.LABEL_CHARS:
            values |= flattened(value, f"{name}.")
        else:
            values[name] = value
    return values


def _checked(value: Any, kind: type[dict] | type[list]) -> Any:
    """A flat record, or a list, or the BadRow that says why the value is none. A text is a record too."""
    if isinstance(value, str) and kind is dict:
        return {"text": value}
    if not isinstance(value, kind):
        form = '{"text": ..., "label": ...}' if kind is dict else "a list, like the first"
        return value if isinstance(value, BadRow) else BadRow(f"{shown(value)} is not a record. Write it as {form}.")
    if not is_shallow(value):
        return too_deep()
    return flattened(value) if isinstance(value, dict) else value
