"""`--predict_file=-`: rows from a pipe, handed on as they arrive. No TensorFlow.

A pipe can be read only once, so its first line decides what it holds: JSON Lines, a table, or one text a line. Each
chunk of rows then goes through the reader of files, so that columns mean what they mean there.
"""

import csv
import io
import itertools
import json
import logging
import queue
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xltune import console
from xltune.processors import Example, TableOptions, Task, UserError, limits, open_tables
from xltune.processors.corpus import Cells
from xltune.processors.errors import listed, shown
from xltune.processors.formats import column_names as names
from xltune.processors.formats.delimited import hidden, unhidden
from xltune.processors.formats.text import tidied
from xltune.processors.tables.columns import recorded

log = logging.getLogger("xltune")
SOURCE = "standard input"
Record = dict[str, Any]
_MOST_ROWS = 1024  # of a chunk
_TITLE_LINES = 20
_SEPARATORS = ",\t;|"
# Two or more short names. In a sentence, a space follows each comma.
_LIKE_A_HEADER = re.compile(r"{0}([,\t;|]{0})+".format(r'"?[\w.#-]+( [\w.#-]+){0,2}"?'))
_LIKE_A_JSON_ARRAY = re.compile(r"\s*\[\s*(\{|$)")


@dataclass(frozen=True)
class Chunk:
    examples: list[Example]
    cells: Cells


def chunks_of_input(options: TableOptions, task: Task, columns: Mapping[str, Any]) -> Iterator[Chunk]:
    """`columns` are those that the model was trained on."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.FIELD_CHARS))
    lines = _lines(options.encoding or "utf-8-sig")
    if (first := next(lines, None)) is None:
        return
    lines, roles = itertools.chain([first], lines), ("text", "text_b") if task.pairs else ("text",)
    if options.header is None and _LIKE_A_JSON_ARRAY.match(first):
        raise UserError(f"The {SOURCE} looks like a JSON array. Send one JSON object a line, or give the file's path.")
    if is_json := options.header is None and bool(re.match(r'\s*\{\s*"', first)):
        records, form = _json_records(lines), "JSON Lines"
    elif separator := _separator_of_header(first, options, columns, pairs=task.pairs):
        records, form = _table_records(lines, separator, options.quotechar), "a table"
    else:
        lines = _without_late_header(lines, columns) if options.header is None else lines
        records, form, columns = _line_records(lines, roles), f"one {'pair' if task.pairs else 'text'} a line", {}
    log.info("Reading %s as %s.", SOURCE, form)
    named = {name: getattr(options, name) for name in ("text_column", "text_b_column", "id_column")}
    options, done, left_out = replace(TableOptions(encoding="ascii", is_part=True), **named), 0, set[str]()
    header: tuple[str, ...] = ()
    for rows in _as_they_arrive(records):
        if not header:
            header = tuple(rows[0])
            columns = _columns_of(rows[0], options, task, columns)
        if new := {name for row in rows for name in row} - {*header, *left_out}:
            log.warning("The first row of %s has no %s, so that is not read or copied.", SOURCE, listed(sorted(new)))
            left_out |= new
        rows = [{name: row.get(name) for name in header} for row in rows]
        cells = [[*map(_as_written, row.values())] for row in rows]
        if not is_json:  # as the same rows in a file would be
            rows = [{name: tidied(str(value)) for name, value in row.items()} for row in rows]
        yield Chunk(_read(rows, done, options, task, columns)[0], Cells(header, cells.__iter__))
        done += len(rows)


def _columns_of(first: Record, options: TableOptions, task: Task, trained: Mapping[str, Any]) -> Mapping[str, Any]:
    """The first row alone decides, since the size of a chunk depends on timing."""
    names_now = {*map(names.name_key, first)}
    if any(names.name_key(str(name).partition(".")[0]) in names_now for name in recorded(trained, "text")):
        return trained
    _read([first], 0, options, task, trained)  # which refuses a column that may not stand in for the model's own
    of_features = {name: value for name, value in trained.items() if name.startswith("feature")}
    columns = {**_read([first], 0, options, task, {})[1], **of_features}
    if len(first) > 1 + task.pairs:
        log.info("The text is in %s. To choose, give --text_column.", listed(recorded(columns, "text")))
    return columns


def _lines(encoding: str) -> Iterator[str]:
    # A reader of its own, since Python cannot exit while a thread waits on that of sys.stdin.
    with open(sys.stdin.fileno(), encoding=encoding, newline="\n", closefd=False) as stream:
        try:
            for number, line in enumerate(iter(lambda: stream.readline(limits.FIELD_CHARS + 1), ""), 1):
                if len(line) > limits.FIELD_CHARS:
                    raise UserError(
                        f"Line {number} of {SOURCE} has over {limits.FIELD_CHARS:,} characters. Shorten it."
                    )
                if number == 1 and 3 * line.count("\0") > len(line):  # as in UTF-16
                    raise UserError(f"Line {number} of {SOURCE} is not text. Give --encoding, or give the file's path.")
                # A carriage return ends lines only in input that has no line feed. Otherwise it is part of a text.
                yield from io.StringIO(line, newline="") if number == 1 and "\n" not in line else [line]
        except UnicodeError:
            raise UserError(f"The {SOURCE} is not {encoding.removesuffix('-sig')} text. Give --encoding.") from None


def _separator_of_header(line: str, options: TableOptions, columns: Mapping[str, Any], *, pairs: bool) -> str | None:
    """None unless the line names the column of the text."""
    own = options.text_column.split(",") if options.text_column else map(str, recorded(columns, "text"))
    wanted = [name for name in own if not name.isdecimal()]
    known = _names_of_texts(wanted)
    headers = {mark: next(csv.reader([tidied(line)], delimiter=mark), []) for mark in options.separator or _SEPARATORS}
    fitting = [mark for mark, cells in headers.items() if options.header or known & set(map(names.name_key, cells))]
    if fitting and options.header is not False:
        return max(fitting, key=lambda mark: len(headers[mark]))
    is_pair = pairs and line.count("\t") == 1 and " " in line
    may_be_table = options.separator or (_LIKE_A_HEADER.fullmatch(line.strip()) and not is_pair)
    if options.text_column or (options.header is None and may_be_table):
        raise UserError(
            f"The first line of {SOURCE}, {shown(line.strip())}, does not name {listed(wanted or ['text'])}. A table "
            "needs a header with the column that --text_column names. For one text a line, give --noheader alone."
        )
    return None


def _without_late_header(lines: Iterator[str], columns: Mapping[str, Any]) -> Iterator[str]:
    """Refuses a table whose header is below a title, which would be read as one text a line."""
    known = _names_of_texts(map(str, recorded(columns, "text")))
    for number, line in enumerate(lines, 1):
        is_early_header = number <= _TITLE_LINES and _LIKE_A_HEADER.fullmatch(line.strip())
        if is_early_header and known & set(map(names.name_key, re.split(f"[{_SEPARATORS}]", line))):
            raise UserError(
                f"Line {number} of {SOURCE}, {shown(line.strip())}, looks like a table's header. In a pipe, that must "
                "be the first line. Remove the lines above it, or give the file's path."
            )
        yield line


def _names_of_texts(wanted: Iterable[str]) -> set[str]:
    return {*map(names.name_key, wanted), *names.TEXT[0], *(first for first, _ in names.PAIRS)}


def _json_records(lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else None
        except (ValueError, RecursionError):
            record = line
        if isinstance(record, dict):
            yield record
        elif line.strip():
            raise UserError(f"Line {number} of {SOURCE} is not a JSON object, as the first line is. Correct it.")


def _table_records(lines: Iterable[str], separator: str, quote: str | None) -> Iterator[Record]:
    quoting: dict[str, Any] = {"quoting": csv.QUOTE_NONE} if quote == "" else {"quotechar": quote or '"'}
    reader = csv.reader(map(hidden, lines), delimiter=separator, strict=True, **quoting)
    try:
        header = [tidied(unhidden(name)) or f"column_{place}" for place, name in enumerate(next(reader))]
        if len(set(header)) < len(header):
            raise csv.Error("two columns have one name")
        has_id = any(names.name_key(name) in names.ID for name in header)
        for row in reader:
            cells = [*map(unhidden, row)] or [""]
            # Without ids, predictions are matched with their input by position, so an empty row keeps its place.
            if not "".join(cells).strip() and (has_id or len(cells) != len(header)):
                continue
            if len(cells) != len(header):
                raise csv.Error(f"{len(cells)} field(s) where the header has {len(header)}")
            yield dict(zip(header, cells, strict=True))
    except csv.Error as error:
        raise UserError(
            f"Line {reader.line_num} of {SOURCE}: {error}. Correct it, or check --separator and --quotechar."
        ) from None


def _line_records(lines: Iterable[str], roles: tuple[str, ...]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        texts = line.rstrip("\r\n").split("\t", -1 if len(roles) > 1 else 0)
        if len(texts) != len(roles):
            raise UserError(f"Line {number} of {SOURCE}: this model takes pairs, with one tab between the two texts.")
        yield dict(zip(roles, texts, strict=True))


def _as_they_arrive(records: Iterator[Record]) -> Iterator[list[Record]]:
    """Never waits for a chunk to fill, so that a program can send one text and read its answer."""
    waiting: queue.Queue[Record | Exception | None] = queue.Queue(_MOST_ROWS)

    def read() -> None:
        try:
            for record in records:
                waiting.put(record)
            waiting.put(None)
        except Exception as error:  # raised in its turn, after the rows before it are answered
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
        if rows := [item for item in items if isinstance(item, dict)]:
            yield rows
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return


def _read(
    rows: list[Record], done: int, options: TableOptions, task: Task, columns: Mapping[str, Any]
) -> tuple[list[Example], Mapping[str, Any]]:
    """The examples, and the columns that they are from."""
    with tempfile.TemporaryDirectory() as scratch, console.quiet():
        path = Path(scratch, "rows.jsonl")
        has_id = any(names.name_key(name) in names.ID for name in rows[0])
        numbered = (row if has_id else row | {"id": number} for number, row in enumerate(rows, done))
        path.write_text("".join(json.dumps(row) + "\n" for row in numbered), encoding="ascii")
        try:
            corpus = open_tables({"test": str(path)}, options, known=task, remembered=columns)
            return list(corpus.split("test")()), corpus.columns
        except UserError as error:
            raise UserError(str(error).replace(str(path), f"{SOURCE}, from row {done + 1} on")) from None


def _as_written(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
