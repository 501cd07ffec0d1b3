"""The encoders that `--auto` chooses among."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from xltune.data.tokenizers.tokenizer import Tokenizer
from xltune.processors import Task


@dataclass(frozen=True)
class Candidate:
    name: str
    size: int  # millions of parameters outside the word table, which is what a token costs
    larger: "Candidate | None" = None  # a relative, which takes its place if there is time


# E5 is ahead on sentiment and topics, and the sentence-transformers models on intents, so both are tried.
ENGLISH = (
    Candidate("intfloat/e5-small-v2", 21, Candidate("intfloat/e5-base-v2", 85)),
    Candidate("sentence-transformers/all-MiniLM-L12-v2", 21, Candidate("sentence-transformers/all-mpnet-base-v2", 85)),
)
QUICK = Candidate("sentence-transformers/all-MiniLM-L6-v2", 11)
MULTILINGUAL = Candidate("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 21)
_QUICK_SECONDS = 75  # below this budget, trying two encoders would leave no time to train one
_MANY_LABELS = 20  # then the labels are usually intents
_MOST_ENGLISH_PIECES = 1.45  # tokens a word. English has 1.05 to 1.3, and French, Spanish and German 1.6 or more.
_WORD = re.compile(r"[^\W\d_]+")


def first_candidate(texts: Sequence[str], seconds: float, task: Task) -> Candidate:
    letters = "".join(_WORD.findall(" ".join(texts)))
    if sum(letter > "\u024f" for letter in letters) > 0.3 * len(letters):  # beyond the Latin alphabets
        return MULTILINGUAL
    if seconds < _QUICK_SECONDS and (task.pairs or len(task.labels) >= _MANY_LABELS):
        return QUICK
    return ENGLISH[1 if task.pairs else 0]


def rivals_of(first: Candidate, tokenizer: Tokenizer, texts: Sequence[str], seconds: float) -> list[Candidate]:
    """The others that are worth a try, given how the first one's vocabulary reads the texts."""
    if first == MULTILINGUAL:
        return []
    words = _WORD.findall(" ".join(texts))
    is_foreign = sum(map(len, tokenizer.encode([" ".join(words)]))) > _MOST_ENGLISH_PIECES * len(words)
    if is_foreign or sum(not word.isascii() for word in words) > 0.03 * len(words):
        return [MULTILINGUAL]
    return [] if first == QUICK or seconds < _QUICK_SECONDS else [ENGLISH[1]]
