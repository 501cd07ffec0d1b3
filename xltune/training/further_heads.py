"""Finishes the further targets. Each gets a probe of the model's vectors, and then all that the first target gets."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from xltune.linear.blocks import Vectors
from xltune.linear.calibration import calibrate
from xltune.linear.nesting import labels_that_go_together
from xltune.linear.ngram_block import NGrams
from xltune.linear.out_of_fold import ONLY_TEACHES
from xltune.predictor.feature_values import Feature
from xltune.predictor.table_model import Target
from xltune.processors import Task
from xltune.processors.errors import shown
from xltune.scoring.held_out import HeldOut
from xltune.training.further_rows import FurtherRows, TargetRows
from xltune.training.with_columns import Stack

log = logging.getLogger("xltune")
_USUAL_FAMILIARITY = 0.5  # for a row that the first target did not test


def further_heads(
    rows: FurtherRows,
    vectors: np.ndarray,
    folds: np.ndarray,
    of_folds: Sequence[np.ndarray] | None,
    first: tuple[Task, HeldOut],
    features: Sequence[Feature],
    *,
    with_ngrams: bool,
) -> list[tuple[Target, HeldOut]]:
    """`of_folds` has each target's logits by the folds' own encoders, if those were trained."""
    task, held = first
    is_dev = len(rows.examples) > rows.learnt
    own_places = rows.learnt + np.arange(rows.in_dev) if is_dev else np.flatnonzero(np.isin(rows.in_train, held.rows))
    held_places = held.rows if is_dev else np.searchsorted(held.rows, rows.in_train[own_places])
    familiarity = np.full(len(folds), _USUAL_FAMILIARITY)
    if held.familiarity is not None:
        familiarity[own_places] = held.familiarity[held_places]

    has_label = np.flatnonzero([one.label is not None for one in rows.examples[: rows.learnt]])
    labels = task.rules.targets([rows.examples[row].label for row in has_label], task.labels)
    earlier = [(task, _spread(task.rules.classes(labels), has_label, len(folds)))]
    guesses = [_spread(task.rules.classes(held.guesses[held_places]), own_places, len(folds))]
    block, found = NGrams.of(rows.store) if with_ngrams else None, []
    for number, own in enumerate(rows.targets):
        logits = of_folds[number] if of_folds else own.out_of_fold(Vectors(vectors), folds)
        target, tested, logits = _head(rows, own, vectors, logits, block, folds, features)
        kind, learnt = own.labelled.task.rules, own.where(own.rows < rows.learnt)
        classes = _spread(kind.classes(learnt.labelled.targets), learnt.rows, len(folds))
        target = dataclasses.replace(target, nests=_nests(earlier, own, classes))
        decided = target.guesses(logits, [one[tested.rows] for one in guesses])[0]
        earlier.append((own.labelled.task, classes))
        guesses.append(_spread(kind.classes(decided), tested.rows, len(folds)))
        outputs = HeldOut(
            data=held.data,
            rows=tested.rows,
            folds=folds[tested.rows],
            targets=tested.labelled.targets,
            logits=logits,
            guesses=decided,
            familiarity=familiarity[tested.rows],
        )
        found.append((target, outputs))
    return found


def _head(
    rows: FurtherRows,
    own: TargetRows,
    vectors: np.ndarray,
    of_probe: np.ndarray,
    block: NGrams | None,
    folds: np.ndarray,
    features: Sequence[Feature],
) -> tuple[Target, TargetRows, np.ndarray]:
    """The head, the rows that test it, and its logits for those."""
    task, learnt, tested = (
        own.labelled.task,
        own.where(own.rows < rows.learnt),
        own.where(folds[own.rows] != ONLY_TEACHES),
    )
    of_ngrams = own.out_of_fold(block, folds)[tested.rows] if block else None
    found = calibrate(task, of_probe[tested.rows], of_ngrams, tested.labelled.targets, None)
    probe, blend = Vectors(vectors).fit(learnt.rows, learnt.labelled), found.blend
    target = Target(
        name=own.name,
        kind=task.kind,
        labels=task.labels,
        metric=task.metric,
        kernel=np.asarray(blend.encoder * probe.kernel, np.float32),
        bias=np.asarray(blend.encoder * probe.bias + blend.offset, np.float32),
    )
    if block and blend.ngrams:
        lexicon, linear = block.fit(learnt.rows, learnt.labelled)
        kernel, bias = (
            np.asarray(blend.ngrams * linear.kernel, np.float32),
            np.asarray(target.bias + blend.ngrams * linear.bias, np.float32),
        )
        target = dataclasses.replace(target, lexicon=lexicon, ngram_kernel=kernel, bias=bias)
    if features:
        own_folds = folds[own.rows]
        of_text = np.zeros((len(own.rows), len(target.bias)), np.float32)
        if (own_folds == ONLY_TEACHES).any():
            inner = np.where(folds == ONLY_TEACHES, np.arange(len(folds)) % 5, ONLY_TEACHES)
            of_text = np.asarray(learnt.out_of_fold(Vectors(vectors), inner)[own.rows], np.float32)
        of_text[own_folds != ONLY_TEACHES] = found.logits
        columns, found, _ = Stack(
            features=features,
            values=[rows.examples[row].row.values for row in own.rows],
            of_text=of_text,
            labelled=own.labelled,
            folds=own_folds,
            learnt=np.arange(len(learnt.rows)),
        ).joined(found, None)
        target = dataclasses.replace(target, columns=columns)
    return dataclasses.replace(target, thresholds=found.thresholds), tested, found.logits


def _spread(classes: np.ndarray | None, places: np.ndarray, count: int) -> np.ndarray:
    """The class of each of `count` rows, or -1 where it has none."""
    found = np.full(count, -1)
    found[places] = -1 if classes is None else classes
    return found


def _nests(
    earlier: Sequence[tuple[Task, np.ndarray]], own: TargetRows, classes: np.ndarray
) -> tuple[tuple[int, np.ndarray], ...]:
    found = []
    for number, (task, theirs) in enumerate(earlier):
        both, shape = (theirs >= 0) & (classes >= 0), (len(task.labels), len(own.labelled.task.labels))
        if both.any() and (together := labels_that_go_together(theirs[both], classes[both], shape)) is not None:
            log.info("%s nests with target %d, so its answers will agree with that one's.", shown(own.name), number + 1)
            found.append((number, together))
    return tuple(found)
