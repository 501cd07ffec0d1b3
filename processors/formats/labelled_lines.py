"""Lines that carry their own labels: as the first word, after fastText's prefix, or beyond a mark such as @."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.delimited import End
from xltune.processors.labels import FASTTEXT_PREFIX, label_key
from xltune.processors.numerals import is_number

SplitLine = Callable[[str], list[str]]  # gives the label and the text, and nothing for a blank line

_MARK = re.compile(r"[^\w\s\"']")
_LABEL = re.compile(r"[+-]?\w\S{0,60}( \S{1,60}){0,2}")
_ENDS: tuple[End, ...] = ("last", "first")


def split_first_word(line: str) -> list[str]:
    return line.split(None, 1)


def starts_with_known_labels(lines: Sequence[str], hints: Hints) -> bool:
    return are_known([FASTTEXT_PREFIX.sub("", line.split(None, 1)[0][:200]) for line in lines], hints)


def starts_with_labels(lines: Sequence[str]) -> bool:
    """Whether each line's first word looks like a label. Sentences repeat their first words too."""
    counts = Counter(line.split(None, 1)[0] for line in lines)
    if all(re.fullmatch(r"[+-]?[\d.]+", word) for word in counts):
        return True
    if sum(count == 1 for count in counts.values()) > 0.03 * len(lines) or len(counts) > len(lines) / 2:
        return False
    lasts = Counter(line.split()[-1] for line in set(lines))
    ends_with_labels = len(lasts) > 1 and all(count > 1 and word[-1].isalnum() for word, count in lasts.items())
    ends_in_comma = all(word[-1] in ",;" for word in counts)  # of a table with a space after its separator
    return not (ends_with_labels or ends_in_comma or sum(map(_starts_a_sentence, lines)) > len(lines) / 2)


def _starts_a_sentence(line: str) -> bool:
    """As "The box" does, and "billing@The box", but not "billing The box" or "POS the box"."""
    first, rest = [*line.split(None, 1), ""][:2]
    return _MARK.split(first.rstrip(",;:"))[-1].istitle() and rest[:1].islower()


def are_known(labels: Sequence[str], hints: Hints) -> bool:
    return sum(label_key(label) in hints.labels for label in labels) >= 0.9 * len(labels)


def has_fasttext_labels(lines: Sequence[str]) -> bool:
    """A line may have no label, but one text that mentions the prefix does not make a fastText file."""
    return sum(bool(FASTTEXT_PREFIX.search(line)) for line in lines) > 0.1 * len(lines)


def split_fasttext(lines: Sequence[str]) -> SplitLine:
    """Takes the labels from anywhere in a line. A mark that ends them all, as in `__label__a,text`, is left out."""
    starts = [line.split()[0] for line in lines if FASTTEXT_PREFIX.match(line.lstrip())]
    ends = [mark for mark in ",;|" if sum(mark in start for start in starts) > 0.9 * len(starts)]
    end = re.escape("".join(ends))
    label = rf"{FASTTEXT_PREFIX.pattern}(?:(?![,;|]?{FASTTEXT_PREFIX.pattern})[^\s{end}])+"
    after = rf"(?: *[{end}])?" if end else ""
    labels = re.compile(rf"[,;|]?({label}(?:[\s,;|]*{label})*){after}", re.IGNORECASE)

    def split(line: str) -> list[str]:
        parts = [part.strip() for part in labels.split(line)]
        return [" ".join(parts[1::2]), " ".join(filter(None, parts[::2]))] if line.strip() else []

    return split


def labelled_end(lines: Sequence[str], mark: str) -> End | None:
    """The end of the lines at which the mark sets off a label, if it does."""
    for end in _ENDS:
        labels = [label_key(part) for part in _parts_at(end, lines, mark) if _LABEL.fullmatch(part)]
        if len(labels) >= 0.9 * len(lines) and 1 < len(set(labels)) <= len(labels) / 2:
            return end
    return None


def is_inside_first_word(lines: Sequence[str], mark: str) -> bool:
    """Whether the mark is part of labels such as DESC:manner, with which the lines start."""
    inside = re.compile(rf"\s*\S+{re.escape(mark)}\w")
    return mark in ":.-/" and any(map(inside.match, lines)) and starts_with_labels(lines)


def place_of_known_labels(lines: Sequence[str], marks: Sequence[str], hints: Hints) -> tuple[str, End] | None:
    """A model's own labels show where they are set off, so that no flag is needed."""
    places = ((mark, end) for mark in marks for end in _ENDS)
    return next(((mark, end) for mark, end in places if are_known(_parts_at(end, lines, mark), hints)), None)


def frequent_marks(lines: Sequence[str]) -> list[str]:
    """The punctuation that nearly every line has."""
    counts = Counter(mark for line in lines if not is_number(line) for mark in set(_MARK.findall(line)))
    return sorted(mark for mark, count in counts.items() if count >= 0.9 * len(lines))


def _parts_at(end: End, lines: Sequence[str], mark: str) -> list[str]:
    parts = (line.partition(mark)[0] if end == "first" else line.rpartition(mark)[2] for line in lines if mark in line)
    return [part.strip()[:200] for part in parts]
