"""The encoders that `--auto` chooses among."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from xltune.processors import Task


@dataclass(frozen=True)
class Candidate:
    name: str
    size: int  # millions of parameters outside the word table, which is what a token costs
    larger: "Candidate | None" = None  # a relative, which takes its place if there is time


_SENTENCES = "sentence-transformers"
# E5 is ahead on sentiment and topics, and the sentence-transformers models on intents, so both are tried.
ENGLISH = (
    Candidate("intfloat/e5-small-v2", 21, Candidate("intfloat/e5-base-v2", 85)),
    Candidate(f"{_SENTENCES}/all-MiniLM-L12-v2", 21, Candidate(f"{_SENTENCES}/all-mpnet-base-v2", 85)),
)
QUICK = Candidate(f"{_SENTENCES}/all-MiniLM-L6-v2", 11, ENGLISH[1].larger)
MULTILINGUAL = Candidate(
    f"{_SENTENCES}/paraphrase-multilingual-MiniLM-L12-v2",
    21,
    Candidate(f"{_SENTENCES}/paraphrase-multilingual-mpnet-base-v2", 85),
)

_QUICK_SECONDS = 75  # below this budget, trying two encoders would leave no time to train one
MANY_LABELS = 20  # then the labels are usually intents
_LETTER = re.compile(r"[^\W\d_]")


def is_beyond_latin(texts: Sequence[str]) -> bool:
    """Then no English encoder need be downloaded to see that it cannot read them."""
    letters = _LETTER.findall(" ".join(texts))
    return sum(letter > "\u024f" for letter in letters) > 0.3 * len(letters)


def first_english(task: Task, seconds: float) -> Candidate:
    """The one that is taken unless a rival proves better."""
    suits_sentences = task.pairs or len(task.labels) >= MANY_LABELS
    return QUICK if suits_sentences and seconds < _QUICK_SECONDS else ENGLISH[suits_sentences]


def rivals_of(first: Candidate, task: Task, seconds: float) -> list[Candidate]:
    """A probe cannot rank encoders that read a pair whole."""
    if first not in ENGLISH or task.pairs or seconds < _QUICK_SECONDS:
        return []
    return [other for other in ENGLISH if other != first]
