"""JSON Lines, JSON arrays and the column-wise JSON that pandas writes."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from xltune.processors import limits
from xltune.processors.errors import UserError, shown
from xltune.processors.formats.cells import (
    SAMPLE_ROWS,
    Cell,
    Numeral,
    Row,
    Sheet,
    ToCell,
    as_cell,
    as_written,
    flattened,
    too_deep,
)
from xltune.processors.formats.column_names import TEXT, Hints, name_key
from xltune.processors.formats.text import TextFile, tidied
from xltune.processors.rows import BadRow, Place, located

Values = Iterator[tuple[Place, Any]]

_DECODER = json.JSONDecoder(strict=False)
_VERBATIM_DECODER = json.JSONDecoder(strict=False, parse_int=Numeral, parse_float=Numeral)
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_WRAPPED = ("data", "rows", "records", "examples", "results")  # where a wrapper usually has its records
_NOT_DATA = ("//", "```")
_PREAMBLE = re.compile(r"\A[\s\ufeff]*((//|```).*\n\s*)*")  # comments, or the fence around a chat model's answer


def looks_like_json(file: TextFile) -> bool:
    with file.open() as text:
        return bool(re.match(r'\ufeff?\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text.read(4096)))


def read_json(file: TextFile, hints: Hints) -> Sheet:
    values = _value_reader(file, _DECODER, hints)
    sample = list(islice(values(), SAMPLE_ROWS))
    if sample and all(isinstance(value, BadRow) for _, value in sample):
        raise UserError(f"{located(file.path, sample[0][0])}: {sample[0][1]}")

    def verbatim() -> Values:
        return _value_reader(file, _VERBATIM_DECODER, hints)()

    if any(isinstance(value, list) for _, value in sample[:1]):
        return Sheet(
            file.path, lambda: _list_rows(values(), as_cell), written=lambda: _list_rows(verbatim(), as_written)
        )
    return records_sheet(file.path, values, [value for _, value in sample], verbatim)


def records_sheet(
    source: str, values: Callable[[], Values], sample: list[Any], verbatim: Callable[[], Values] | None = None
) -> Sheet:
    """A sheet whose columns are the keys of the sample's records."""
    names: dict[str, str] = {}
    for record in map(_record, sample):
        if not isinstance(record, BadRow):
            exact = len({name_key(key) for key in record}) < len(record)
            for key in record:
                names.setdefault(key if exact else name_key(key), key)
    columns = tuple(dict.fromkeys(names.values()))

    def rows(found: Values, cell: ToCell) -> Iterator[Row]:
        for place, value in found:
            record = _record(value, cell)
            if isinstance(record, BadRow):
                yield place, record
                continue
            cells = [record.get(name) for name in columns]
            if None in cells:
                loose = {name_key(key): item for key, item in record.items()}
                cells = [record.get(name, loose.get(name_key(name))) for name in columns]
            yield place, cells

    return Sheet(
        source,
        lambda: rows(values(), as_cell),
        columns or ("text",),
        written=lambda: rows((verbatim or values)(), as_written),
    )


def _record(value: Any, cell: ToCell = as_cell) -> dict[str, Cell] | BadRow:
    if isinstance(value, BadRow):
        return value
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        return BadRow(f'{shown(value)} is not a record. Write it as {{"text": ..., "label": ...}}.')
    try:
        return flattened(value, cell)
    except BadRow as fault:
        return fault


def _list_rows(values: Values, cell: ToCell) -> Iterator[Row]:
    return ((place, _list_row(value, cell)) for place, value in values)


def _list_row(value: Any, cell: ToCell) -> list[Cell] | BadRow:
    if isinstance(value, list):
        record = _record({"row": value})
        return record if isinstance(record, BadRow) else [cell(item) for item in value]
    return value if isinstance(value, BadRow) else BadRow(f"{shown(value)} is not a list like the first. Make it one.")


def _value_reader(file: TextFile, decoder: json.JSONDecoder, hints: Hints) -> Callable[[], Values]:
    with file.open() as text:
        head = _PREAMBLE.sub("", text.read(1 << 16))
    is_array = head.startswith("[") and not re.match(r"\[[^\n]*\][ \t\r]*\n\s*\[", head)
    if is_array:
        return lambda: _streamed_values(file, decoder, in_array=True)

    spread = bool(re.match(r"\{[ \t\r]*\n|\{[^\n]*[\[{][ \t\r]*\n|\{[^\n]*[^}\s]\s*,[ \t\r]*\n", head))

    def values() -> Values:
        return _streamed_values(file, decoder, in_array=False) if spread else _line_values(file, decoder)

    start = list(islice(values(), 2))
    document = start[0][1] if len(start) == 1 else None
    records = _unwrapped(document) if isinstance(document, dict) and not _has_own_text(document, hints) else None
    if records is None:
        return values
    return lambda: ((f"record {number}", record) for number, record in enumerate(records, 1))


def _has_own_text(document: dict[str, Any], hints: Hints) -> bool:
    """Whether a file's only object is a record, and not a wrapper around a list of records."""
    keys = {name_key(key) for key in _keys_of_strings(document)}
    if keys & (hints.texts | TEXT[0]):
        return True
    # A wrapper may have a description or a message too, and a file with labels needs more than one record.
    is_wrapper = hints.labelled or any(isinstance(document.get(key), list) for key in _WRAPPED)
    return not is_wrapper and bool(keys & TEXT[1] - {"description"})


def _keys_of_strings(document: dict[str, Any], depth: int = 1) -> Iterator[str]:
    for key, value in document.items():
        if type(value) is str:  # and no `Numeral`
            yield key
        elif isinstance(value, dict) and depth < limits.JSON_DEPTH:
            yield from (f"{key}.{inner}" for inner in _keys_of_strings(value, depth + 1))


def _unwrapped(document: dict[str, Any]) -> list[Any] | None:
    """The records of a file that is one object; None if that object is itself a record."""
    parts = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = [str(name) for name in document["columns"]]
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in document["data"]]
    if parts and all(isinstance(part, dict) for part in parts):
        if not all(key.isdigit() for key in parts[0]):
            return [{"id": key, **part} for key, part in document.items()]
        return [{name: column.get(key) for name, column in document.items()} for key in parts[0]]
    lists = [part for part in parts if isinstance(part, list) and part]
    tables = [part for part in lists if isinstance(part[0], dict)]
    if tables:
        is_chat = "role" in tables[0][0]  # its turns are one record
        return tables[0] if len(tables) == 1 and not is_chat else None
    if lists and len(lists) == len(parts) and len(set(map(len, lists))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    return None


def _line_values(file: TextFile, decoder: json.JSONDecoder) -> Values:
    for number, written in file.written_lines():
        line = tidied(written).strip().removesuffix(",")
        if line and not line.startswith(_NOT_DATA):
            try:
                value = decoder.decode(line)
                if decoder is _VERBATIM_DECODER and ("\0" in written or "\r" in written.rstrip()):
                    with contextlib.suppress(ValueError):  # the stray character is outside any string
                        value = decoder.decode(written.strip().removesuffix(","))
                yield number, value
            except RecursionError:
                yield number, too_deep()
            except ValueError as error:
                yield number, BadRow(f"not valid JSON ({getattr(error, 'msg', error)}): {shown(line)}. Correct it.")


def _streamed_values(file: TextFile, decoder: json.JSONDecoder, *, in_array: bool) -> Values:
    """The items of an array, or values that follow one another, without holding the whole file."""
    with file.open() as text:
        buffer = text.read(1 << 16)
        start = len(buffer) - len(_PREAMBLE.sub("", buffer)) + in_array
        line, counted, ended = 1, 0, False
        while True:
            gap = _BETWEEN_VALUES.match(buffer, start)
            start = gap.end() if gap else start
            line += buffer.count("\n", counted, start)
            counted = start
            if in_array and buffer.startswith("]", start):
                if (buffer[start + 1 :] + text.read(1 << 16)).strip() not in ("", "```"):
                    raise UserError(f"{file.path}, line {line}: more follows the array's end. Save one array a file.")
                return
            if ended and not in_array and buffer[start : start + 8].strip() in ("", "```"):
                return
            try:
                value, start = decoder.raw_decode(buffer, start)
            except RecursionError:
                raise UserError(f"{file.path}, line {line}: {too_deep()}") from None
            except ValueError as error:
                if ended or len(buffer) - start > limits.ROW_CHARS:
                    line += buffer.count("\n", start, getattr(error, "pos", start))
                    limit = "" if ended else f", or a value over the limit of {limits.ROW_CHARS:,} characters"
                    raise UserError(
                        f"{file.path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}){limit}. "
                        "Correct it, or save the data as JSON Lines."
                    ) from None
                more = text.read(max(1 << 16, len(buffer) - start))
                buffer, start, counted, ended = buffer[start:] + more, 0, 0, not more
            else:
                yield line, value
