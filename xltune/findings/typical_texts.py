"""A few texts that stand for what is unfamiliar in a file. The strangest ones would mostly be junk."""

import math
from collections import Counter
from collections.abc import Sequence

from xltune.predictor.explanation import WORD


def typical_texts(unfamiliar: Sequence[str], familiar: Sequence[str], most: int = 5) -> list[int]:
    """Places in `unfamiliar`. Each text has the word that best marks those which the texts before it do not cover."""
    left = {place: _words(text) for place, text in enumerate(unfamiliar)}
    elsewhere = Counter(word for text in familiar for word in _words(text))
    found: list[int] = []
    while left and len(found) < most:
        marks = {
            word: count * math.log(count / len(left) / ((elsewhere[word] + 1) / (len(familiar) + 2)))
            for word, count in Counter(word for words in left.values() for word in words).items()
        }
        best = max(sorted(marks), key=marks.__getitem__, default=None)
        group = [place for place, words in left.items() if best is None or best in words]
        shared = Counter(word for place in group for word in left[place])
        likeness = {place: sum(map(shared.__getitem__, left[place])) / (len(left[place]) + 3) for place in group}
        found.append(max(group, key=likeness.__getitem__))
        left = {place: words for place, words in left.items() if place not in likeness}
    return found


def _words(text: str) -> set[str]:
    return set(WORD.findall(text.casefold()))
