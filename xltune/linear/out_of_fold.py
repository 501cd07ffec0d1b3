"""Outputs for each row from a model that never saw it.

The rows are divided into folds, and each fold is predicted by a model of the others. A dev set is the case of one fold.
"""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from xltune.linear.blocks import Block
from xltune.linear.solver import Labelled, one_thread_each
from xltune.predictor.onnx_predictor import usable_cores
from xltune.processors import Example
from xltune.processors.sides import family_of

ONLY_TEACHES = -1  # the fold of a row that may not be tested on
_MOST_FITS = 4  # at once
LINEAR_FOLDS = 10  # with fewer, a fold's model lacks enough rows to be worse than one of all rows


def fold_numbers(examples: Iterable[Example], folds: int, seed: int, *, tests_all: bool = False) -> np.ndarray:
    """Each example's fold. The families of each label are dealt out in turn.

    `tests_all` is for folds that give no score, so that the rows which only teach get one too.
    """
    keys: list[bytes | None] = []
    labels = {}
    for example in examples:
        key = hashlib.blake2b(f"{seed}:".encode() + family_of(example), digest_size=8).digest()
        keys.append(key if tests_all or not example.row.only_teaches else None)
        if keys[-1]:
            labels[key] = example.label
    dealt = {key: turn % folds for turn, key in enumerate(sorted(labels, key=lambda one: (labels[one], one)))}
    return np.array([dealt[key] if key else ONLY_TEACHES for key in keys], int)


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

    def fill(outside: np.ndarray, inside: np.ndarray) -> None:
        if len(taught := outside if teaching is None else np.intersect1d(outside, teaching)):
            logits[inside] = block.logits(taught, labelled.at(taught), inside)

    # A fit keeps to one core, so several run at once. Each would restore the limit while another still needs it.
    with one_thread_each(), ThreadPoolExecutor(min(_MOST_FITS, usable_cores() or 1)) as pool:
        list(pool.map(lambda pair: fill(*pair), sides(folds)))
    return logits[folds != ONLY_TEACHES]
