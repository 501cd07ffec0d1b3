"""Lines that carry their own labels: as the first word, after fastText's prefix, or beyond a mark such as @."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller

from xltune.processors.formats.delimited import End
from xltune.processors.labels import FASTTEXT_PREFIX, label_key
from xltune.processors.numerals import is_number

SplitLine = Callable[[str], list[str]]  # gives the label and the text, and nothing for a blank line
split_first_word: SplitLine = methodcaller("split", None, 1)

_MARK = re.compile(r"[^\w\s\"']")
_LABEL = re.compile(r"[+-]?\w\S{0,60}( \S{1,60}){0,2}")
_ENDS: tuple[End, ...] = ("last", "first")


def are_known(labels: Sequence[str], known: frozenset[str]) -> bool:
    return sum(label_key(label[:200]) in known for label in labels) >= 0.9 * len(labels)


def starts_with_labels(lines: Sequence[str]) -> bool:
    """Whether each line's first word looks like a label. Sentences repeat their first words too."""
    starts = [[*line.split(None, 1), ""] for line in lines]
    counts, lasts = Counter(start[0] for start in starts), Counter(line.split()[-1] for line in set(lines))
    if all(re.fullmatch(r"[+-]?[\d.]+", word) for word in counts):
        return True
    repeat = sum(count == 1 for count in counts.values()) <= 0.03 * len(lines) and len(counts) <= len(lines) / 2
    ends_with_labels = len(lasts) > 1 and all(count > 1 and word[-1].isalnum() for word, count in lasts.items())
    ends_in_comma = all(word[-1] in ",;" for word in counts)  # of a table with a space after its separator
    # "The box" starts a sentence, and so does "billing@The box", but not "billing The box" or "POS the box".
    sentences = sum(_MARK.split(first.rstrip(",;:"))[-1].istitle() and rest[:1].islower() for first, rest, *_ in starts)
    return repeat and not (ends_with_labels or ends_in_comma or sentences > len(lines) / 2)


def split_fasttext(lines: Sequence[str]) -> SplitLine:
    """Takes the labels from anywhere in a line. A mark that ends them all, as in `__label__a,text`, is left out."""
    starts = [line.split()[0] for line in lines if FASTTEXT_PREFIX.match(line.lstrip())]
    end = re.escape("".join(mark for mark in ",;|" if sum(mark in start for start in starts) > 0.9 * len(starts)))
    label = rf"{FASTTEXT_PREFIX.pattern}(?:(?![,;|]?{FASTTEXT_PREFIX.pattern})[^\s{end}])+"
    after = rf"(?: *[{end}])?" if end else ""
    labels = re.compile(rf"[,;|]?({label}(?:[\s,;|]*{label})*){after}", re.IGNORECASE)

    def split(line: str) -> list[str]:
        parts = [part.strip() for part in labels.split(line)]
        return [" ".join(parts[1::2]), " ".join(filter(None, parts[::2]))] if line.strip() else []

    return split


def set_off_labels(lines: Sequence[str], marks: str = "") -> Iterator[tuple[str, End, list[str]]]:
    """Each mark that sets off a label at one end of nearly every line, with that end and the labels."""
    counts = Counter(mark for line in lines if not is_number(line) for mark in set(_MARK.findall(line)))
    for mark in marks or sorted(mark for mark in counts if counts[mark] >= 0.9 * len(lines) and mark not in ",;|"):
        for end in _ENDS:
            parts = (line.split(mark)[0 if end == "first" else -1].strip() for line in lines if mark in line)
            labels = [label_key(part) for part in parts if _LABEL.fullmatch(part)]
            if len(labels) >= 0.9 * len(lines):
                yield mark, end, labels
