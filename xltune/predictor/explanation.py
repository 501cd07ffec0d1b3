"""Which words moved a prediction: the model reads the text again without each of them."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .column_model import ColumnModel
from .decision import Decider
from .feature_values import Feature
from .kinds import TaskKind, Threshold
from .reading import Item, Parts

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\U0001f300-\U0001faff"  # kana, Chinese and emoji: each character is a word
_PUNCTUATION = r"!-/:-@\[-`{-~¡«»¿،।\u2010-\u2027\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"
_LETTERS = rf"[^\s{_UNSPACED}{_PUNCTUATION}]+"  # not \w, which would split a word at each combining mark
WORD = re.compile(rf"[{_UNSPACED}]|{_LETTERS}(?:['’]{_LETTERS})*")
# A longer text loses groups of words first. Only the groups that matter most are then divided further.
_MOST_TRIALS, _GROUPS_KEPT = 32, 4
_TEXTS_AT_ONCE = 64


class Word(NamedTuple):
    word: str
    weight: float  # how far the prediction's log odds, or the predicted score, fall without the word


def explain(
    items: Iterable[Parts], logits_of: Callable[[list[Parts]], np.ndarray], kind: TaskKind, threshold: Threshold
) -> Iterator[list[Word]]:
    """For each item its words, the weightiest first. A word that is repeated goes everywhere at once."""
    items = iter(items)
    while chunk := list(itertools.islice(items, _TEXTS_AT_ONCE)):
        logits = logits_of(chunk)
        searches = [_Search(*one, kind) for one in zip(chunk, logits, kind.decide(logits, threshold), strict=True)]
        while waiting := [search for search in searches if search.groups]:
            found = logits_of([search.without(group) for search in waiting for group in search.groups])
            ends = np.cumsum([len(search.groups) for search in waiting])
            for search, own in zip(waiting, np.split(found, ends[:-1]), strict=True):
                search.take(own)
        yield from (sorted(search.words, key=lambda word: -kind.importance(word.weight)) for search in searches)


def explain_columns(
    items: Sequence[Item], of_text: np.ndarray, features: Sequence[Feature], columns: ColumnModel, decider: Decider
) -> Iterator[list[Word]]:
    """For each item its cells, such as `Age=3`. Each is weighed against the column's typical value."""
    kind = decider.kind
    for item, logits in zip(items, of_text, strict=True):
        rows = [list(item.values) for _ in range(len(features) + 1)]  # the last stays as it is
        for place, encoding in enumerate(columns.encodings):
            rows[place][place] = encoding.typical
        found = columns.logits(np.tile(logits, (len(rows), 1)), rows, kind).astype(np.float64)
        evidence = kind.evidence(found, kind.decide(found, decider.threshold)[-1])
        cells = (f"{one.name}={one.written(value)}" for one, value in zip(features, item.values, strict=True))
        yield [*map(Word, cells, (evidence[-1] - evidence[:-1]).tolist())]


def leading_words(words: Sequence[Word], kind: TaskKind, most: int = 3) -> list[str]:
    """The few that are worth showing."""
    least = max(1e-4, 0.1 * kind.importance(words[0].weight)) if words else 0.0
    return [word for word, weight in words[:most] if kind.importance(weight) >= least]


class _Search:
    def __init__(self, parts: Parts, logits: np.ndarray, decision: np.ndarray, kind: TaskKind) -> None:
        self._parts, self._kind, self._decision = parts, kind, decision
        self._whole = self._evidence(logits[None])[0]
        self._spelling = {word.casefold(): word for word in reversed(WORD.findall(" ".join(parts)))}
        self.groups = _divided([*reversed(self._spelling)], _MOST_TRIALS)  # to be tried next
        self.words: list[Word] = []

    def without(self, group: list[str]) -> Parts:
        gone = set(group)

        def kept(match: re.Match[str]) -> str:
            return "" if match[1].casefold() in gone else match[0]

        texts = (re.sub(rf" ?({WORD.pattern})", kept, part) for part in self._parts)
        return Item(texts, getattr(self._parts, "values", ()))

    def take(self, logits: np.ndarray) -> None:
        """`logits` has a row for each of `groups`."""
        tried = list(zip(self.groups, (self._whole - self._evidence(logits)).tolist(), strict=True))
        self.words += [Word(self._spelling[group[0]], weight) for group, weight in tried if len(group) == 1]
        ranked = [
            group for group, weight in sorted(tried, key=lambda one: -self._kind.importance(one[1])) if len(group) > 1
        ]
        self.groups = [
            part for group in ranked[:_GROUPS_KEPT] for part in _divided(group, _MOST_TRIALS // _GROUPS_KEPT)
        ]

    def _evidence(self, logits: np.ndarray) -> np.ndarray:
        return self._kind.evidence(logits.astype(np.float64), self._decision)


def _divided(words: list[str], most: int) -> list[list[str]]:
    count = min(most, len(words))
    return [words[len(words) * part // count : len(words) * (part + 1) // count] for part in range(count)]
