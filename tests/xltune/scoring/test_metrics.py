import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from xltune.predictor.kinds import KINDS
from xltune.processors import UserError
from xltune.scoring import guessing as metrics

pytestmark = pytest.mark.filterwarnings("error")


def binary(*margins):
    return np.array([[0.0, margin] for margin in margins], np.float32)


def column(*scores):
    return np.array(scores, np.float32)[:, None]


def test_probabilities_match_scipy_at_extreme_logits():
    logits = np.array([[1e4, -1e4, 0.0], [0.5, -1.0, 2.0], [-800.0, -801.0, -802.0]], np.float32)
    wide = logits.astype(np.float64)
    np.testing.assert_allclose(KINDS["classification"].probabilities(logits), special.softmax(wide, axis=1))
    np.testing.assert_allclose(KINDS["multilabel"].probabilities(logits), special.expit(wide))
    with pytest.raises(UserError, match="regression"):
        KINDS["regression"].probabilities(column(1))


def test_threshold_is_strict_and_leaves_three_classes_alone():
    assert KINDS["classification"].decide(binary(-1, 0, 0.5, 2)).tolist() == [0, 0, 1, 1]
    assert KINDS["classification"].decide(binary(-1, 0, 0.5, 2), 0.5).tolist() == [0, 0, 0, 1]
    logits = np.array([[0.0, 2.0, 1.0]], np.float32)
    assert KINDS["classification"].decide(logits, 5.0).tolist() == [1]
    assert KINDS["multilabel"].decide(logits, 1.0).tolist() == [[0, 1, 0]]
    assert KINDS["regression"].decide(column(2.5, -1), 5.0).tolist() == [2.5, -1]


def test_binary_scores():
    # 2 true positives, 1 missed, 1 false alarm, 3 true negatives. The two largest margins both give probability 1.
    scores = KINDS["classification"].score(binary(200, 1, -1.5, 100, -1, -2, -3), np.array([1, 1, 1, 0, 0, 0, 0]))
    assert tuple(scores) == KINDS["classification"].metric_names(2)
    assert list(scores.values()) == pytest.approx([5 / 7, (2 / 3 + 3 / 4) / 2, 5 / 12, 2 / 3, 9 / 12])


def test_macro_f1_passes_over_a_class_that_never_occurs():
    scores = KINDS["classification"].score(np.eye(4, dtype=np.float32)[[0, 1, 1, 2]], np.array([0, 0, 1, 1]))
    assert tuple(scores) == KINDS["classification"].metric_names(4)
    assert scores["eval_macro_f1"] == pytest.approx((2 / 3 + 1 / 2 + 0) / 3)


def test_regression_scores():
    scores = KINDS["regression"].score(column(1, 2, 6), np.array([1.0, 3.0, 2.0]))
    assert tuple(scores) == KINDS["regression"].metric_names(1)
    assert list(scores.values()) == pytest.approx([1 / np.sqrt(28), 0.5, 17 / 3])


def test_multilabel_scores():
    logits = np.array([[1, -1, -1], [1, 1, -1], [-1, -1, -1]], np.float32)
    scores = KINDS["multilabel"].score(logits, np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0]]))
    assert tuple(scores) == KINDS["multilabel"].metric_names(3)
    assert list(scores.values()) == pytest.approx([2 / 3, 1 / 3, 1 / 3])


def test_multilabel_with_one_label_scores_only_its_presence():
    scores = KINDS["multilabel"].score(column(1, 1, -1, -1), np.array([[1], [0], [0], [0]]))
    assert scores == pytest.approx({"eval_micro_f1": 2 / 3, "eval_macro_f1": 2 / 3, "eval_accuracy": 3 / 4})


@pytest.mark.parametrize(
    ("kind", "logits", "targets", "defined"),
    [
        ("classification", binary(-1), [0], {"accuracy", "macro_f1"}),
        ("classification", binary(1, -1), [1, 1], {"accuracy", "macro_f1", "f1"}),
        ("classification", binary(np.nan, 1), [0, 1], {"accuracy", "macro_f1", "f1", "mcc"}),
        ("classification", np.zeros((0, 2)), [], set()),
        ("regression", column(1), [2.0], {"mse"}),
        ("regression", column(1, 1), [1.0, 2.0], {"mse"}),
        ("regression", column(1, 2), [1.0, 1.0], {"mse"}),
        ("regression", column(np.inf, 2), [1.0, 2.0], set()),
        ("multilabel", -np.ones((2, 2)), [[0, 0], [0, 0]], {"accuracy"}),
    ],
)
def test_undefined_metrics_are_left_out(kind, logits, targets, defined):
    assert set(KINDS[kind].score(logits, np.array(targets))) == {f"eval_{name}" for name in defined}


def test_baselines():
    assert metrics.baseline("classification", np.array([1, 1, 1, 0]), 2) == pytest.approx(
        {"eval_accuracy": 3 / 4, "eval_macro_f1": 3 / 7, "eval_mcc": 0, "eval_f1": 6 / 7, "eval_auc": 0.5}
    )
    assert metrics.baseline("regression", np.array([1.0, 2.0, 6.0]), 1) == pytest.approx({"eval_mse": 14 / 3})
    # Answering with the second label wins on F1, and with no label on exact match.
    targets = np.array([[0, 0], [0, 0], [0, 1], [1, 1]])
    assert metrics.baseline("multilabel", targets, 2) == pytest.approx(
        {"eval_micro_f1": 4 / 7, "eval_macro_f1": 1 / 3, "eval_accuracy": 1 / 2}
    )


@pytest.mark.parametrize(
    ("kind", "logits", "targets", "phrases"),
    [
        ("classification", binary(-1, 1, 1), [0, 1, 1], []),
        ("classification", binary(1), [1], []),
        ("classification", binary(-1, -1, -1), [0, 1, 1], ['predicts "no" for every', "0.333 against 0.667"]),
        ("classification", binary(-1, -1, 1), [0, 1, 1], ['majority class, "yes": accuracy 0.667 against 0.667']),
        ("classification", binary(np.nan, 1), [0, 1], ["diverged"]),
        ("multilabel", -np.ones((2, 2)), [[1, 0], [0, 1]], ["no label", "micro F1 0.000 against 0.500"]),
        ("regression", column(1.1, 2.9), [1.0, 3.0], []),
        ("regression", column(0, 0), [1.0, 3.0], ["same score", "5.000 against 1.000"]),
    ],
)
def test_model_warnings(kind, logits, targets, phrases):
    found = metrics.model_warnings(kind, logits, np.array(targets), ("no", "yes"))
    for sentence, phrase in zip(found, phrases, strict=True):
        assert phrase in sentence


def test_names_and_directions_need_no_heavy_import():
    code = (
        "import sys; from xltune.scoring.guessing import *;"
        "assert [n for n in KINDS['regression'].metric_names(1) if lower_is_better(n)] == ['eval_mse'];"
        "assert not {'sklearn', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(metrics.__file__).parents[2])
