"""Encodes as much of a pool as there is time for, and more when it is asked to."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from xltune.labelling.class_names import in_words
from xltune.labelling.learner import Sample
from xltune.labelling.pool import MOST_TEXTS, Pool
from xltune.labelling.refining import Space
from xltune.predictor.familiarity import unit_length
from xltune.processors import Example
from xltune.processors.duplicates import text_digest

Encode = Callable[[Sequence[Example]], list[np.ndarray]]  # gives each encoder's vectors of the texts

_ENOUGH, _ENOUGH_A_CLASS = 3000, 80  # texts. More add little to the guesses.
_FIRST_CHARACTERS, _FIRST_ROWS = 12_000, 32
_READ_CHARACTERS = 1200  # about the most of a text that an encoder reads


class SampleReader:
    def __init__(self, pool: Pool, encode: Encode) -> None:
        """Labelled and unlabelled texts are read by turns, so that any first part has both."""
        labelled = [answer.example for answer in pool.answers.values() if answer.labels]
        others = [one for one in pool.texts if not ((its := pool.answers.get(text_digest(one))) and its.labels)]
        turns = itertools.chain.from_iterable(itertools.zip_longest(labelled, others))
        self._order = [*filter(None, turns)][:MOST_TEXTS]
        self._encode, self._seed = encode, pool.seed
        self._parts: list[list[np.ndarray]] = []
        self._names: dict[tuple[str, str], list[np.ndarray]] = {}
        self._sample: Sample | None = None
        self._row_seconds = 0.0
        self.total, self.done = len(self._order), 0
        self.enough = min(self.total, max(_ENOUGH, _ENOUGH_A_CLASS * len(pool.classes), 2 * len(labelled)))

    def read(self, wanted: int, seconds: float, progress: Callable[[int], None] = lambda _: None) -> None:
        """Up to so many texts in all. Each part is at most as large as all before it, which have shown the speed."""
        end, at_start = time.monotonic() + seconds, self.done
        while (count := min(wanted, self.total) - self.done) > 0:
            began = time.monotonic()
            if not self.done:
                sizes = np.cumsum([min(len(one.text_a), _READ_CHARACTERS) for one in self._order[:count]])
                count = min(count, max(_FIRST_ROWS, int(np.searchsorted(sizes, _FIRST_CHARACTERS))))
            else:
                affordable = int(min(count, (end - began) / max(self._row_seconds, 1e-9)))
                if affordable < min(count, _FIRST_ROWS) and self.done > at_start:
                    return
                count = min(count, self.done, max(affordable, _FIRST_ROWS))
            self._parts.append(self._encode(self._order[self.done : self.done + count]))
            self.done, self._row_seconds = self.done + count, (time.monotonic() - began) / count
            progress(count)

    def sample(self, classes: Mapping[str, str]) -> Sample:
        """Of the texts read so far. It is the same object until those or the classes change."""
        old = self._sample
        space = old.space if old and len(old.examples) == self.done else None
        if not (old and space and old.classes == tuple(classes)):
            self._sample = Sample(
                examples=self._order[: self.done],
                space=space or Space.of(self.vectors()),
                classes=tuple(classes),
                names=self.name_vectors(classes),
                seed=self._seed,
            )
        assert self._sample
        return self._sample

    def vectors(self) -> list[np.ndarray]:
        return [np.concatenate(parts) for parts in zip(*self._parts, strict=True)]

    def name_vectors(self, classes: Mapping[str, str]) -> list[np.ndarray]:
        """For each class, the mean over the texts that stand for it."""
        if new := {item: in_words(*item) for item in classes.items() if item not in self._names}:
            encoded = self._encode([Example("", text) for texts in new.values() for text in texts])
            ends = itertools.accumulate(map(len, new.values()))
            for (item, texts), end in zip(new.items(), ends, strict=True):
                self._names[item] = [unit_length(vectors[end - len(texts) : end]).mean(0) for vectors in encoded]
        return [np.stack(vectors) for vectors in zip(*(self._names[item] for item in classes.items()), strict=True)]
