"""Predictions for training rows, each from cheap models that never saw its label."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xltune.linear.blend import fit_blend
from xltune.linear.folds import fold_numbers
from xltune.linear.probe import fit_probe
from xltune.linear.solver import Linear, fit_linear, most_rows, usual_penalty
from xltune.linear.tfidf import tfidf_features
from xltune.processors import Example, Task, UserError
from xltune.scoring.guessing import probability_of

Fit = Callable[[Any, np.ndarray], Linear]  # of features and targets
_FOLDS = 5
_LEAST_ODDS = 0.05  # of a trusted row's label against the likeliest
_LEAST_ERRORS = 2.0  # a score is doubted from this many times the typical error


def out_of_fold_logits(examples: Sequence[Example], vectors: np.ndarray | None, task: Task, seed: int) -> np.ndarray:
    """A blend of two linear models: on TF-IDF, and on a frozen encoder's `vectors` if there are any.

    Among classes there is a second round, which does not learn from the rows that the first found most doubtful.
    """
    targets, folds = (
        task.rules.targets([one.label for one in examples], task.labels),
        fold_numbers(examples, _FOLDS, seed),
    )
    if not folds.any():
        raise UserError(
            "--do_audit judges each text by the others, but all rows have the same one. Check --text_column."
        )
    models: list[tuple[Any, Fit]] = [] if vectors is None else [(vectors, partial(fit_probe, task=task))]
    if (words := tfidf_features(examples, [], task)) is not None:
        models.append((words, partial(fit_linear, task=task, inverse_penalty=usual_penalty(task))))
    if not models:
        raise UserError("--do_audit finds no words in the texts. Check --text_column.")

    def blended(trusted: np.ndarray) -> np.ndarray:
        found = np.zeros((len(models), len(examples), max(1, len(task.labels))), np.float32)
        for (logits, (features, fit)), fold in itertools.product(zip(found, models, strict=True), np.unique(folds)):
            if len(known := trusted[folds[trusted] != fold][: most_rows(task)]):
                logits[folds == fold] = fit(features[known], targets[known]).logits(features[folds == fold])
        sample, second = trusted[: most_rows(task) // 20], found[1] if len(models) > 1 else None
        blend = fit_blend(task.rules, found[0][sample], None if second is None else second[sample], targets[sample])
        return blend.logits(found[0], second)

    logits = blended(rows := np.random.default_rng([seed, 7]).permutation(len(examples)))
    if not task.rules.has_labels or task.rules.several_labels:
        return logits
    return blended(rows[logits[rows, targets[rows]] - logits[rows].max(1) > np.log(_LEAST_ODDS)])


def doubts(task: Task, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose label the logits speak against, worst first, and how strongly, from 0 to 1."""
    kind, decisions = task.rules, task.rules.decide(logits)
    if kind.has_labels:
        scores = 1 - probability_of(kind, logits, targets)
        rows = np.flatnonzero((decisions != targets).reshape(len(targets), -1).any(1))
    else:
        errors = np.abs(decisions - targets) / (np.sqrt(np.mean(np.square(decisions - targets))) or 1.0)
        scores, rows = errors / (1 + errors), np.flatnonzero(errors > _LEAST_ERRORS)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    return rows, scores[rows]
