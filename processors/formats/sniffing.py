"""Decides from a text file's first lines whether it holds a table, "label text" lines or plain lines.

CleverCSV chooses a table's separator. Quoting is judged with our own splitter, which knows about stray quotes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from processors.errors import Notices, UserError
from processors.formats.cells import SAMPLE_CHARS, SAMPLE_ROWS, Row, Sheet, used_width
from processors.formats.delimited import Dialect, label_and_text, split_rows
from processors.formats.names import Hints
from processors.formats.text import TextFile
from processors.labels import label_key
from processors.options import TableOptions
from processors.rows import BadRow

_SEPARATORS = "\t;|,"  # on a tie the first wins, as the later ones are more usual inside texts and numbers
_QUOTINGS = [('"', ""), ("", ""), ("'", ""), ('"', "\\")]  # the quote character, and what escapes it
_SCORED_CHARS = 50_000  # CleverCSV is slow on more
_LABEL_FIRST = Dialect(" ", width=2)
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_CODE_FENCE = re.compile(r"```\w*\s*")

Lines = Sequence[tuple[int, str]]


@dataclass(frozen=True)
class _SampleTable:
    """The first lines of a file, as one dialect splits them."""

    dialect: Dialect
    rows: list[list[str]]  # those of the usual width
    regular_share: float  # their share of all rows
    has_header: bool


def read_delimited(file: TextFile, suffix: str, options: TableOptions, hints: Hints, notices: Notices) -> Sheet:
    _, first = next(file.lines(), (1, ""))
    declared = _EXCEL_SEPARATOR.fullmatch(first)
    fenced = _CODE_FENCE.fullmatch(first)

    def lines() -> Iterator[tuple[int, str]]:
        found = islice(file.lines(), 1 if declared or fenced else 0, None)
        return (line for line in found if line[1].rstrip() != "```") if fenced else found

    separator = options.separator or (declared.group(1) if declared else None)
    dialect = _find_dialect(_first_lines(lines()), suffix, separator, options.quotechar, hints)

    def rows(keep_spaces: bool = False) -> Iterator[Row]:
        return split_rows(lines(), replace(dialect, keep_spaces=keep_spaces), file.path, notices)

    layout = {_LABEL_FIRST: "label_first", Dialect("\n", width=1): "lines"}.get(dialect, "table")
    return Sheet(file.path, rows, layout=layout, written=lambda: rows(keep_spaces=True))


def _first_lines(lines: Iterator[tuple[int, str]]) -> Lines:
    sample, size = [], 0
    for line in lines:
        if line[1].strip():
            sample.append(line)
            size += len(line[1])
            if len(sample) == SAMPLE_ROWS or size > SAMPLE_CHARS * (1 if len(sample) >= 30 else 10):
                break
    return sample


def _find_dialect(sample: Lines, suffix: str, separator: str | None, quote: str | None, hints: Hints) -> Dialect:
    named_as_table = suffix in (".csv", ".tsv")
    usual_quote = '"' if named_as_table else ""
    one_column = Dialect("\n", usual_quote if quote is None else quote, width=1)

    # A separator that was given for the training file must not cut up plain lines to predict.
    if separator == " " and not quote:
        may_be_plain = not hints.labelled and hints.labels
        if may_be_plain and not _starts_with_labels(sample, replace(hints, label_first=True)):
            return one_column
        return _LABEL_FIRST
    if separator:
        is_rare = sum(separator in line for _, line in sample) <= len(sample) / 2
        if is_rare and not hints.labelled and not named_as_table:
            return one_column
        dialect = _split_with_best_quoting(sample, separator, quote, hints).dialect
        return dialect if dialect.width > 1 else one_column

    if not sample or (not hints.labelled and hints.is_name(sample[0][1].strip('"'))):
        return one_column
    if all(line.lstrip().startswith("__label__") for _, line in sample):
        return _LABEL_FIRST
    table = _split_with_best_quoting(sample, _find_separator(sample, hints), quote, hints)
    if _is_clearly_a_table(table, sample, named_as_table=named_as_table, labelled=hints.labelled):
        return table.dialect
    if not named_as_table and _starts_with_labels(sample, hints):
        return _LABEL_FIRST
    may_be_table = table.has_header or (hints.labelled and table.regular_share >= 0.5)
    return table.dialect if may_be_table and table.dialect.width > 1 else one_column


def _find_separator(sample: Lines, hints: Hints) -> str:
    """The separator that gives the most consistent table.

    The choice is narrowed first, as CleverCSV favours many columns, and would cut sentences at their commas.
    """
    lines = [line for _, line in sample]
    in_header = [
        mark for mark in _SEPARATORS if any(_is_header(line.split(mark), i, hints) for i, line in enumerate(lines[:20]))
    ]
    # Commas and semicolons are common in prose, but a tab in nearly every line is no accident.
    if not in_header and sum("\t" in line.strip() for line in lines) >= 0.8 * len(lines):
        return "\t"
    unquoted = [re.sub('"[^"]*"', "", line.replace('\\"', "")) for line in lines]
    frequent = [mark for mark in _SEPARATORS if sum(mark in line for line in unquoted) >= len(lines) / 2]
    not_prose = [mark for mark in frequent if not _is_punctuation(mark, sample)]
    marks = in_header or not_prose or frequent or list(_SEPARATORS)
    if len(marks) == 1:
        return marks[0]

    from clevercsv.consistency import ConsistencyDetector  # slow to import
    from clevercsv.dialect import SimpleDialect

    candidates = [SimpleDialect(mark, quote, escape) for mark in marks for quote, escape in _QUOTINGS]
    scores = ConsistencyDetector().compute_consistency_scores("\n".join(lines)[:_SCORED_CHARS], candidates)
    return str(max(candidates, key=lambda candidate: scores[candidate].Q or 0).delimiter)


def _is_clearly_a_table(table: _SampleTable, sample: Lines, *, named_as_table: bool, labelled: bool) -> bool:
    """A file to predict may well be plain sentences, so a weak pattern does not make it a table."""
    if table.dialect.width < 2:
        return False
    if table.has_header:
        return table.regular_share > 0.5
    if table.regular_share < 0.8:
        return False
    mark = table.dialect.separator
    if mark == "\t":
        return True
    if _is_punctuation(mark, sample):
        return named_as_table and len(sample) >= 8 and _has_column_of_words(table)
    if labelled:
        return True
    if len(sample) > 2:
        return named_as_table or _has_column_of_words(table)
    return named_as_table and (mark == "," or not any(mark + " " in line for _, line in sample))


def _split_with_best_quoting(sample: Lines, separator: str, quote: str | None, hints: Hints) -> _SampleTable:
    text = "\n".join(line for _, line in sample)
    quotes = [quote] if quote is not None else ['"', "", "'"]
    dialects = [Dialect(separator, mark) for mark in quotes if mark != separator and (mark in text or mark != "'")]
    dialects = dialects or [Dialect(separator, "'")]
    dialects += [replace(one, backslash=True) for one in dialects if one.quote and "\\" + one.quote in text]
    if quote is None and _quotes_are_text(sample, separator):
        dialects.sort(key=lambda dialect: dialect.quote != "")
    tables = [_split(sample, dialect, hints) for dialect in dialects]
    return max(tables, key=lambda table: (hints.labelled and table.dialect.width > 1, table.regular_share))


def _quotes_are_text(sample: Lines, separator: str) -> bool:
    """A CSV writer puts quotes around every field that holds one. Quotes in bare fields show that none was used."""
    fields = [field.strip() for _, line in sample if '"' in line for field in line.split(separator)]
    wrapped = sum(len(f) > 1 and f[0] == f[-1] == '"' and '"' not in f[1:-1].replace('""', "") for f in fields)
    return separator == "\t" and sum('"' in field for field in fields) >= 2 * wrapped > 0


def _split(sample: Lines, dialect: Dialect, hints: Hints) -> _SampleTable:
    """The dialect has no width yet, so no row is repaired and nothing is logged. A broken row is empty."""
    try:
        found = split_rows(sample, dialect, "", Notices())
        rows = [[] if isinstance(cells, BadRow) else [str(cell) for cell in cells] for _, cells in found]
    except UserError:
        rows = []
    header = next((i for i, row in enumerate(rows[:20]) if _is_header(row, i, hints)), None)
    rows = rows[header or 0 :]
    widths = Counter(len(row) for row in rows if row)
    if header is not None:
        widths.pop(1, None)
    width = max(widths, key=widths.__getitem__, default=0)
    regular = [row for row in rows if row and len(row) == width]
    return _SampleTable(replace(dialect, width=width), regular, len(regular) / max(len(rows), 1), header is not None)


def _is_header(row: Sequence[str], position: int, hints: Hints) -> bool:
    names = hints.count_names(cell.strip("\"'") for cell in row)
    if len(row) < 2 or not names:
        return False
    return names > 1 or (position < 5 and all(len(cell.split()) <= 3 for cell in row[: used_width(row)]))


def _is_punctuation(mark: str, sample: Lines) -> bool:
    """Whether the mark mostly comes before a space, as in a sentence, and not before a quoted field."""
    as_separator = re.compile(re.escape(mark) + r"(?! )|(?:^|" + re.escape(mark) + r' )"')
    spaced = sum(mark + " " in line for _, line in sample)
    return spaced > len(sample) / 2 > sum(bool(as_separator.search(line)) for _, line in sample)


def _has_column_of_words(table: _SampleTable) -> bool:
    """Whether a column holds single words throughout, as ids and labels do and parts of sentences do not."""
    word = re.compile(r"[\w.:-]+", re.ASCII)
    return any(all(word.fullmatch(cell.strip()) for cell in column) for column in zip(*table.rows, strict=True))


def _starts_with_labels(sample: Lines, hints: Hints) -> bool:
    firsts = Counter(str(label_and_text(line)[0]) for _, line in sample)
    if hints.label_first and hints.labels:
        return sum(n for word, n in firsts.items() if label_key(word) in hints.labels) >= 0.9 * len(sample)
    if not hints.labelled:
        return False
    if hints.label_first or all(re.fullmatch(r"[+-]?[\d.]+", word) for word in firsts):
        return True
    # Sentences also repeat their first words, but many of those occur only once.
    return sum(n == 1 for n in firsts.values()) <= 0.03 * len(sample) and len(firsts) <= len(sample) / 2
