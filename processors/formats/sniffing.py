"""Finds a text file's separator and quote character, by trying each on its first lines."""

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
_EXCEL_SEPARATOR = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_CODE_FENCE = re.compile(r"```\w*\s*")

Lines = Sequence[tuple[int, str]]


@dataclass(frozen=True)
class _Trial:
    dialect: Dialect
    fit: float  # the share of rows that have the usual width
    named: bool  # one of the first rows has a column name
    prose: bool  # the separator is followed by a space, as in a sentence


def read_delimited(file: TextFile, suffix: str, options: TableOptions, hints: Hints, notices: Notices) -> Sheet:
    _, first = next(file.lines(), (1, ""))
    declared = _EXCEL_SEPARATOR.fullmatch(first)
    fenced = _CODE_FENCE.fullmatch(first)

    def lines() -> Iterator[tuple[int, str]]:
        found = islice(file.lines(), 1 if declared or fenced else 0, None)
        return (line for line in found if line[1].rstrip() != "```") if fenced else found

    separator = options.separator or (declared.group(1) if declared else None)
    dialect = _sniff(_first_lines(lines()), suffix, separator, options.quotechar, hints)

    def rows() -> Iterator[Row]:
        return split_rows(lines(), dialect, file.path, notices)

    if dialect.separator == " " and not dialect.quote:
        return Sheet(file.path, rows, layout="label_first")
    return Sheet(file.path, rows, layout="lines" if dialect == Dialect("\n", width=1) else "table")


def _first_lines(lines: Iterator[tuple[int, str]]) -> Lines:
    sample, size = [], 0
    for line in lines:
        if line[1].strip():
            sample.append(line)
            size += len(line[1])
            if len(sample) == SAMPLE_ROWS or size > SAMPLE_CHARS * (1 if len(sample) >= 30 else 10):
                break
    return sample


def _sniff(sample: Lines, suffix: str, separator: str | None, quote: str | None, hints: Hints) -> Dialect:
    is_table = suffix in (".csv", ".tsv")
    one_column = Dialect("\n", quote if quote is not None else '"' * is_table, width=1)
    if separator:
        # A separator that was given for the training file must not cut up plain lines to predict.
        if separator == " " and not quote:
            plain = (
                not hints.labelled
                and hints.labels
                and not _starts_with_labels(sample, replace(hints, label_first=True))
            )
            return one_column if plain else Dialect(" ", width=2)
        plain = not hints.labelled and sum(separator in line for _, line in sample) <= len(sample) / 2 and not is_table
        trial = _best_quoting(sample, separator, quote, hints)
        return one_column if plain or trial.dialect.width < 2 else trial.dialect
    if not sample or (not hints.labelled and hints.is_name(sample[0][1].strip('"'))):
        return one_column
    if all(line.lstrip().startswith("__label__") for _, line in sample):
        return Dialect(" ", width=2)

    trials = [_best_quoting(sample, mark, quote, hints) for mark in _SEPARATORS if any(mark in s for _, s in sample)]
    trials = [trial for trial in trials if trial.dialect.width > 1]
    sure = [trial for trial in trials if _is_convincing(trial, sample, is_table=is_table, labelled=hints.labelled)]
    if sure:
        return max(sure, key=lambda trial: (trial.named, trial.fit)).dialect
    if not is_table and _starts_with_labels(sample, hints):
        return Dialect(" ", width=2)
    likely = [trial for trial in trials if trial.named or (hints.labelled and trial.fit >= 0.5)]
    return max(likely, key=lambda trial: (trial.named, trial.fit)).dialect if likely else one_column


def _is_convincing(trial: _Trial, sample: Lines, *, is_table: bool, labelled: bool) -> bool:
    """A file to predict may well be plain sentences, so a weak pattern does not make it a table."""
    if trial.named:
        return trial.fit > 0.5
    if trial.fit < 0.8:
        return False
    if trial.prose:
        return is_table and len(sample) >= 8 and _has_plain_column(sample, trial)
    mark = trial.dialect.separator
    if labelled or mark == "\t":
        return True
    if len(sample) > 2:
        return is_table or _has_plain_column(sample, trial)
    return is_table and (mark == "," or not any(mark + " " in line for _, line in sample))


def _best_quoting(sample: Lines, separator: str, quote: str | None, hints: Hints) -> _Trial:
    text = "\n".join(line for _, line in sample)
    quotes = [quote] if quote is not None else ['"', "", "'"]
    dialects = [Dialect(separator, mark) for mark in quotes if mark != separator and (mark in text or mark != "'")]
    dialects = dialects or [Dialect(separator, "'")]
    dialects += [replace(one, backslash=True) for one in dialects if one.quote and "\\" + one.quote in text]
    if quote is None and _quotes_are_text(sample, separator):
        dialects.sort(key=lambda dialect: dialect.quote != "")
    trials = [_try(sample, dialect, hints) for dialect in dialects]
    return max(trials, key=lambda trial: (hints.labelled and trial.dialect.width > 1, trial.fit))


def _quotes_are_text(sample: Lines, separator: str) -> bool:
    """A CSV writer puts quotes around every field that holds one. Quotes in bare fields show that none was used."""
    fields = [field.strip() for _, line in sample if '"' in line for field in line.split(separator)]
    wrapped = sum(len(f) > 1 and f[0] == f[-1] == '"' and '"' not in f[1:-1].replace('""', "") for f in fields)
    return separator == "\t" and sum('"' in field for field in fields) >= 2 * wrapped > 0


def _rows(sample: Lines, dialect: Dialect) -> list[Sequence[str] | None]:
    """The sample's rows, None for a broken one. Nothing is repaired, and so nothing is logged."""
    try:
        found = split_rows(sample, replace(dialect, width=0), "", Notices())
        return [None if isinstance(cells, BadRow) else [str(cell) for cell in cells] for _, cells in found]
    except UserError:
        return [None]


def _try(sample: Lines, dialect: Dialect, hints: Hints) -> _Trial:
    rows = _rows(sample, dialect)
    header = next((i for i, row in enumerate(rows[:20]) if row and _is_header(row, i, hints)), None)
    rows = rows[header or 0 :]
    widths = Counter(len(row) for row in rows if row)
    if header is not None:
        widths.pop(1, None)
    width = max(widths, key=widths.__getitem__, default=0)
    # Two stray quotes hide the rows between them, which leaves the fit perfect; the splitter deals with that.
    fitting = [row for row in rows if row and len(row) == width]
    spaced = sum(dialect.separator + " " in line for _, line in sample) / max(len(sample), 1)
    prose = dialect.separator != "\t" and spaced > 0.5 and _is_prose(sample, dialect)
    return _Trial(replace(dialect, width=width), len(fitting) / max(len(rows), 1), header is not None, prose)


def _is_header(row: Sequence[str], position: int, hints: Hints) -> bool:
    names = hints.count_names(cell.strip("\"'") for cell in row)
    if len(row) < 2 or not names:
        return False
    return names > 1 or (position < 5 and all(len(cell.split()) <= 3 for cell in row[: used_width(row)]))


def _is_prose(sample: Lines, dialect: Dialect) -> bool:
    """Whether, outside quoted fields, the separator mostly comes before a space."""
    mark = dialect.separator
    tight = re.compile(re.escape(mark) + r"(?! )|(?:^|" + re.escape(mark) + r' )"')
    return sum(bool(tight.search(line)) for _, line in sample) < 0.5 * len(sample)


def _has_plain_column(sample: Lines, trial: _Trial) -> bool:
    """Whether a column holds single words throughout, as ids and labels do and parts of sentences do not."""
    rows = [row for row in _rows(sample, trial.dialect) if row and len(row) == trial.dialect.width]
    word = re.compile(r"[\w.:-]+", re.ASCII)
    return any(all(word.fullmatch(cell.strip()) for cell in column) for column in zip(*rows, strict=True))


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
