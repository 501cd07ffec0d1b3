"""Which rows to label next: typical ones, then unsure ones that are unlike each other, with random ones in between."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from xltune.labelling.answers import RANDOM_EVERY, lot
from xltune.labelling.learner import Learner
from xltune.processors import marks

_FEWEST_TYPICAL, _MOST_TYPICAL = 24, 100  # between these, one for each class
_CANDIDATES = 2000  # the least sure rows, among which the unlike ones are sought


@dataclass(frozen=True)
class Pick:
    row: int  # of the sample
    chosen_as: str


def for_a_person(learner: Learner, count: int) -> list[Pick]:
    """Any first part of them has its share of random rows.

    A fixed share of the texts is set aside by lot, to be drawn from and never chosen. Were the random rows drawn from
    what choosing leaves, they would lack the hard ones, and flatter the score.
    """
    sample = learner.sample
    done = {row: answer for row, answer in learner.answered.items() if answer.was_shown}
    lots = {row: lot(example, sample.seed) for row, example in enumerate(sample.examples) if row not in done}
    set_aside = sorted((row for row, number in lots.items() if number % RANDOM_EVERY == 0), key=lots.__getitem__)
    drawn, chosen = (Pick(row, marks.RANDOM) for row in set_aside), _chosen(learner, lots.keys() - set(set_aside))
    turns = [answer.chosen_as for answer in done.values() if answer.chosen_as not in ("", marks.GUIDE)]
    picks, randoms = list[Pick](), turns.count(marks.RANDOM)
    for turn in range(len(turns) + 1, len(turns) + count + 1):
        first, second = (drawn, chosen) if randoms < turn // RANDOM_EVERY else (chosen, drawn)
        if not (pick := next(first, None) or next(second, None)):
            break
        picks.append(pick)
        randoms += pick.chosen_as == marks.RANDOM
    return picks


def for_a_model(learner: Learner, count: int, failed: Collection[int] = ()) -> list[Pick]:
    """None is random, since a language model's labels give no score."""
    open_rows = set(range(len(learner.sample.examples))) - learner.answered.keys() - set(failed)
    return [*itertools.islice(_chosen(learner, open_rows), count)]


def _chosen(learner: Learner, open_rows: set[int]) -> Iterator[Pick]:
    taught = [row for row, answer in learner.answered.items() if answer.guides]
    typical = _typical(learner, open_rows, taught)
    yield from (Pick(row, marks.TYPICAL) for row in typical)
    yield from (Pick(row, marks.UNSURE) for row in _unsure(learner, open_rows - set(typical), taught + typical))


def _typical(learner: Learner, open_rows: set[int], taught: list[int]) -> list[int]:
    """The row nearest to the centre of each cluster that has no label yet."""
    sample = learner.sample
    wanted = min(int(np.clip(len(sample.classes), _FEWEST_TYPICAL, _MOST_TYPICAL)), max(1, len(sample.examples) // 5))
    if len(taught) >= wanted:
        return []
    clusters = (rows.tolist() for rows in sample.space.clusters(wanted) if not np.isin(rows, taught).any())
    return [row for rows in clusters for row in itertools.islice(filter(open_rows.__contains__, rows), 1)]


def _unsure(learner: Learner, open_rows: set[int], taught: list[int]) -> Iterator[int]:
    """Each next row has the most doubt between its two likeliest classes, times its distance from the labelled rows."""
    texts, rows = learner.sample.space.texts, np.array(sorted(open_rows), int)
    top = np.sort(learner.probabilities[rows], 1)[:, -2:]
    doubts = 1 - (top[:, 1] - top[:, 0])
    order = np.argsort(-doubts, kind="stable")
    for start in range(0, len(order), _CANDIDATES):
        part = order[start : start + _CANDIDATES]
        vectors, worth = texts[rows[part]], doubts[part] + 1e-6
        nearness, is_taken = (vectors @ texts[taught].T).max(1, initial=0), np.zeros(len(part), bool)
        for _ in part:
            best = int(np.where(is_taken, -1, worth * (1 - nearness)).argmax())
            yield int(rows[part[best]])
            is_taken[best], nearness = True, np.maximum(nearness, vectors @ vectors[best])
