from dataclasses import astuple

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from xltune.report.classes import Confusion, class_scores
from xltune.scoring.outcome import hits_of


@pytest.mark.parametrize(
    ("predictions", "targets", "expected"),
    [
        ([0, 0, 0], [0, 0, 1], [(0, 2, 2 / 3, 1, 0.8), (1, 1, None, 0, 0), (2, 0, None, None, None)]),
        ([[1, 1], [1, 0]], [[1, 0], [0, 0]], [(0, 1, 0.5, 1, 2 / 3), (1, 0, 0, None, 0)]),
        ([[1], [0], [0]], [[1], [1], [0]], [(0, 2, 1, 0.5, 2 / 3)]),
    ],
)
def test_class_scores_leave_out_what_is_undefined(predictions, targets, expected):
    scores = class_scores(np.array(predictions), np.array(targets), len(expected))
    assert [astuple(row) for row in scores] == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize("n", [5, 77])
def test_confusion_matches_scikit_learn(outputs, n):
    logits, targets = outputs("classification", 2000, n)
    guesses = logits.argmax(axis=1)
    full, found = confusion_matrix(targets, guesses), Confusion(hits_of(guesses, targets, n))
    np.testing.assert_array_equal(found.matrix()[0], full)
    np.fill_diagonal(full, 0)
    assert [full[row, column] for row, column, _ in found.pairs(10)] == sorted(full.ravel(), reverse=True)[:10]
    for row, column, _ in found.pairs(3):
        np.testing.assert_array_equal(
            found.rows_of(row, column), np.flatnonzero((targets == row) & (guesses == column))
        )


def test_multilabel_confusion_pairs_a_missed_label_with_a_spurious_one():
    found = Confusion(hits_of(np.array([[0, 0, 0], [1, 0, 1]]), np.array([[0, 1, 0], [1, 1, 0]]), 3))
    assert found.pairs(5) == [(1, 2, 1)] and found.rows_of(1, 2).tolist() == [1]
