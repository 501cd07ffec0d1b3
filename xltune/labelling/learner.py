"""What is guessed of a pool at one moment. It needs only vectors, and no TensorFlow."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xltune.labelling.answers import Answer
from xltune.labelling.refining import Labels, Space, from_names, with_labels
from xltune.processors import Example, marks
from xltune.processors.duplicates import text_digest


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """The texts that have been encoded, and what the names alone say of them."""

    examples: Sequence[Example]
    space: Space
    classes: tuple[str, ...]
    names: Sequence[np.ndarray]  # each encoder's vectors of the classes
    seed: int = 0

    @cached_property
    def rows(self) -> dict[bytes, int]:
        """By text digest, in the order of `examples`."""
        return {text_digest(example): row for row, example in enumerate(self.examples)}

    @cached_property
    def prior(self) -> np.ndarray:
        return from_names(self.space, self.names)


@dataclass(frozen=True, eq=False)
class Learner:
    sample: Sample
    answers: Mapping[bytes, Answer]

    @cached_property
    def answered(self) -> dict[int, Answer]:
        """By row of the sample, the oldest first."""
        return {self.sample.rows[key]: answer for key, answer in self.answers.items() if key in self.sample.rows}

    @cached_property
    def probabilities(self) -> np.ndarray:
        """[rows, classes]. The labels of the rows that test have no part in them."""
        number = {name: index for index, name in enumerate(self.sample.classes)}
        entries = [
            (row, number[name], answer.by == marks.PERSON, answer.chosen_as != marks.UNSURE)
            for row, answer in self.answered.items()
            if answer.guides
            for name in answer.labels
        ]
        rows, classes, is_sure, is_ordinary = np.array(entries, int).reshape(-1, 4).T
        return with_labels(self.sample.space, self.sample.prior, Labels(rows, classes, is_sure > 0, is_ordinary > 0))

    @cached_property
    def guesses(self) -> list[str]:
        return [self.sample.classes[index] for index in self.probabilities.argmax(1).tolist()]

    def likeliest(self, row: int, count: int) -> list[str]:
        order = np.argsort(-self.probabilities[row], kind="stable")[:count]
        return [self.sample.classes[index] for index in order]

    def without_latest(self, count: int) -> "Learner":
        """As it was before the last so many labels that guide it."""
        latest = set([key for key, answer in self.answers.items() if answer.guides][-count:])
        return dataclasses.replace(self, answers={key: one for key, one in self.answers.items() if key not in latest})
