"""What a column's values look like: prose, dates, labels, or next to nothing."""

import re
from collections.abc import Sequence

from processors.formats.cells import is_blank
from processors.labels import yes_or_no
from processors.numerals import is_number
from processors.rows import BadRow
from processors.tables.header import Table, word_count

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|[a-z]{3,4}|[+-]\d\d:?\d\d))?"
_DAY = (
    r"(19|20)\d\d([-/.]\d\d?){2}|(19|20)\d\d-[01]\d|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?\.?[- ]{_MONTH}[- ,]+\d\d(\d\d)?|{_MONTH} \d\d?(st|nd|rd|th)?,?( {_TIME})? \d{{4}}"
)
_DATE = re.compile(rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DAY})([t ,]+{_TIME})?|{_TIME}", re.IGNORECASE)
_JSON_OBJECT = re.compile(r"""\[?\{["']""")


def mean_words(table: Table, index: int) -> float:
    cells = table.column(index)[:200]
    texts = [cell[:500] for cell in cells if isinstance(cell, str) and not _JSON_OBJECT.match(cell)]
    return sum(word_count(text) for text in texts if re.search(r"[^\W\d]", text)) / max(len(cells), 1)


def distinct_share(table: Table, index: int) -> float:
    cells = table.column(index)
    return len(set(cells)) / max(len(cells), 1)


def is_prose(table: Table, index: int) -> bool:
    words = mean_words(table, index)
    return words >= 6 or (words >= 2 and distinct_share(table, index) > 0.5)


def holds_dates(table: Table, index: int) -> bool:
    cells = table.column(index)[:200]
    return sum(bool(_DATE.fullmatch(str(cell)[:60].strip())) for cell in cells) > 0.9 * len(cells)


def is_nameless(table: Table, index: int) -> bool:
    """Whether the header has no name for the column, or only the one that pandas makes up."""
    return bool(table.names and re.fullmatch(r"(Unnamed: \d+)?", table.names[index]))


def is_stray(table: Table, index: int) -> bool:
    """Whether a column is nearly empty, as one is that takes the overflow of texts with a comma."""
    return len(table.column(index)) < (0.5 if is_nameless(table, index) else 0.1) * len(table.sample)


def numbers_the_rows(table: Table, index: int) -> bool:
    """pandas and R write their row numbers without a name."""
    cells = table.column(index)
    return is_nameless(table, index) and len(set(cells)) == len(cells) and all(str(cell).isdecimal() for cell in cells)


def is_yes_or_no(table: Table, index: int) -> bool:
    """Whether a column could stand for one label: it holds 0 and 1, and not every row has the 1."""
    answers = [yes_or_no(cell) for cell in table.column(index)]
    return None not in answers and answers.count(True) < len(table.sample)


def label_like(table: Table, columns: Sequence[int]) -> list[int]:
    """The columns of scores or of repeated values. All rows count, since a sorted file starts with a single class."""
    most = 1000
    values: dict[int, set[object]] = {index: set() for index in columns}
    rows = 0
    for _, cells in table.rows():
        if not isinstance(cells, BadRow) and len(cells) > max(columns):
            rows += 1
            for index, seen in values.items():
                if len(seen) < most and not is_blank(cells[index]):
                    seen.add(hash(cells[index]))

    def has_scores(index: int) -> bool:
        cells = [str(cell) for cell in table.column(index)]
        return sum(map(is_number, cells)) > 0.8 * len(cells) and any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells)

    def repeats(index: int) -> bool:
        count = len(values[index])
        return count < 0.8 * rows if count < most else distinct_share(table, index) < 0.8

    return [index for index in columns if len(values[index]) > 1 and (repeats(index) or has_scores(index))]
