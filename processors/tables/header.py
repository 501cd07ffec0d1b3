"""Finds where a sheet's data starts: below a header, perhaps under a title, or at the very first row."""

import re
from collections.abc import Sequence
from itertools import islice, takewhile
from statistics import mode

from xltune.processors import limits
from xltune.processors.errors import Notices, Question, UserError, listed, shown
from xltune.processors.formats.cells import Cell, Sheet, filled, first_few, is_blank, used_width, word_count
from xltune.processors.formats.column_names import LABEL, TEXT, Hints, name_key
from xltune.processors.labels import label_key
from xltune.processors.numerals import NO_NUMBER, is_number
from xltune.processors.rows import BadRow, located
from xltune.processors.tables.table import Contents, Table

_TITLE_ROWS = 20
_FEWEST_TO_COMPARE = 10  # rows, among which one can stand out

Rows = Sequence[Sequence[Cell]]


def find_table(sheet: Sheet, header: bool | None, hints: Hints, notices: Notices, *, is_first_file: bool) -> Table:
    """`is_first_file` is false for the later files of one command, which `header` may not have been meant for."""
    places, rows = _first_rows(sheet)
    if sheet.names is not None or not rows:
        return Table(sheet, sheet.names, 0, width := len(sheet.names or [""]), width)

    at = 0 if sheet.layout == "lines" else _header_place(rows, hints, sheet.source, notices, is_sure=bool(header))
    table, familiar = _below_header(sheet, places[at:], rows[at:], hints), hints.count_names(rows[at])
    first = listed([cell for cell in rows[at] if not is_blank(cell)])
    found = _is_header(table, hints) if header is None or not is_first_file else header
    if header not in (None, found) and sheet.layout != "lines" and familiar < filled(rows[at]):
        if found is not None:
            notices.warn(
                f"{sheet.source}: --{'' if header else 'no'}header makes the first row ({first}) "
                f"{'a header' if header else 'data'}. If that is wrong, give this file in a command of its own."
            )
        found = header
    if found is None and hints.labelled:
        answers = {"--header": {"header": True}, "--noheader": {"header": False}}
        raise Question(f"{sheet.source}: cannot tell whether {first} is a header or data.", answers)
    if found is None:
        notices.warn(f"{sheet.source}: the first row ({first}) is read as data. If it is a header, set --header.")
    if not found:
        return _without_header(sheet, places, rows, notices)

    if next(table.rows(), None) is None:
        raise UserError(f"{sheet.source} has a header ({first}) but no rows. Check that it was saved in full.")
    if header is None and not familiar and (_has_sentence(rows[at]) or filled(rows[at]) == 1):
        notices.warn(f"{sheet.source}: the row {first} is read as a header. If it is data, set --noheader.")
    if at:
        notices.warn(f"{sheet.source}: ignoring {at} row(s) above the header ({first}).")
    return table


def _first_rows(sheet: Sheet) -> tuple[list[int], Rows]:
    """The first readable rows that are not blank, and the position of each among all rows."""
    readable = ((at, cells) for at, (_, cells) in enumerate(sheet.rows()) if not isinstance(cells, BadRow))
    found = [*first_few(row for row in readable if filled(row[1]))]
    if max(map(len, [sheet.names or (), *(cells for _, cells in found)])) > limits.COLUMNS:
        raise UserError(f"{sheet.source} has more columns than the limit of {limits.COLUMNS:,}. Remove unused ones.")
    place, first = next((row for row in sheet.rows() if row[1]), (1, BadRow("the file is empty. Check its path.")))
    if not found and isinstance(first, BadRow):
        raise UserError(f"{located(sheet.source, place)}: {first}")
    return [at for at, _ in found], [cells for _, cells in found]


def _header_place(rows: Rows, hints: Hints, source: str, notices: Notices, *, is_sure: bool) -> int:
    """The row that is the header, if any is: the one with the most familiar names, or else the first that is full."""
    top, usual = rows[:_TITLE_ROWS], _usual_width(rows)
    names = [hints.count_names(row) if filled(row) >= min(usual, 2) else 0 for row in top]
    at = names.index(max(names))
    if names[at] > 1 or (names[at] and all(filled(above) < filled(top[at]) for above in top[:at])):
        if is_sure or not any(_looks_like_data(row, rows[at + 1 :]) for row in top[:at]):
            return at
        notices.warn(
            f"{source}: the row {listed(top[at])} is read as data, like the rows above it. If it is the header, move "
            "it to the top, or set --header to leave out those rows."
        )
    last_comment = max(len([*takewhile(_is_comment, top)]) - 1, 0) if usual > 1 else 0
    least = max(usual - 1, min(usual, 2)) - is_blank(top[0][0])  # pandas has no name above its row numbers
    return next((at for at in range(last_comment, len(top)) if filled(top[at]) >= least), 0)


def _below_header(sheet: Sheet, places: Sequence[int], rows: Rows, hints: Hints) -> Table:
    """Qualtrics follows the names with a row of questions and one of JSON. A model that learnt them keeps them."""
    names = [str(cell or "").strip() for cell in rows[0]]
    are_json = [sum(str(cell).startswith('{"') for cell in row) > filled(row) / 2 for row in rows[:4]]
    height = 3 if are_json == [False, False, True, False] and not hints.labels & {*map(_key, rows[1])} else 1
    body = rows[height:]
    if body and all(used_width(row) == len(names) + 1 and is_number(row[0]) for row in body):
        names.insert(0, "")  # R writes no name above its row numbers
    min_width = min(used_width(names), mode(map(len, body or [names])))
    return Table(sheet, tuple(names), places[height - 1] + 1, len(names), min_width)


def _without_header(sheet: Sheet, places: Sequence[int], rows: Rows, notices: Notices) -> Table:
    """Only comments are a title then, and short rows that an empty row sets off from the data."""
    usual, titles = _usual_width(rows), 0
    has_gaps_throughout = places[-1] - places[0] >= 2 * (len(places) - 1)
    for at, row in enumerate(rows[: min(_TITLE_ROWS, len(rows) - 2)] if usual > 1 else ()):
        if not (_is_comment(row) or filled(row) == 1) or _looks_like_data(row, rows[at + 1 :]):
            break
        if (_is_comment(row) and titles == at) or (places[at + 1] > places[at] + 1 and not has_gaps_throughout):
            titles = at + 1
    if titles:
        notices.warn(f"{sheet.source}: ignoring {titles} row(s) of title above the data, from {shown(rows[0][0])} on.")
    width = mode(map(len, rows[titles:]))
    used = mode(map(used_width, rows[titles:]))  # rows may end in an empty field, which others lack
    return Table(sheet, None, places[titles] if titles else 0, width, min(width, used))


def _is_header(table: Table, hints: Hints) -> bool | None:
    """Whether the table's names are that, and not its first row of data. None if they could be either."""
    names = table.names or ()
    if table.sheet.layout == "lines":
        return name_key(names[0]) in hints.names | TEXT[0]
    columns = [(name, below) for name, below in zip(names, table.contents, strict=True) if name]
    new = [one for one in columns if _key(one[0]) not in map(_key, islice(one[1].values, limits.LABELS))]
    familiar = {name_key(name) for name, _ in new if hints.is_name(name) and _key(name) not in hints.labels}
    heads_labels = hints.count_names(names) == len(columns) and any(familiar & tier for tier in LABEL)
    if len(familiar) > 1 or familiar & hints.names or heads_labels or _is_from_pandas(table):
        return True
    has_label = any(is_number(name) or name[:2] == "('" or _key(name) in hints.labels | NO_NUMBER for name in names)
    if has_label or table.sheet.layout == "label_first":
        return False
    are_names = all(_is_name_like(name, 8) for name in names)
    if len(new) < len(columns):  # it has a class, but so has a header whose label column is named after one
        is_odd = any(_stands_out(*one) or (familiar and one[1].filled >= _FEWEST_TO_COMPARE) for one in new)
        return None if are_names and is_odd and hints.labelled and not hints.labels else False
    return bool(familiar and are_names) or _heads_its_columns([one for one in columns if one[1].filled], hints)


def _heads_its_columns(columns: Sequence[tuple[str, Contents]], hints: Hints) -> bool | None:
    """For a row without a familiar name, none of whose cells is in any other row."""
    if all(_is_name_like(name, 20) for name, _ in columns) and any(_is_coded(*one) for one in columns):
        return True
    is_short = all(_is_name_like(name) for name, _ in columns)
    if len(columns) < 2:
        is_odd = any(word_count(name) == 1 or below.mean(_is_name_like) < 0.5 for name, below in columns)
        return None if is_short and is_odd and not hints.labelled else False
    # The chances that a row of data is this short, and that it has a class which no other row has.
    short = min((below.mean(_is_name_like) * below.filled + 1) / (below.filled + 1) for _, below in columns)
    chances = [([*below.values.values()].count(1) + 1) / (below.values.total() + 1) for _, below in columns]
    new = min(chances)
    classes = columns[chances.index(new)]  # one odd word among them may be a slip, but a phrase or a question is none
    telling = [one for one in columns if one[0][-1] in "?？" or (one is classes and (is_short or " " in one[0]))]
    if (new < 0.2 and any(_stands_out(*one) for one in telling)) or (is_short and short * new < 0.025 and new < 0.5):
        return True
    return None if (min(short, new) < 0.5 if is_short else new < 0.2 and hints.labelled and not hints.labels) else False


def _stands_out(cell: str, below: Contents) -> bool:
    """Whether hardly any other cell is as short, or any class as long, or starts or ends as this one does."""
    shares = (
        below.mean(lambda other: word_count(other) <= word_count(cell)),
        below.mean(lambda other: word_count(other) >= word_count(cell)) if below.distinct_share < 0.5 else 1,
        below.mean(lambda other: other.lstrip()[0].isupper() == cell[0].isupper()),
        below.mean(lambda other: other.rstrip()[-1].isalnum() == cell[-1].isalnum()),
    )
    return min(shares) < 0.02 and below.filled >= _FEWEST_TO_COMPARE


def _is_from_pandas(table: Table) -> bool:
    """pandas writes no name above its row numbers, and numbers the columns that have no name."""
    names, first = table.names or (), table.contents[0]
    has_index = not names[0] and first.counts_rows
    if names[has_index:] == tuple(map(str, range(len(names) - has_index))):
        return len(names) > 1 or (first.filled > 0 and not first.mean(is_number))
    return has_index and all(name and _is_name_like(name, 8) for name in names[1:])


def _is_coded(name: str, below: Contents) -> bool:
    """Whether a column holds numbers, dates or codes, which `name` is not."""
    are_codes = below.mean(lambda cell: bool(re.fullmatch(r"\S*\d\S*", cell.strip()[:40], re.ASCII))) == 1
    has_digits = (are_codes or below.holds_dates) and below.filled > 2 and not re.search(r"\d", name)
    return has_digits or below.mean(is_number) >= 0.9


def _looks_like_data(row: Sequence[Cell], others: Rows) -> bool:
    """Whether a row has a text, and a class that others have too or a score. "Version,1" has no text."""
    columns = [(cell, [one[at] for one in others if at < len(one)]) for at, cell in enumerate(row) if cell]
    has_score = any(all(map(is_number, [cell, *below])) and len(set(below)) > 2 for cell, below in columns)
    has_label = has_score or any(cell in below for cell, below in columns)
    return len(columns) > 1 and has_label and (_has_sentence(row) or sum(map(_has_sentence, others)) < len(others) / 2)


def _key(cell: Cell) -> str:
    return label_key(str(cell)[: limits.LABEL_CHARS])


def _has_sentence(row: Sequence[Cell]) -> bool:
    return not all(_is_name_like(cell) or is_number(cell) for cell in row)


def _is_name_like(cell: Cell, most_words: int = 3) -> bool:
    text = str(cell or "").strip()
    is_short = word_count(text) <= most_words and len(text) <= 15 * most_words
    return is_short and not text.endswith((".", "!", "。", "！")) and not is_number(text)


def _is_comment(row: Sequence[Cell]) -> bool:
    return str(row[0]).startswith("# ")


def _usual_width(rows: Rows) -> int:
    return mode(map(filled, rows[len(rows) // 2 :]))
