"""A table whose columns are known, and its rows as examples."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from xltune.predictor.reading import joined, tidied
from xltune.processors.corpus import Cells, Example, Label, RowFacts, Stream
from xltune.processors.errors import Notices, UserError, listed, shown
from xltune.processors.formats.cells import Cell, Row, as_written, filled, is_blank, used_width
from xltune.processors.labels import label_key
from xltune.processors.numerals import decimal_mark, is_number, parse_number
from xltune.processors.rows import BadRow, checked_examples, checked_text, located
from xltune.processors.tables.columns import ROLE_NAMES, Columns
from xltune.processors.tables.layouts import ACCEPTED, REJECTED
from xltune.processors.tables.table import Table

_TOTALS = ("total", "totals", "total:", "grand total", "sum", "average", "summe", "gesamt")

ReadLabel = Callable[[Sequence[Cell]], Label]
Facts = Callable[[Sequence[Cell]], dict[str, Any]]  # a row's features, group and time, as `RowFacts` takes them


def as_text(cell: Cell) -> str:
    return ", ".join(cell) if isinstance(cell, tuple) else cell or ""


@dataclass(frozen=True)
class OpenFile:
    table: Table
    columns: Columns
    split: str
    notices: Notices
    asked_label: str = ""  # the one label that every row was asked about, so that a rejection is the other class

    def rows_with_text(self) -> Iterator[Sequence[Cell]]:
        return (cells for _, cells in self.rows() if not isinstance(cells, BadRow) and self.has_text(cells))

    def has_text(self, cells: Sequence[Cell]) -> bool:
        return not all(is_blank(cells[index]) for index in self.columns.text + self.columns.text_b)

    def check_has_text(self) -> None:
        if any(self.rows_with_text()):
            return
        source = self.table.source
        faults = (f"{located(source, place)}: {row}" for place, row in self.rows() if isinstance(row, BadRow))
        message = next(faults, f"{source}: {self.table.named(self.columns.text)} has no text. Is it the right column?")
        if self.split != "test":
            raise UserError(message)
        self.notices.warn(message)

    def _say_what_is_read(self, convert: Callable[[Sequence[Cell], int], Example]) -> None:
        """With the first example that has a text, and a label if the file has any."""
        table, chosen, instance = self.table, self.columns.chosen(), ""
        taken = ", ".join(f"the {ROLE_NAMES.get(role, role)} from {table.named(own)}" for role, own in chosen.items())
        taken = "one text a file" if table.sheet.layout == "folder" else taken
        for cells in self.rows_with_text():
            with contextlib.suppress(BadRow):
                if (one := convert(cells, 0)).label is not None or not self.columns.label:
                    texts = " and ".join(shown(text, 80) for text in (one.text_a, one.text_b) if text is not None)
                    label = shown(list(one.label) if isinstance(one.label, tuple) else one.label)
                    instance = f" For example, {texts}{'' if one.label is None else f' has the label {label}'}."
                    break
        self.notices.info(f"{table.source}{'' if table.names else ' has no header'}: reading {taken}.{instance}")

    def written_cells(self) -> Cells:
        """The same rows as `rows`, with each value as it is written."""
        table, quiet = self.table, replace(self, notices=Notices(silent=True))  # the examples say it all

        def rows() -> Iterator[Sequence[str]]:
            written = enumerate(islice(table.sheet.written(), table.start, None))
            for wanted, _ in quiet.rows(enumerate(cells for _, cells in table.rows())):
                values = next((values for number, (_, values) in written if number == wanted), ())
                if not isinstance(values, BadRow):
                    yield [*map(as_written, values[: table.width]), *[""] * (table.width - len(values))]

        return Cells(tuple(name or f"column_{i}" for i, name in enumerate(table.names or [""] * table.width)), rows)

    def examples(self, targets: Sequence[ReadLabel], facts: Facts, place: int, id_prefix: str, skip: bool) -> Stream:
        """`targets` read the first label, and each further one. `place` is the file's among those of the command."""
        table, columns = self.table, self.columns
        weight_mark = decimal_mark(table.contents[columns.weight[0]].values) if columns.weight else None
        names = [str(table.key(index)) for index in range(table.width)]

        def convert(cells: Sequence[Cell], number: int) -> Example:
            own_id = cells[columns.id[0]] if columns.id else None
            label, *further = (read(cells) for read in targets)
            weight = parse_number(cells[columns.weight[0]] or "", "weight", weight_mark) if columns.weight else 1.0
            if weight < 0:
                raise BadRow(f"the weight {shown(cells[columns.weight[0]])} is negative. Give 0 or more.")
            by_name = dict(zip(names, map(as_text, cells), strict=False))
            return Example(
                id=f"{id_prefix}{number}" if is_blank(own_id) else checked_text(str(own_id)).strip(),
                text_a=self._text(cells, columns.text),
                text_b=self._text(cells, columns.text_b) if columns.text_b else None,
                label=label,
                weight=weight,
                row=RowFacts(place=(place, number), cells=by_name, further=tuple(further), **facts(cells)),
            )

        self._say_what_is_read(convert)
        return lambda: checked_examples(
            self.rows(), convert, source=table.source, split=self.split, skip_bad_rows=skip, notices=self.notices
        )

    def _text(self, cells: Sequence[Cell], indexes: Sequence[int]) -> str:
        parts: list[str] = []
        for index in (index for index in indexes if cells[index] is not None):
            is_list = isinstance(cell := cells[index], tuple) and index >= self.table.width  # from a path with a `*`
            parts += [tidied(checked_text(part)) for part in (cell or () if is_list else [cell])]
        if not parts:
            keys = listed([*map(self.table.key, indexes)])
            if self.split != "test":
                raise BadRow(f"the record has no {keys}. Add it.")
            self.notices.warn(f"{self.table.source}: records without {keys} are read as empty texts.")
        return parts[0] if len(parts) == 1 else checked_text(joined(parts))

    def rows(self, among: Iterable[Row] | None = None) -> Iterator[Row]:
        """The rows that stand for examples, with the cells of the chosen paths, and a BadRow for each that cannot."""
        table, columns, notices = self.table, self.columns, self.notices
        chosen = {index for indexes in columns.chosen().values() for index in indexes}
        paths = [path if table.width + number in chosen else None for number, path in enumerate(table.paths)]
        spill = [i for i in range(table.width) if i not in chosen and table.is_nameless(i) and table.is_stray(i)]
        left_out = 0
        for place, cells in self._whole_rows(among or table.rows(), max({0, *chosen} & {*range(table.width)}) + 1):
            try:
                if isinstance(cells, BadRow):
                    raise cells
                own = [*cells[: table.width], *[None] * (table.width - len(cells))]
                if spill and filled([own[index] for index in spill]):
                    where, spill = located(table.source, place), []
                    notices.warn(f"{where}: a column without a name is not read. If it is part of a text, quote that.")
                own += [path.cell(own) if path else None for path in paths]
                if columns.label:
                    self._check_not_totals(own)
            except BadRow as fault:
                yield place, fault
                continue
            verdict = label_key(as_text(own[columns.verdict[0]])) if columns.verdict else ACCEPTED
            if verdict == REJECTED and label_key(as_text(own[columns.label[0]])) == label_key(self.asked_label) != "":
                verdict, own[columns.label[0]] = ACCEPTED, f"not {self.asked_label}"
            if verdict == ACCEPTED:
                yield place, own
            else:
                left_out += 1
        if left_out:
            notices.warn(f"{table.source}: left out {left_out:,} row(s) whose label was ignored or turned down.")

    def _whole_rows(self, rows: Iterable[Row], needed: int) -> Iterator[Row]:
        """The rows that are neither gaps nor a repeated header, with a BadRow for each one of the wrong width."""
        table, columns = self.table, self.columns
        least = max(needed, table.min_width) if columns.label else needed
        # Without ids, predictions are matched with their input by position, so an empty row keeps its place.
        keep_empty = self.split == "test" and not columns.id
        held: list[Row] = []  # empty rows count only if data follows
        for place, cells in rows:
            if isinstance(cells, BadRow):
                yield place, cells
                continue
            # A record, or a line that is just "", is an empty text and not a gap.
            is_explicit = (table.sheet.names is not None and not columns.label) or (keep_empty and len(cells) == 1)
            if not (width := used_width(cells)) and not is_explicit:
                if keep_empty and (cells or table.width == 1):
                    held.append((place, [""] * table.width))
                continue
            yield from held
            held.clear()
            if table.is_header(cells) and self.split != "test":
                self.notices.warn(f"{table.source}: the header is repeated among the rows, and ignored there.")
            else:
                yield place, _wrong_width(cells, table.width) if width > table.width or len(cells) < least else cells

    def _check_not_totals(self, cells: Sequence[Cell]) -> None:
        """A text or a class may be the word "total" too, but then the row's label is one that other rows have."""
        if (first := as_text(cells[0])[:20].strip().lower()) not in _TOTALS:
            return
        columns, contents = self.columns, self.table.contents
        has_only_numbers = first != "average" and all(is_blank(cell) or is_number(cell) for cell in cells[1:])
        is_new = any(contents[index].values[cells[index]] < 2 for index in columns.label)
        is_odd = has_only_numbers and is_new and contents[columns.text[0]].words >= 3
        if is_odd or (any(columns.label) and not self.has_text(cells)):
            raise BadRow(f"{shown(cells[0])} with no text beside it looks like a row of totals. Remove it.")


def _wrong_width(cells: Sequence[Cell], width: int) -> BadRow:
    remedy = "Put quotes around a text that holds the separator" if len(cells) > width else "Complete the row"
    remedy = "If it is a title or a note, remove it. Otherwise complete the row" if filled(cells) == 1 else remedy
    row = shown(" | ".join(str(cell)[:60] for cell in cells[:20]))
    return BadRow(f"{len(cells)} field(s) where the table has {width}: {row}. {remedy}.")
