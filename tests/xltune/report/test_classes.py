from dataclasses import astuple

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from xltune.report.classes import class_scores, confusion
from xltune.report.heatmap import heatmap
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


@pytest.mark.parametrize(("n", "shown"), [(77, 77), (120, 40)])
def test_confusion_matches_scikit_learn_in_its_own_order(outputs, n, shown):
    logits, targets = outputs("classification", 2000, n)
    full = confusion_matrix(targets, logits.argmax(axis=1))
    matrix = confusion(hits_of(logits.argmax(axis=1), targets, n), regroup=True)
    assert len(set(matrix.classes)) == shown
    np.testing.assert_array_equal(matrix.counts, full[np.ix_(matrix.classes, matrix.classes)])
    np.fill_diagonal(full, 0)
    assert [full[row, column] for row, column, _ in matrix.pairs] == sorted(full.ravel(), reverse=True)[:10]
    involved = full.sum(axis=0) + full.sum(axis=1)
    assert sorted(involved[matrix.classes]) == sorted(involved)[-shown:]


def test_confused_classes_become_neighbours():
    order = confusion(hits_of(np.array([3, 4, 5]), np.array([0, 1, 2]), 6), regroup=True).classes
    assert [abs(order.index(i) - order.index(i + 3)) for i in range(3)] == [1, 1, 1]


def test_multilabel_confusion_pairs_a_missed_label_with_a_spurious_one():
    found = hits_of(np.array([[1, 0, 1], [0, 0, 0]]), np.array([[1, 1, 0], [0, 1, 0]]), 3)
    matrix = confusion(found, regroup=False)
    assert matrix.counts.tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]
    drawn = heatmap(matrix, "abc")
    assert drawn.layers == [("main", 5, "M0 0h1v1h-1z"), ("wrong", 4, "M2 1h1v1h-1z")]
    assert drawn.notes[1] == (2, 1, 1, "b → c: 1 of 2")
