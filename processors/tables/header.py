"""Finds where a sheet's data starts: below a header, perhaps under a title, or at the very first row."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, takewhile

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, listed, shown
from xltune.processors.formats.cells import Cell, Row, Sheet, filled, first_rows, is_blank, used_width
from xltune.processors.formats.column_names import LABEL, TEXT, Hints, name_key
from xltune.processors.labels import label_key
from xltune.processors.numerals import NO_NUMBER, is_number
from xltune.processors.rows import BadRow, located
from xltune.processors.tables.paths import JsonPath

_TITLE_ROWS = 20
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")

Rows = Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    names: tuple[str, ...] | None
    start: int  # how many of the sheet's rows lie above the data
    width: int
    min_width: int  # a row with fewer fields has lost one
    sample: Rows  # the first data rows
    paths: tuple[JsonPath, ...] = ()  # further columns, numbered from `width` on, which `rows` does not have

    @property
    def source(self) -> str:
        return self.sheet.source

    def rows(self) -> Iterator[Row]:
        return islice(self.sheet.rows(), self.start, None)

    def column(self, index: int) -> list[Cell]:
        """The sample's cells in a column, without the blank ones."""
        if index < self.width:
            return _column(self.sample, index)
        return [
            cell for row in self.sample for cell in self.paths[index - self.width].values(row) if not is_blank(cell)
        ]

    def called(self, name: str) -> list[int]:
        """The columns with this name, or else with this name in another spelling."""
        names = [*(self.names or ()), *(path.name for path in self.paths)]
        exact = [index for index, own in enumerate(names) if own == name]
        return exact or [index for index, own in enumerate(names) if own and name_key(own) == name_key(name)]

    def with_paths(self, names: Iterable[str]) -> "Table":
        """The table with a further column for each of the names that is a path into one of its own."""
        paths = (JsonPath.parse(name, self.names or ()) for name in dict.fromkeys(names))
        return replace(
            self, paths=tuple(path for path in paths if path and any(map(any, map(path.values, self.sample))))
        )

    def key(self, index: int) -> str | int:
        """A column's name, or its number where it has none."""
        if index >= self.width:
            return self.paths[index - self.width].name
        return self.names[index] if self.names and self.names[index] else index

    def named(self, indexes: Sequence[int]) -> str:
        """Columns as a message names them."""
        return f"column{'s' if len(indexes) > 1 else ''} {listed([*map(self.key, indexes)])}"


def word_count(text: str) -> int:
    """Words, with two characters to a word in scripts that have no spaces."""
    return len(text.split()) + (0 if text.isascii() else len(_UNSPACED_SCRIPT.findall(text)) // 2)


def find_table(sheet: Sheet, header: bool | None, hints: Hints, notices: Notices, *, is_first_file: bool) -> Table:
    """`is_first_file` is false for the later files of one command, which `header` may not have been meant for."""
    sample = first_rows(sheet.rows())
    rows = [cells for _, cells in sample]
    if max(map(len, [sheet.names or (), *rows])) > limits.COLUMNS:
        raise UserError(f"{sheet.source} has more columns than the limit of {limits.COLUMNS:,}. Remove unused ones.")
    if not rows:
        _refuse_if_empty(sheet)
    if sheet.names is not None:
        return Table(sheet, sheet.names, 0, len(sheet.names), len(sheet.names), rows)

    if rows and header is not None and not is_first_file:
        header = _header_flag_for_later_file(sheet, rows, header, hints, notices)
    at = _header_row(sheet, rows, header, hints, notices) if rows else None
    if at is None:
        titles = 0 if sheet.layout == "lines" else _count_title_rows(sample)
        if titles:
            first = shown(_first_cell(rows[0]))
            notices.warn(f"{sheet.source}: ignoring {titles} row(s) of title above the data, starting with {first}.")
        start, rows = sample[titles][0] if titles else 0, rows[titles:]
        width = _most_common([len(row) for row in rows])
        # Rows may end in an empty field, which others then lack.
        return Table(sheet, None, start, width, min(width, _most_common([used_width(row) for row in rows])), rows)

    names = [str(cell or "").strip() for cell in rows[at]]
    body = rows[at + 1 :]
    if not body and next(islice(sheet.rows(), sample[at][0] + 1, None), None) is None:
        raise UserError(f"{sheet.source} has a header ({listed(names)}) but no rows. If that is data, set --noheader.")
    if body and all(used_width(row) == len(names) + 1 and is_number(row[0]) for row in body):
        names.insert(0, "")  # R writes no name above its row numbers
    if at:
        say = notices.info if hints.count_names(names) else notices.warn  # an unfamiliar header is less sure
        say(f"{sheet.source}: ignoring {at} row(s) above the header ({listed(names, 3)}).")
    min_width = min(used_width(names), _most_common([len(row) for row in body]))
    return Table(sheet, tuple(names), sample[at][0] + 1, len(names), min_width, body)


def _count_title_rows(sample: Sequence[tuple[int, Sequence[Cell]]]) -> int:
    """Without a header, only comments are a title, and short rows that an empty row sets off from the data."""
    rows = [cells for _, cells in sample]
    usual = _most_common([filled(row) for row in rows[len(rows) // 2 :]])
    follows_gap = [False, *(below > above + 1 for (above, _), (below, _) in pairwise(sample))]
    count = 0
    for at, row in enumerate(rows[: min(_TITLE_ROWS, len(rows) - 2)]):
        is_comment = _is_comment(row) and usual > 1
        if not (is_comment or filled(row) == 1 < usual) or _looks_like_data(row, rows[at + 1 :]):
            break
        if (is_comment and count == at) or (follows_gap[at + 1] and not all(follows_gap[1:])):
            count = at + 1
    return count


def _looks_like_data(row: Sequence[Cell], others: Rows) -> bool:
    """Whether a row has a text, and a class that others have too or a score. "Version,1" has no text."""
    beside_numbers = [_column(others, index)[-50:] for index, cell in enumerate(row) if is_number(cell)]
    has_score = any(all(map(is_number, cells)) and len(set(cells)) > len(cells) / 2 for cells in beside_numbers)
    has_text = _has_sentence(row) or sum(map(_has_sentence, others)) < len(others) / 2
    return filled(row) > 1 and has_text and (has_score or _shares_a_value(row, others))


def _has_sentence(row: Sequence[Cell]) -> bool:
    return not all(_is_name_like(cell) or is_number(cell) for cell in row)


def _is_comment(row: Sequence[Cell]) -> bool:
    return _first_cell(row).startswith("# ")


def _first_cell(row: Sequence[Cell]) -> str:
    return next((str(cell) for cell in row if not is_blank(cell)), "")


def _refuse_if_empty(sheet: Sheet) -> None:
    for place, cells in sheet.rows():
        if isinstance(cells, BadRow):
            raise UserError(f"{located(sheet.source, place)}: {cells}")
        if cells:
            return
    raise UserError(f"{sheet.source} is empty. Check that it is the right file, and was saved in full.")


def _most_common(counts: Sequence[int]) -> int:
    return Counter(counts).most_common(1)[0][0] if counts else 1


def _column(rows: Rows, index: int) -> list[Cell]:
    return [row[index] for row in rows if index < len(row) and not is_blank(row[index])]


def _header_flag_for_later_file(sheet: Sheet, rows: Rows, header: bool, hints: Hints, notices: Notices) -> bool | None:
    if sheet.layout == "lines":
        return None
    first, named = [cell for cell in rows[0] if not is_blank(cell)], _named_row(rows, hints)
    if not header and named == 0 and hints.count_names(first) == len(first):
        notices.info(f"{sheet.source} starts with column names ({listed(first)}), so --noheader is not applied to it.")
        return True
    found = named is not None or _heads_an_index(rows) or _looks_like_header(rows[0], rows[1:], hints)
    if found is not None and found != header:
        notices.warn(
            f"{sheet.source}: --{'' if header else 'no'}header makes the first row ({listed(first)}) "
            f"{'a header' if header else 'data'}. If that is wrong, give this file in a command of its own."
        )
    return header


def _heads_an_index(rows: Rows) -> bool:
    """pandas writes no name above its row numbers, so its header can be as sparse as a title."""
    first, body = rows[0], rows[1:]
    numbers = {row[0] for row in body if str(row[0]).isdecimal()}
    return (
        len(numbers) == len(body) > 0
        and is_blank(first[0])
        and filled(first) == max(map(used_width, body)) - 1
        and all(_is_name_like(cell, 8) or cell == "0" for cell in first)
    )


def _is_numbered_column(rows: Rows) -> bool:
    """pandas calls a single column that has no name 0."""
    return list(rows[0]) == ["0"] and len(rows) > 1 and all(len(row) == 1 and not is_number(row[0]) for row in rows[1:])


def _header_row(sheet: Sheet, rows: Rows, header: bool | None, hints: Hints, notices: Notices) -> int | None:
    if header is False:
        return None
    if sheet.layout == "lines":
        first = name_key(str(rows[0][0]))
        return 0 if header or first in hints.names or first in TEXT[0] else None
    if _heads_an_index(rows) or _is_numbered_column(rows):
        if header is None and not hints.count_names(rows[0]):
            notices.warn(
                f"{sheet.source}: the first row ({listed(rows[0])}) is read as a header. If not, set --noheader."
            )
        return 0

    named = _named_row(rows, hints)
    if named and not header:
        others = [*rows[:named], *rows[named + 1 :]]
        data = next((at for at in range(named) if _looks_like_data(rows[at], others[at + 1 :])), None)
        if data is not None:
            notices.warn(
                f"{sheet.source}: the row {listed(rows[named])} is read as data, like the rows above it. If it is the "
                "header, move it to the top, or set --header to leave out those rows."
            )
            named = _named_row(rows, hints, among=data)
    if named is not None:
        return named
    usual = _most_common([filled(row) for row in rows[-max(len(rows) // 2, 1) :]])
    last_comment = max(len([*takewhile(_is_comment, rows[:_TITLE_ROWS])]) - 1, 0) if usual > 1 else 0
    places = range(last_comment, min(len(rows), _TITLE_ROWS))
    at = next((i for i in places if filled(rows[i]) >= max(usual - 1, min(usual, 2))), 0)
    if header:
        return at
    if sheet.layout == "label_first":
        return None
    verdict = _looks_like_header(rows[at], rows[at + 1 :], hints)
    if verdict is None:
        first_row = listed([cell for cell in rows[at] if not is_blank(cell)])
        if hints.labelled:
            raise UserError(
                f"{sheet.source}: cannot tell whether {first_row} is a header or data. Set --header or --noheader."
            )
        notices.warn(f"{sheet.source}: the first row ({first_row}) is read as data. If it is a header, set --header.")
    if verdict and _has_sentence(rows[at]):
        notices.warn(f"{sheet.source}: the row {listed(rows[at])} is read as a header. If it is data, set --noheader.")
    return at if verdict else None


def _named_row(rows: Rows, hints: Hints, among: int = _TITLE_ROWS) -> int | None:
    """The first row that has the most column names. A class may be called "review" too, but then it recurs."""
    best, most = None, 0
    for at, row in enumerate(rows[:among]):
        if not hints.count_names(row):
            continue
        others = [other for other in rows if other != row]
        names = [str(cell) for i, cell in enumerate(row) if hints.is_name(cell) and cell not in _column(others, i)]
        # Under "text,label", a text may be the word "text". That does not make the first row data.
        all_names = at == 0 and hints.count_names(row) == filled(row) > 1
        if all_names and any(name_key(name) in tier for name in names for tier in LABEL):
            names = [str(cell) for cell in row if not is_blank(cell)]
        if len(names) == 1:
            under_titles = all(filled(above) < filled(row) for above in rows[:at])
            plausible = name_key(names[0]) in hints.names or all(_is_name_like(cell, 8) for cell in row)
            is_title = filled(row) == 1 < _most_common([filled(other) for other in others])
            if (
                is_title
                or not plausible
                or not (under_titles or (filled(row) > 1 and _looks_like_header(row, rows[at + 1 :], hints)))
            ):
                continue
            if label_key(names[0]) in hints.labels or _shares_a_value(row, others):
                continue
        if len(names) > most:
            best, most = at, len(names)
    return best


def _comparable(cell: Cell) -> str:
    text = str(cell)
    return label_key(text) if len(text) <= 100 else text


def _shares_a_value(row: Sequence[Cell], others: Rows) -> bool:
    return any(
        _comparable(cell) in map(_comparable, _column(others, i)) for i, cell in enumerate(row) if not is_blank(cell)
    )


def _is_name_like(cell: Cell, most_words: int = 3) -> bool:
    if is_blank(cell):
        return True
    text = str(cell).strip()
    return (
        word_count(text) <= most_words
        and len(text) <= 15 * most_words
        and text[-1] not in ".!。！"
        and not is_number(text)
    )


def _looks_like_header(first: Sequence[Cell], body: Rows, hints: Hints) -> bool | None:
    """Whether a row without a familiar name is a header; None if it could be either."""
    if len(first) > 1 and list(first) in ([*map(str, range(len(first)))], ["", *map(str, range(len(first) - 1))]):
        return True  # pandas numbers the columns that have no names
    if any(isinstance(cell, tuple) or is_number(cell) for cell in first):
        return False
    if any(_comparable(cell) in hints.labels or _comparable(cell) in NO_NUMBER for cell in first if cell):
        return False
    body = [row for row in body if row != first]
    if not body or _shares_a_value(first, body):
        return False

    columns = [(str(cell), [str(c) for c in _column(body, i)]) for i, cell in enumerate(first) if not is_blank(cell)]
    columns = [(name, values) for name, values in columns if values]
    if all(_is_name_like(cell, 20) for cell in first) and any(_is_coded(name, values) for name, values in columns):
        return True
    if not all(map(_is_name_like, first)):
        return False
    # The chance that a row of data is this short and also has a class that no other row has.
    short = (sum(all(map(_is_name_like, row)) for row in body) + 1) / (len(body) + 1)
    if len(columns) < 2:
        stands_out = short < 0.5 or word_count(str(first[used_width(first) - 1])) == 1
        return None if stands_out and not hints.labelled else False
    novel = min((_count_lone_values(values) + 1) / (len(values) + 1) for _, values in columns)
    if short * novel < 0.025 and (hints.labelled or novel < 0.5):
        return True
    return None if min(short, novel) < 0.5 else False


def _count_lone_values(values: Sequence[str]) -> int:
    return sum(count == 1 for count in Counter(map(_comparable, values)).values())


def _is_coded(name: str, values: Sequence[str]) -> bool:
    """Whether a column holds numbers, dates or codes, which `name` is not."""
    if sum(map(is_number, values)) >= 0.9 * len(values):
        return True
    coded = sum(bool(re.fullmatch(r"\S*\d\S*", value.strip()[:40], re.ASCII)) for value in values)
    return coded == len(values) > 2 and not re.search(r"\d", name)
