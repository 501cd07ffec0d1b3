"""Decides from a text file's first lines whether it holds a table, "label text" lines or plain lines.

CleverCSV chooses a table's separator. Quoting is judged with our own splitter, which knows about stray quotes.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from xltune.processors.errors import Notices, UserError, shown, typed
from xltune.processors.formats import labelled_lines
from xltune.processors.formats.cells import SAMPLE_CHARS, SAMPLE_ROWS, Row, Sheet, used_width
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.delimited import Dialect, split_rows
from xltune.processors.formats.labelled_lines import SplitLine
from xltune.processors.formats.text import TextFile
from xltune.processors.formats.verbatim import verbatim_rows
from xltune.processors.labels import FASTTEXT_PREFIX
from xltune.processors.options import TableOptions
from xltune.processors.rows import BadRow

_SEPARATORS = "\t;|,"  # on a tie the first wins, as the later ones are more usual inside texts and numbers
_TABLE_SUFFIXES = (".csv", ".tsv")
_QUOTINGS = [('"', ""), ("", ""), ("'", ""), ('"', "\\")]  # the quote character, and what escapes it
_SCORED_CHARS = 50_000  # CleverCSV is slow on more
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_ID = re.compile(r"[A-Za-z_.:-]*\d[\w.:-]*", re.ASCII)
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
    sample = _first_lines(lines())
    if separator:
        dialect = _given_dialect(sample, suffix, separator, options.quotechar, hints)
    else:
        dialect = _find_dialect(file.path, sample, suffix, options.quotechar, hints)
    if not isinstance(dialect, Dialect):
        return _labelled_lines_sheet(file, lines, dialect)

    def rows() -> Iterator[Row]:
        return split_rows(lines(), dialect, file.path, notices)

    layout = "lines" if dialect == Dialect("\n", width=1) else "table"
    return Sheet(file.path, rows, layout=layout, written=lambda: verbatim_rows(rows(), file.written_lines(), dialect))


def _labelled_lines_sheet(file: TextFile, lines: Callable[[], Iterator[tuple[int, str]]], split: SplitLine) -> Sheet:
    def rows() -> Iterator[Row]:
        return ((number, split(line)) for number, line in lines())

    def written() -> Iterator[Row]:
        written_lines = file.written_lines()
        for number, _ in lines():
            yield number, split(next(line for own_number, line in written_lines if own_number == number).rstrip("\r\n"))

    return Sheet(file.path, rows, layout="label_first", written=written)


def _first_lines(lines: Iterator[tuple[int, str]]) -> Lines:
    sample, size = [], 0
    for line in lines:
        if line[1].strip():
            sample.append(line)
            size += len(line[1])
            if len(sample) == SAMPLE_ROWS or size > SAMPLE_CHARS * (1 if len(sample) >= 30 else 10):
                break
    return sample


def _one_column(suffix: str, quote: str | None) -> Dialect:
    usual_quote = '"' if suffix in _TABLE_SUFFIXES else ""
    return Dialect("\n", usual_quote if quote is None else quote, width=1)


def _given_dialect(sample: Lines, suffix: str, separator: str, quote: str | None, hints: Hints) -> Dialect | SplitLine:
    """A separator that was given for the training file must not cut up plain lines to predict."""
    lines = [line for _, line in sample]
    if separator == " " and not quote:
        if labelled_lines.has_fasttext_labels(lines):
            return labelled_lines.split_fasttext(lines)
        is_plain = not hints.labelled and hints.labels and not labelled_lines.starts_with_known_labels(lines, hints)
        return _one_column(suffix, quote) if is_plain else labelled_lines.split_first_word
    is_rare = sum(separator in line for line in lines) <= len(lines) / 2
    if is_rare and not hints.labelled and suffix not in _TABLE_SUFFIXES:
        return _one_column(suffix, quote)
    table = _split_with_best_quoting(sample, separator, quote, hints)
    # Nobody quotes a text for holding a mark such as @, so only the one beside the label counts.
    is_wider_table = table.dialect.width > 2 and (table.has_header or table.regular_share > 0.8)
    may_be_in_texts = separator not in _SEPARATORS and not is_wider_table
    if may_be_in_texts and (end := labelled_lines.labelled_end(lines, separator)):
        return replace(table.dialect, width=2, only=end)
    return table.dialect if table.dialect.width > 1 else _one_column(suffix, quote)


def _find_dialect(path: str, sample: Lines, suffix: str, quote: str | None, hints: Hints) -> Dialect | SplitLine:
    lines, named_as_table = [line for _, line in sample], suffix in _TABLE_SUFFIXES
    holds_lists = all(line.startswith('"[') for line in lines[1:])  # such as chats, which have their labels inside
    if not lines or ((holds_lists or not hints.labelled) and hints.is_name(lines[0].strip('"'))):
        return _one_column(suffix, quote)
    table = _split_with_best_quoting(sample, _find_separator(sample, hints), quote, hints)
    if labelled_lines.has_fasttext_labels(lines):
        return table.dialect if _is_table_of_fasttext_labels(table, lines) else labelled_lines.split_fasttext(lines)
    if _is_clearly_a_table(table, sample, hints, named_as_table=named_as_table):
        return table.dialect
    starts_with_known = labelled_lines.starts_with_known_labels(lines, hints)
    if hints.label_first and not named_as_table and (starts_with_known if hints.labels else hints.labelled):
        return labelled_lines.split_first_word

    if not table.has_header:
        marks = [mark for mark in labelled_lines.frequent_marks(lines) if mark not in _SEPARATORS]
        expected = [mark for mark in marks if hints.labelled or mark == hints.separator]
        if known := labelled_lines.place_of_known_labels(lines, expected, hints):
            return replace(_one_column(suffix, quote), separator=known[0], width=2, only=known[1])
        if hints.labelled:
            _refuse_unusual_separator(path, lines, marks)
    if hints.labelled and not named_as_table and (starts_with_known or labelled_lines.starts_with_labels(lines)):
        return labelled_lines.split_first_word
    may_be_table = table.has_header or (hints.labelled and table.regular_share >= 0.5)
    return table.dialect if may_be_table and table.dialect.width > 1 else _one_column(suffix, quote)


def _is_table_of_fasttext_labels(table: _SampleTable, lines: Sequence[str]) -> bool:
    """Whether the labels are one column of a table that has a header, quoted fields or further columns."""
    if table.has_header and not FASTTEXT_PREFIX.search(lines[0]):
        return table.dialect.width > 1
    if table.regular_share < 1 or all(re.match(rf"\s*{FASTTEXT_PREFIX.pattern}[^\s,;|]+\s", line) for line in lines):
        return False
    marked = [column for column in zip(*table.rows, strict=True) if any(map(FASTTEXT_PREFIX.search, column))]
    if len(marked) != 1 or not all(FASTTEXT_PREFIX.match(word) for cell in marked[0] for word in cell.split()):
        return False
    if table.dialect.width == 2:
        return any('"' in line for line in lines)
    cuts_sentences = all(table.dialect.separator + " " in re.sub('"[^"]*"', "", line) for line in lines)
    return table.dialect.width > 2 and not cuts_sentences


def _refuse_unusual_separator(path: str, lines: Sequence[str], marks: Sequence[str]) -> None:
    for mark in marks:
        end = labelled_lines.labelled_end(lines, mark)
        if end == "last" or (end and not labelled_lines.is_inside_first_word(lines, mark)):
            raise UserError(
                f"{path}: the labels seem to be set off by {shown(mark)}, as in {shown(lines[0], 120)}. If so, set "
                f"--separator={typed(mark)}. If each line's first word is its label, set --separator=space."
            )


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


def _is_clearly_a_table(table: _SampleTable, sample: Lines, hints: Hints, *, named_as_table: bool) -> bool:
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
    if hints.labelled:
        return True
    if len(sample) > 2:
        return named_as_table or _has_ids_or_known_labels(table, hints)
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


def _has_ids_or_known_labels(table: _SampleTable, hints: Hints) -> bool:
    """A column of any words is not enough: people type "Hi,where is it", and "1,000 thanks"."""
    columns = [[cell.strip() for cell in column] for column in zip(*table.rows, strict=True)]
    are_ids = all(_ID.fullmatch(cell) for cell in columns[0]) and len(set(columns[0])) == len(columns[0])
    cuts_numbers = sum(cell[:1].isdigit() for cell in columns[1]) > len(table.rows) / 2 and len(columns) == 2
    return (are_ids and not cuts_numbers) or any(labelled_lines.are_known(column, hints) for column in columns)
