"""Outputs for each row from a model that never saw it.

The rows are divided into folds, and each fold is predicted by a model of the others. A dev set is the case of one fold.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from xltune.linear.blocks import Block
from xltune.linear.solver import Labelled
from xltune.processors import Example
from xltune.processors.duplicates import text_digest

ONLY_TEACHES = -1  # the fold of a row that may not be tested on
LINEAR_FOLDS = 10  # with fewer, a fold's model lacks enough rows to be worse than one of all rows


def fold_numbers(examples: Iterable[Example], folds: int, seed: int) -> np.ndarray:
    """Each example's fold. The texts of each label are dealt out in turn, and identical texts stay together."""
    digests, labels = [], {}
    for example in examples:
        digests.append(hashlib.blake2b(f"{seed}:".encode() + text_digest(example), digest_size=8).digest())
        labels[digests[-1]] = example.label
    dealt = {digest: turn % folds for turn, digest in enumerate(sorted(labels, key=lambda one: (labels[one], one)))}
    return np.array([dealt[digest] for digest in digests])


def with_dev(training_rows: int, dev_rows: int) -> np.ndarray:
    """The folds of training rows that are followed by dev rows."""
    return np.repeat([ONLY_TEACHES, 0], [training_rows, dev_rows])


def sides(folds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each fold, the places of the rows outside it and of those inside."""
    for fold in np.unique(folds[folds != ONLY_TEACHES]):
        yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def out_of_fold(block: Block, labelled: Labelled, folds: np.ndarray, teaching: np.ndarray | None = None) -> np.ndarray:
    """The logits of the rows that are tested, in their order. Only the rows at `teaching` are learnt from, if given."""
    logits = np.zeros((len(folds), max(1, len(labelled.task.labels))), np.float32)
    for outside, inside in sides(folds):
        if len(taught := outside if teaching is None else np.intersect1d(outside, teaching)):
            logits[inside] = block.logits(taught, labelled.at(taught), inside)
    return logits[folds != ONLY_TEACHES]
