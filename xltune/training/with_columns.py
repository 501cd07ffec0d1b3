"""Joins `--feature_columns` to a target's calibrated logits, and measures what the text and the columns are worth."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.linear.blend import Blend, fit_blend
from xltune.linear.calibration import Calibration, calibrate
from xltune.linear.column_fit import fit_columns, most_column_rows
from xltune.linear.ngram_block import NGrams, affordable_rows
from xltune.linear.out_of_fold import ONLY_TEACHES, fold_numbers, out_of_fold
from xltune.linear.solver import Labelled
from xltune.model.trained import Trained
from xltune.predictor.column_model import ColumnModel, Values
from xltune.predictor.feature_values import Feature
from xltune.predictor.table_model import TableModel
from xltune.processors import Example
from xltune.scoring.outcome import Outcome
from xltune.training.fine_tuning import FineTuning
from xltune.training.finishing import Tested

_FOLDS, _TESTED_ROWS = 5, 2000


@dataclass(frozen=True, kw_only=True)
class Stack:
    """The rows that columns are fitted on."""

    features: Sequence[Feature]
    values: Values
    of_text: np.ndarray  # each row's logits, from a model that did not learn it
    labelled: Labelled
    folds: np.ndarray
    learnt: np.ndarray  # the places of those that the finished model may learn from

    def joined(self, of_text: Calibration, threshold: float | None) -> tuple[ColumnModel, Calibration, tuple[str, ...]]:
        """The model, its outputs on the tested rows, and the parts that won. If none did, the text's outputs stand."""
        fitted = fit_columns(self.features, self.values, self.of_text, self.labelled, self.folds, self.learnt)
        if not fitted.parts:
            return fitted.model, of_text, ()
        found = self._calibrated(fitted.logits, threshold)
        model, scale = fitted.model, np.float32(found.blend.encoder)
        model = dataclasses.replace(
            model,
            text_scale=float(scale * model.text_scale),
            kernel=scale * model.kernel,
            bias=scale * model.bias + np.float32(found.blend.offset),
            trees=model.trees and dataclasses.replace(model.trees, leaves=scale * model.trees.leaves),
        )
        return model, found, fitted.parts

    def alone(self, threshold: float | None) -> Calibration:
        """The outputs of the columns without the text."""
        fitted = fit_columns(self.features, self.values, None, self.labelled, self.folds, self.learnt)
        return self._calibrated(fitted.logits, threshold)

    @property
    def tested_targets(self) -> np.ndarray:
        return self.labelled.targets[self.folds != ONLY_TEACHES]

    def _calibrated(self, logits: np.ndarray, threshold: float | None) -> Calibration:
        return calibrate(self.labelled.task, logits, None, self.tested_targets, threshold)


def with_columns(
    trained: Trained,
    tested: Tested,
    training: FineTuning,
    dev: Split | None,
    features: Sequence[Feature],
    threshold: float | None,
) -> tuple[Trained, Tested, dict[str, Any]]:
    """For the first target. `tested` is of the `dev` rows, or without them of the folds of the training rows."""
    task, held = trained.model.task, tested.held
    stack, places = _stack(training, tested, dev, features)
    of_text = Calibration(Blend(), tuple(trained.model.head.thresholds), held.logits[places], held.guesses[places])
    columns, found, parts = stack.joined(of_text, threshold)
    examples = (dev or training.split).examples
    assert examples
    values = [one.row.values for one in _at(examples(), held.rows)]
    logits = columns.logits(held.logits, values, task.rules)  # which the fit has not seen, but for those at `places`
    guesses = task.rules.decide(logits, task.rules.thresholds(found.thresholds, threshold or 0.0)).copy()
    logits[places], guesses[places] = found.logits, found.guesses

    def score(own_logits: np.ndarray, own_guesses: np.ndarray) -> float | None:
        return Outcome(task, own_logits, own_guesses, stack.tested_targets).scores().get(task.metric)

    alone = stack.alone(threshold)
    worth = {
        "metric": task.metric,
        "text": score(held.logits[places], held.guesses[places]),
        "columns": score(alone.logits, alone.guesses),
        "both": score(found.logits, found.guesses),
        "parts": list(parts),
    }
    head = dataclasses.replace(trained.model.head, thresholds=found.thresholds)
    trained = dataclasses.replace(
        trained,
        model=dataclasses.replace(trained.model, head=head),
        table=TableModel(features=tuple(features), columns=columns),
    )
    return trained, dataclasses.replace(tested, held=dataclasses.replace(held, logits=logits, guesses=guesses)), worth


def _stack(
    training: FineTuning, tested: Tested, dev: Split | None, features: Sequence[Feature]
) -> tuple[Stack, np.ndarray]:
    """With the places, among the held-out rows, of those that it tests."""
    split, labelled, held, seed = training.split, training.labelled, tested.held, training.flags.seed
    task = labelled.task
    assert split.examples
    rows = np.random.default_rng([seed, 9]).permutation(affordable_rows(split.store, task, seed))
    rows = np.sort(rows[: most_column_rows(task)])
    if not dev and len(held.rows) < len(split.store):  # a sample of a large table has few of its latest rows
        rows = np.union1d(rows, np.random.default_rng(seed).permutation(held.rows)[:_TESTED_ROWS])
    examples, labelled, folds = _at(split.examples(), rows), labelled.at(rows), np.full(len(rows), ONLY_TEACHES)
    is_held = np.isin(rows, [] if dev else held.rows)
    of_text = np.zeros((len(rows), held.logits.shape[1]), np.float32)
    if not is_held.all():  # the run's model has learnt these rows, so a quick one of their tokens stands in for it
        quick = out_of_fold(
            NGrams.of(split.store.subset(rows)), labelled, fold_numbers(examples, _FOLDS, seed, tests_all=True)
        )
        of_text = np.asarray(
            fit_blend(task.rules, quick[:2000], None, labelled.targets[:2000]).logits(quick, None), np.float32
        )
    if dev and dev.examples:
        places = np.flatnonzero(Outcome(task, held.logits, held.guesses, held.targets).is_known)
        examples += _at(dev.examples(), held.rows[places])
        weights = None if labelled.weights is None else np.append(labelled.weights, np.ones(len(places)))
        labelled = Labelled(task, np.concatenate([labelled.targets, held.targets[places]]), weights)
        of_text, folds = np.concatenate([of_text, held.logits[places]]), np.append(folds, np.zeros(len(places), int))
    else:
        places = np.searchsorted(held.rows, rows[is_held])
        of_text[is_held], folds[is_held] = held.logits[places], held.folds[places]
    values = [one.row.values for one in examples]
    learnt = np.arange(len(rows))
    return Stack(
        features=features, values=values, of_text=of_text, labelled=labelled, folds=folds, learnt=learnt
    ), places


def _at(examples: Any, rows: np.ndarray) -> list[Example]:
    """`rows` are rising places."""
    return list(itertools.compress(examples, np.bincount(rows)))
