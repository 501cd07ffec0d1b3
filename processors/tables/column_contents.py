"""What a column's values look like: prose, dates, labels, or next to nothing."""

import re
from collections import Counter
from collections.abc import Sequence

from xltune.processors.formats.cells import is_blank, used_width
from xltune.processors.labels import yes_or_no
from xltune.processors.numerals import is_number
from xltune.processors.rows import BadRow
from xltune.processors.tables.header import Table, word_count

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|[a-z]{3,4}|[+-]\d\d:?\d\d))?"
_DAY = (
    r"(19|20)\d\d([-/.]\d\d?){2}|(19|20)\d\d-[01]\d|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?\.?[- ]{_MONTH}[- ,]+\d\d(\d\d)?|{_MONTH} \d\d?(st|nd|rd|th)?,?( {_TIME})? \d{{4}}"
)
_DATE = re.compile(rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DAY})([t ,]+{_TIME})?|{_TIME}", re.IGNORECASE)
_MANY_VALUES = 1000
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


def count_values(table: Table, columns: Sequence[int]) -> tuple[dict[int, Counter[str]], int]:
    """How often the first 1,000 different values of each column occur in the whole table, and its number of rows."""
    values: dict[int, Counter[str]] = {index: Counter() for index in columns}
    rows = 0
    for _, cells in table.rows():
        if not isinstance(cells, BadRow) and used_width(cells):
            rows += 1
            for index, seen in values.items():
                if len(seen) < _MANY_VALUES and index < len(cells) and not is_blank(cell := cells[index]):
                    seen[cell if isinstance(cell, str) and len(cell) < 30 else f"#{hash(cell)}"] += 1
    return values, rows


def is_yes_or_no(values: Counter[str], rows: int) -> bool:
    """Whether a column could stand for one label: it holds 0 and 1, but for a slip, and not every row has the 1."""
    answers: Counter[bool | None] = Counter()
    for value, count in values.items():
        answers[yes_or_no(value)] += count
    return answers[None] < 0.05 * values.total() and answers[True] < rows


def is_label_like(table: Table, index: int, values: Counter[str], rows: int) -> bool:
    """Whether a column holds scores or repeated values."""
    cells = [str(cell) for cell in table.column(index)]
    has_scores = sum(map(is_number, cells)) > 0.8 * len(cells) and any(re.search(r"[.,]\d*[1-9]", c) for c in cells)
    repeats = len(values) < 0.8 * rows if len(values) < _MANY_VALUES else distinct_share(table, index) < 0.8
    return len(values) > 1 and (repeats or has_scores)
