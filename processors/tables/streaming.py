"""Turns a table's rows into examples, once its columns and its task are known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from xltune.predictor.reading import joined, tidied
from xltune.processors.corpus import Cells, Example, Label, RowFacts, Stream
from xltune.processors.errors import Notices, listed, shown
from xltune.processors.formats.cells import Cell, Row, as_written, filled, is_blank, used_width
from xltune.processors.labels import LabelReader, label_key
from xltune.processors.numerals import decimal_mark, is_number, parse_number
from xltune.processors.rows import BadRow, checked_examples, checked_text, located
from xltune.processors.tables.column_contents import is_nameless, is_stray, mean_words
from xltune.processors.tables.columns import Columns
from xltune.processors.tables.header import Table
from xltune.processors.tables.label_cells import LabelCells
from xltune.processors.tables.layouts import ACCEPTED
from xltune.processors.tables.typed_columns import TypedColumns, as_text

_TOTALS = ("total", "totals", "total:", "grand total", "sum", "average", "summe", "gesamt")


def data_rows(table: Table, columns: Columns, split: str, notices: Notices) -> Iterator[Row]:
    """The rows that stand for examples, with the cells of the chosen paths, and a BadRow for each that cannot."""
    chosen = {index for indexes in columns.chosen().values() for index in indexes}
    paths = [path if table.width + number in chosen else None for number, path in enumerate(table.paths)]
    spill = [i for i in range(table.width) if i not in chosen and is_nameless(table, i) and is_stray(table, i)]
    rejected = spilt = 0
    for place, cells in _whole_rows(table, columns, split, notices):
        if isinstance(cells, BadRow):
            yield place, cells
            continue
        if columns.verdict and label_key(str(cells[columns.verdict[0]] or "")) != ACCEPTED:
            rejected += 1
            continue
        if spill and not spilt and (spilt := filled([cells[i] for i in spill if i < len(cells)])):
            notices.warn(
                f"{located(table.source, place)}: a column without a name holds something, which is not read. If it is "
                "the rest of a text, put quotes around that text."
            )
        try:
            if any(paths):
                own = [*cells[: table.width], *[None] * (table.width - len(cells))]
                cells = [*own, *(path.cell(own) if path else None for path in paths)]
            if columns.label:
                _check_not_totals(table, columns, cells)
        except BadRow as fault:
            yield place, fault
        else:
            yield place, cells
    if rejected:
        key = shown(table.key(columns.verdict[0]))
        notices.warn(
            f"{table.source}: left out {rejected:,} row(s) whose {key} is not {shown(ACCEPTED)}, as their label does "
            f"not hold. To learn that column instead, set --label_column={key}."
        )


def _whole_rows(table: Table, columns: Columns, split: str, notices: Notices) -> Iterator[Row]:
    """The rows that are neither gaps nor a repeated header, with a BadRow for each one of the wrong width."""
    keyed = table.sheet.names is not None
    needed = max((i for indexes in columns.chosen().values() for i in indexes if i < table.width), default=0) + 1
    least = max(needed, table.min_width) if columns.label else needed
    # Without ids, predictions are matched with their input by position, so an empty row keeps its place.
    keep_empty = split == "test" and not columns.id
    header = list(table.names) if table.names and not keyed and table.width > 1 and split != "test" else None
    held: list[Row] = []  # empty rows count only if data follows
    for place, cells in table.rows():
        if isinstance(cells, BadRow):
            yield place, cells
            continue
        width = used_width(cells)
        # A record, or a line that is just "", is an empty text and not a gap.
        explicit = (keyed and not columns.label) or (keep_empty and len(cells) == 1)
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


def _check_not_totals(table: Table, columns: Columns, cells: Sequence[Cell]) -> None:
    """A text or a class may be the word "total" too, but then the row's label is one that other rows have."""
    if not isinstance(cells[0], str) or cells[0][:20].strip().lower() not in _TOTALS:
        return
    if any(columns.label) and _all_blank(cells, columns.text):
        raise BadRow(f"{shown(cells[0])} with no text looks like a row of totals. Remove it.")
    has_only_numbers = all(is_blank(cell) or is_number(cell) for cell in cells[1:])
    if has_only_numbers and cells[0].strip().lower() != "average":
        is_new = any(table.column(index).count(cells[index]) < 2 for index in columns.label)
        if is_new and mean_words(table, columns.text[0]) >= 3:
            raise BadRow(f"{shown(cells[0])} with only numbers beside it looks like a row of totals. Remove it.")


def rows_with_text(table: Table, columns: Columns, split: str, notices: Notices) -> Iterator[Sequence[Cell]]:
    for _, cells in data_rows(table, columns, split, notices):
        if not isinstance(cells, BadRow) and not _all_blank(cells, columns.text + columns.text_b):
            yield cells


def _all_blank(cells: Sequence[Cell], indexes: Sequence[int]) -> bool:
    return all(is_blank(cells[index]) for index in indexes)


def written_cells(table: Table, columns: Columns, split: str) -> Cells:
    """The same rows as `data_rows`, from a second pass that leaves each value as it is written."""
    sheet = table.sheet
    numbered = replace(sheet, rows=lambda: enumerate(cells for _, cells in sheet.rows()))
    quiet = Notices(silent=True)  # the stream says the same, with the right places

    def rows() -> Iterator[Sequence[str]]:
        written = enumerate((sheet.written or sheet.rows)())
        for wanted, _ in data_rows(replace(table, sheet=numbered), columns, split, quiet):
            cells = next((cells for number, (_, cells) in written if number == wanted), ())
            if not isinstance(cells, BadRow):
                texts = [as_written(cell) for cell in cells[: table.width]]
                yield texts + [""] * (table.width - len(texts))

    return Cells(tuple(name or f"column_{i}" for i, name in enumerate(table.names or [""] * table.width)), rows)


def _parts(table: Table, cells: Sequence[Cell], indexes: Sequence[int]) -> Iterator[Cell]:
    """The pieces of a text. A path with a `*` gives a list of them."""
    for index in indexes:
        if isinstance(cell := cells[index], tuple) and index >= table.width:
            yield from cell
        elif cell is not None:
            yield cell


def _wrong_width(cells: Sequence[Cell], width: int) -> BadRow:
    remedy = "Put quotes around a text that holds the separator" if len(cells) > width else "Complete the row"
    if filled(cells) == 1:
        remedy = "If it is a title or a note, remove it. Otherwise complete the row"
    row = shown(" | ".join(str(cell)[:60] for cell in cells[:20]))
    return BadRow(
        f"{len(cells)} field(s) where the table has {width}: {row}. {remedy}, or check --separator and --quotechar."
    )


def label_reader(
    table: Table, indexes: Sequence[int], labels: LabelCells, reader: LabelReader, *, may_be_blank: bool
) -> Callable[[Sequence[Cell]], Label]:
    """From a row's cells to its label. Where a row may have several labels, an empty cell says that it has none."""
    reader.decimal_mark = decimal_mark(table.column(indexes[0])) if indexes else None
    blanks = (None,) if reader.task.rules.several_labels else (None, "", ())

    def label(cells: Sequence[Cell]) -> Label:
        try:
            cell = labels.read(cells) if indexes else None
            is_blank_label = (cell.strip() if isinstance(cell, str) else cell) in blanks
            return None if not indexes or (may_be_blank and is_blank_label) else reader(cell)
        except BadRow as fault:
            if table.sheet.names is None and filled(cells) == 1:
                raise BadRow(f"{fault} If the row is a title or a note, remove it.") from None
            raise

    return label


def example_stream(
    table: Table,
    columns: Columns,
    split: str,
    notices: Notices,
    *,
    targets: Sequence[Callable[[Sequence[Cell]], Label]],
    typed: TypedColumns,
    file_number: int,
    id_prefix: str,
    skip_bad_rows: bool,
) -> Stream:
    """`targets` has a `label_reader` for the first target, and for each further one."""
    weight_mark = decimal_mark(table.column(columns.weight[0])) if columns.weight else None
    names = [str(table.key(index)) for index in range(table.width)]

    def text(cells: Sequence[Cell], indexes: Sequence[int]) -> str:
        parts = [tidied(checked_text(part)) for part in _parts(table, cells, indexes)]
        if not parts:
            keys = listed([*map(table.key, indexes)])
            if split != "test":
                raise BadRow(f"the record has no {keys}. Add it.")
            notices.warn(f"{table.source}: records without {keys} are read as empty texts.")
        return parts[0] if len(parts) == 1 else checked_text(joined(parts))

    def weight(cell: Cell) -> float:
        value = parse_number(cell or "", "weight", weight_mark)
        if value < 0:
            raise BadRow(f"the weight {shown(cell)} is negative. Give 0 or more.")
        return value

    def convert(cells: Sequence[Cell], number: int) -> Example:
        own_id = cells[columns.id[0]] if columns.id else None
        label, *further = (read(cells) for read in targets)
        return Example(
            id=f"{id_prefix}{number}" if is_blank(own_id) else checked_text(str(own_id)).strip(),
            text_a=text(cells, columns.text),
            text_b=text(cells, columns.text_b) if columns.text_b else None,
            label=label,
            weight=weight(cells[columns.weight[0]]) if columns.weight else 1.0,
            row=RowFacts(
                place=(file_number, number),
                cells=dict(zip(names, map(as_text, cells), strict=False)),
                further=tuple(further),
                **typed.of(cells),
            ),
        )

    return lambda: checked_examples(
        data_rows(table, columns, split, notices),
        convert,
        source=table.source,
        split=split,
        skip_bad_rows=skip_bad_rows,
        notices=notices,
    )
