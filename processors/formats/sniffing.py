"""Decides whether a text file holds a table, lines with their labels, or plain lines."""

import heapq
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, islice

from xltune.processors.errors import Notices, Question, UserError, flag_value, shown
from xltune.processors.formats import labelled_lines
from xltune.processors.formats.cells import SAMPLE_ROWS, Sheet, Values, first_few
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.delimited import Dialect, Line, split_rows
from xltune.processors.formats.labelled_lines import SplitLine, are_known
from xltune.processors.formats.text import TextFile
from xltune.processors.labels import FASTTEXT_PREFIX
from xltune.processors.options import TableOptions

_SEPARATORS = "\t;|,"  # on a tie the first wins, as the later ones are more usual inside texts and numbers
_PREAMBLE = re.compile(r'"?sep=(.)"?\s*|(```)\w*\s*', re.IGNORECASE)  # Excel's, or the fence of a chat model's answer
_ID = re.compile(r"[A-Za-z_.:-]*\d[\w.:-]*", re.ASCII)


@dataclass(frozen=True)
class _Trial:
    """The first lines of a file, as one dialect splits them."""

    dialect: Dialect
    columns: list[tuple[str, ...]]  # of the rows that have the usual width
    regular_share: float  # the share of those rows
    header: int | None  # its row

    @property
    def has_header(self) -> bool:
        return self.header is not None

    @property
    def cuts_sentences(self) -> bool:
        """In a sentence, a space follows each comma."""
        spaced = (sum(cell.startswith(" ") for cell in column) / len(column) for column in self.columns[1:])
        return self.dialect.separator != "\t" and any(share > 0.5 for share in spaced)

    def rank(self) -> tuple[float, ...]:
        """Commas and semicolons are common in prose, but a tab in nearly every line is no accident."""
        share = self.regular_share * (self.dialect.width > 1)
        has_tabs = self.dialect.separator == "\t" and share >= 0.8
        return self.has_header, share >= 0.5, -(self.header or 0), has_tabs, not self.cuts_sentences, share


def read_delimited(file: TextFile, suffix: str, options: TableOptions, hints: Hints, notices: Notices) -> Sheet:
    preamble = _PREAMBLE.fullmatch(next(file.lines(), (1, ""))[1])
    declared, fence = preamble.groups() if preamble else (None, None)

    def written() -> Iterator[Line]:
        return (line for line in islice(file.written_lines(), bool(preamble), None) if line[1].rstrip() != fence)

    def filled() -> Iterator[Line]:
        return ((number, text) for number, line in written() if (text := file.tidied(line.rstrip("\r\n"))).strip())

    # Quoted fields span lines, so a table is judged by lines in a row: the first, and those from the first quote on.
    sample = [*first_few(filled())]
    if not any('"' in line for _, line in sample):
        sample += first_few(dropwhile(lambda line: '"' not in line[1], filled()))
    # A sorted file starts with a single class, so labels inside lines are looked for in lines from all over it.
    draw = random.Random(0).random
    ends = ((number, line if len(line) < 2000 else line[:1000] + line[-1000:]) for number, line in filled())
    lines = [line for _, line in sorted(heapq.nsmallest(SAMPLE_ROWS, ends, lambda _: draw())) if line.strip()]
    options = replace(options, separator=options.separator or declared)
    dialect = _find_dialect(file.path, sample, lines, options, hints, named_as_table=suffix in (".csv", ".tsv"))

    def rows() -> Values:
        if isinstance(dialect, Dialect):
            return split_rows(written(), dialect, file.path, notices)
        return ((number, dialect(line.rstrip("\r\n"))) for number, line in written())

    layout = "table" if isinstance(dialect, Dialect) else "label_first"
    return Sheet(file.path, rows, layout="lines" if dialect == Dialect("\n", width=1) else layout, cell=file.tidied)


def _find_dialect(
    path: str,
    sample: Sequence[Line],
    lines: Sequence[str],
    options: TableOptions,
    hints: Hints,
    *,
    named_as_table: bool,
) -> Dialect | SplitLine:
    given, quote = options.separator, options.quotechar
    plain = Dialect("\n", '"' * named_as_table if quote is None else quote, width=1)
    holds_lists = all(line.startswith('"[') for _, line in sample[1:])  # such as chats, which have their labels inside
    if not lines or ((holds_lists or not hints.labelled) and hints.is_name(sample[0][1].strip('"'))):
        return plain
    marks = given or [mark for mark in _SEPARATORS if any(mark in line for _, line in sample)] or ","
    table = max((_with_best_quoting(sample, mark, quote, hints) for mark in marks), key=_Trial.rank)
    is_wide, starts_known = table.dialect.width > 1, are_known([line.split()[0] for line in lines], hints.labels)
    # One text that mentions the prefix does not make a fastText file.
    if given in (None, " ") and sum(bool(FASTTEXT_PREFIX.search(line)) for line in lines) > 0.1 * len(lines):
        return (
            table.dialect if not given and _has_fasttext_column(table, lines) else labelled_lines.split_fasttext(lines)
        )
    if given == " " and not quote:
        return labelled_lines.split_first_word if hints.labelled or not hints.labels or starts_known else plain
    if given:
        # Nobody quotes a text for holding a mark such as @, so only the one beside the label counts.
        is_wider = table.dialect.width > 2 and (table.has_header or table.regular_share > 0.8)
        for _, end, labels in () if given in _SEPARATORS or is_wider else labelled_lines.set_off_labels(lines, given):
            if 1 < len(set(labels)) <= len(labels) / 2:
                return replace(table.dialect, width=2, only=end)
        is_meant = hints.labelled or named_as_table or sum(given in line for line in lines) > len(lines) / 2
        return table.dialect if is_wide and is_meant else plain  # it may have been given for the training file
    if is_wide and _is_clearly_a_table(table, hints, named_as_table=named_as_table):
        return table.dialect
    if hints.trained.get("layout") == "label_first" and (starts_known if hints.labels else hints.labelled):
        return labelled_lines.split_first_word

    starts_with_labels = hints.labelled and labelled_lines.starts_with_labels(lines)
    for mark, end, labels in () if table.has_header else labelled_lines.set_off_labels(lines):
        if (hints.labelled or mark == hints.trained.get("separator")) and are_known(labels, hints.labels):
            return replace(plain, separator=mark, width=2, only=end)
        is_in_labels = starts_with_labels and end == "first" and re.match(r"\s*\S+[:./-]\w", lines[0])  # as DESC:manner
        if hints.labelled and 1 < len(set(labels)) <= len(labels) / 2 and not is_in_labels:
            problem = f"{path}: the labels seem to be set off by {shown(mark)}, as in {shown(lines[0], 120)}."
            raise Question(problem, {flag_value("separator", mark): {"separator": mark}}, "Otherwise save it as CSV.")
    if hints.labelled and not named_as_table and (starts_known or starts_with_labels):
        return labelled_lines.split_first_word
    return table.dialect if is_wide and (table.has_header or (hints.labelled and table.regular_share >= 0.5)) else plain


def _has_fasttext_column(table: _Trial, lines: Sequence[str]) -> bool:
    """Whether the labels are one column of a table that has a header, quoted fields or further columns."""
    if table.has_header and not FASTTEXT_PREFIX.search(lines[0]):
        return True
    marked = [column for column in table.columns if any(map(FASTTEXT_PREFIX.search, column))]
    is_column = len(marked) == 1 and all(FASTTEXT_PREFIX.match(word) for cell in marked[0] for word in cell.split())
    has_more = any('"' in line for line in lines) if table.dialect.width == 2 else not table.cuts_sentences
    return is_column and has_more and table.regular_share == 1


def _is_clearly_a_table(table: _Trial, hints: Hints, *, named_as_table: bool) -> bool:
    """A file to predict may well be plain sentences, such as "Hi,where is it" and "1,000 thanks"."""
    if table.has_header or table.regular_share < 0.8:
        return table.has_header and table.regular_share > 0.5
    if table.dialect.separator == "\t" or ((hints.labelled or named_as_table) and not table.cuts_sentences):
        return True
    first, second, *more = table.columns
    cuts_numbers = not more and sum(cell[:1].isdigit() for cell in second) > len(second) / 2
    has_ids = all(map(_ID.fullmatch, first)) and len(set(first)) == len(first) and not cuts_numbers
    return len(first) > 2 and (has_ids or any(are_known(column, hints.labels) for column in table.columns))


def _with_best_quoting(sample: Sequence[Line], separator: str, quote: str | None, hints: Hints) -> _Trial:
    """A CSV writer quotes every field that holds a quote, so bare ones show that it used none."""
    text = "\n".join(line for _, line in sample)
    fields = [field.strip() for field in re.split("[\t\n]", text) if '"' in field] if separator == "\t" else []
    has_bare_quotes = len(fields) >= 2 * sum(bool(re.fullmatch('"([^"]|"")*"', field)) for field in fields) > 0
    usual = [mark for mark in (["", '"', "'"] if has_bare_quotes else ['"', "", "'"]) if mark != separator]
    dialects = [Dialect(separator, mark) for mark in (usual if quote is None else [quote])]
    dialects += [replace(one, backslash=True) for one in dialects if one.quote and "\\" + one.quote in text]
    trials = (_try(sample, dialect, hints) for dialect in dialects)
    return max(trials, key=lambda trial: (hints.labelled and trial.dialect.width > 1, trial.regular_share))


def _try(sample: Sequence[Line], dialect: Dialect, hints: Hints) -> _Trial:
    """The dialect has no width yet, so no row is repaired and nothing is logged. A broken row is empty."""
    try:
        found = split_rows(((number, line + "\n") for number, line in sample), dialect, "", Notices())
        rows = [cells if isinstance(cells, list) else [] for _, cells in found]
    except UserError:
        rows = []
    header = next((at for at, row in enumerate(rows[:20]) if _is_header(row, at, hints)), None)
    rows = rows[header or 0 :]
    widths = Counter(len(row) for row in rows if len(row) > (header is not None))
    width = max(widths, key=widths.__getitem__, default=0)
    columns = [*zip(*(row for row in rows if len(row) == width), strict=True)]
    return _Trial(replace(dialect, width=width), columns, widths[width] / max(len(rows), 1), header)


def _is_header(row: Sequence[str], position: int, hints: Hints) -> bool:
    names = hints.count_names(cell.strip("\"'") for cell in row) if len(row) > 1 else 0
    return names > 1 or (names > 0 and position < 5 and all(len(cell.split()) <= 3 for cell in row))
