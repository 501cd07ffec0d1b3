"""Which words moved a prediction: the model reads the text again without each of them. No TensorFlow."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xltune.data.batching import in_chunks
from xltune.predictor.kinds import TaskKind
from xltune.predictor.kinds.task_kind import Threshold
from xltune.processors import Example

Parts = Sequence[str]  # a text, or the two of a pair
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


def parts_of(example: Example) -> Parts:
    return [example.text_a] if example.text_b is None else [example.text_a, example.text_b]


def explain(
    items: Iterable[Parts], logits_of: Callable[[list[Parts]], np.ndarray], kind: TaskKind, threshold: Threshold
) -> Iterator[list[Word]]:
    """For each item its words, the weightiest first. A word that is repeated goes everywhere at once."""
    for chunk in in_chunks(items, _TEXTS_AT_ONCE):
        logits = logits_of(chunk)
        searches = [_Search(*one, kind) for one in zip(chunk, logits, kind.decide(logits, threshold), strict=True)]
        while waiting := [search for search in searches if search.groups]:
            found = logits_of([search.without(group) for search in waiting for group in search.groups])
            ends = np.cumsum([len(search.groups) for search in waiting])
            for search, own in zip(waiting, np.split(found, ends[:-1]), strict=True):
                search.take(own)
        yield from (sorted(search.words, key=lambda word: -_rank(word.weight, kind)) for search in searches)


def leading_words(words: Sequence[Word], kind: TaskKind, most: int = 3) -> list[str]:
    """The few that are worth showing."""
    least = max(1e-4, 0.1 * _rank(words[0].weight, kind)) if words else 0.0
    return [word for word, weight in words[:most] if _rank(weight, kind) >= least]


def _rank(weight: float, kind: TaskKind) -> float:
    """A score is explained by the words that lower it too."""
    return weight if kind.has_labels else abs(weight)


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

        return [re.sub(rf" ?({WORD.pattern})", kept, part) for part in self._parts]

    def take(self, logits: np.ndarray) -> None:
        """`logits` has a row for each of `groups`."""
        tried = list(zip(self.groups, (self._whole - self._evidence(logits)).tolist(), strict=True))
        self.words += [Word(self._spelling[group[0]], weight) for group, weight in tried if len(group) == 1]
        ranked = [
            group for group, weight in sorted(tried, key=lambda one: -_rank(one[1], self._kind)) if len(group) > 1
        ]
        self.groups = [
            part for group in ranked[:_GROUPS_KEPT] for part in _divided(group, _MOST_TRIALS // _GROUPS_KEPT)
        ]

    def _evidence(self, logits: np.ndarray) -> np.ndarray:
        """How strongly each row speaks for the prediction."""
        logits, decision = logits.astype(np.float64), self._decision
        if not self._kind.has_labels:
            return logits[:, 0]
        if self._kind.several_labels:
            return logits @ decision if decision.any() else -np.logaddexp.reduce(logits, 1)
        return logits[:, decision] - np.logaddexp.reduce(np.delete(logits, decision, 1), 1)


def _divided(words: list[str], most: int) -> list[list[str]]:
    count = min(most, len(words))
    return [words[len(words) * part // count : len(words) * (part + 1) // count] for part in range(count)]
