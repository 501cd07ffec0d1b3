"""Turns a table's rows into examples, once its columns and its task are known."""

from collections.abc import Iterator, Sequence

from processors.corpus import Example, Stream, Task
from processors.errors import Notices, shown
from processors.formats.cells import Cell, Row, is_blank, used_width
from processors.labels import LabelReader
from processors.numerals import decimal_mark, parse_number
from processors.rows import BadRow, cell_text, checked_examples, checked_text
from processors.tables.columns import Columns
from processors.tables.header import Table

_TOTALS = ("total", "totals", "total:", "grand total", "sum", "average", "summe", "gesamt")


def data_rows(table: Table, columns: Columns, split: str, notices: Notices) -> Iterator[Row]:
    """The rows that stand for examples, with a BadRow for each one of the wrong width."""
    keyed = table.sheet.names is not None
    needed = max(columns.chosen().values()) + 1
    least = needed if columns.label is None else max(needed, table.min_width)
    # Without ids, predictions are matched with their input by position, so an empty row keeps its place.
    keep_empty = split == "test" and columns.id is None
    header = list(table.names) if table.names and not keyed and table.width > 1 and split != "test" else None
    held: list[Row] = []  # empty rows count only if data follows
    for place, cells in table.rows():
        if isinstance(cells, BadRow):
            yield place, cells
            continue
        width = used_width(cells)
        # A record, or a line that is just "", is an empty text and not a gap.
        explicit = (keyed and columns.label is None) or (keep_empty and len(cells) == 1)
        if not width and not explicit:
            if keep_empty and (cells or table.width == 1):
                held.append((place, [""] * table.width))
            continue
        yield from held
        held.clear()
        if cells == header:
            notices.warn(f"{table.source}: the header is repeated among the rows, and ignored there.")
        elif width > table.width or len(cells) < least:
            yield place, _wrong_width(cells, table.width)
        else:
            yield place, cells


def rows_with_text(table: Table, columns: Columns, split: str, notices: Notices) -> Iterator[Sequence[Cell]]:
    for _, cells in data_rows(table, columns, split, notices):
        if not isinstance(cells, BadRow) and (
            not is_blank(cells[columns.text]) or (columns.text_b is not None and not is_blank(cells[columns.text_b]))
        ):
            yield cells


def _wrong_width(cells: Sequence[Cell], width: int) -> BadRow:
    remedy = "Put quotes around a text that holds the separator" if len(cells) > width else "Complete the row"
    row = shown(" | ".join(str(cell)[:60] for cell in cells[:20]))
    return BadRow(
        f"{len(cells)} field(s) where the table has {width}: {row}. {remedy}, or check --separator and --quotechar."
    )


def example_stream(
    table: Table,
    columns: Columns,
    task: Task,
    split: str,
    notices: Notices,
    *,
    label_separator: str | None,
    label_remedy: str,
    skip_bad_rows: bool,
) -> Stream:
    def mark(index: int | None) -> str | None:
        return None if index is None else decimal_mark(table.column(index))

    read_label = LabelReader(
        task, table.source, notices, separator=label_separator, decimal_mark=mark(columns.label), remedy=label_remedy
    )
    weight_mark = mark(columns.weight)

    def text(cells: Sequence[Cell], index: int) -> str:
        if cells[index] is None:
            if split != "test":
                raise BadRow(f"the record has no {shown(table.key(index))}. Add it.")
            notices.warn(f"{table.source}: records without {shown(table.key(index))} are read as empty texts.")
        return cell_text(checked_text("" if cells[index] is None else cells[index]))

    def weight(cell: Cell) -> float:
        value = parse_number(cell or "", "weight", weight_mark)
        if value < 0:
            raise BadRow(f"the weight {shown(cell)} is negative. Give 0 or more.")
        return value

    def convert(cells: Sequence[Cell], number: int) -> Example:
        if columns.label and is_blank(cells[columns.text]) and str(cells[0]).strip().lower() in _TOTALS:
            raise BadRow(f"{shown(cells[0])} with no text looks like a row of totals. Remove it.")
        own_id = None if columns.id is None else cells[columns.id]
        return Example(
            id=str(number) if is_blank(own_id) else checked_text(str(own_id)).strip(),
            text_a=text(cells, columns.text),
            text_b=None if columns.text_b is None else text(cells, columns.text_b),
            label=None if columns.label is None else read_label(cells[columns.label]),
            weight=1.0 if columns.weight is None else weight(cells[columns.weight]),
        )

    return lambda: checked_examples(
        data_rows(table, columns, split, notices),
        convert,
        source=table.source,
        split=split,
        skip_bad_rows=skip_bad_rows,
        notices=notices,
    )
