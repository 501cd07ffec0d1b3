import numpy as np
import pytest
from scipy import special, stats

from xltune.predictor.kinds import kind_named
from xltune.scoring.guessing import guessing_notes, guessing_scores
from xltune.scoring.verdict import Baseline, verdict

pytestmark = pytest.mark.filterwarnings("error")


def binary(*margins):
    return np.array([[0.0, margin] for margin in margins], np.float32)


def column(*scores):
    return np.array(scores, np.float32)[:, None]


def test_probabilities_match_scipy_at_extreme_logits():
    logits = np.array([[1e4, -1e4, 0.0], [0.5, -1.0, 2.0], [-800.0, -801.0, -802.0]], np.float32)
    wide = logits.astype(np.float64)
    np.testing.assert_allclose(kind_named("classification").probabilities(logits), special.softmax(wide, axis=1))
    np.testing.assert_allclose(kind_named("multilabel").probabilities(logits), special.expit(wide))


def test_threshold_is_strict_and_leaves_three_classes_alone():
    assert kind_named("classification").decide(binary(-1, 0, 0.5, 2)).tolist() == [0, 0, 1, 1]
    assert kind_named("classification").decide(binary(-1, 0, 0.5, 2), 0.5).tolist() == [0, 0, 0, 1]
    logits = np.array([[0.0, 2.0, 1.0]], np.float32)
    assert kind_named("classification").decide(logits, 5.0).tolist() == [1]
    assert kind_named("multilabel").decide(logits, 1.0).tolist() == [[0, 1, 0]]
    assert kind_named("regression").decide(column(2.5, -1), 5.0).tolist() == [2.5, -1]


def test_binary_scores():
    # 2 true positives, 1 missed, 1 false alarm, 3 true negatives. The two largest margins both give probability 1.
    scores = kind_named("classification").score(binary(200, 1, -1.5, 100, -1, -2, -3), np.array([1, 1, 1, 0, 0, 0, 0]))
    assert tuple(scores) == kind_named("classification").metric_names(2)
    assert list(scores.values()) == pytest.approx(
        [5 / 7, (2 / 3 + 3 / 4) / 2, 5 / 12, 2 / 3, 9 / 12, (1 + 2 / 3 + 3 / 5) / 3]
    )


def test_macro_f1_passes_over_a_class_that_never_occurs():
    scores = kind_named("classification").score(np.eye(4, dtype=np.float32)[[0, 1, 1, 2]], np.array([0, 0, 1, 1]))
    assert tuple(scores) == kind_named("classification").metric_names(4)
    assert scores["eval_macro_f1"] == pytest.approx((2 / 3 + 1 / 2 + 0) / 3)


def test_regression_scores():
    scores = kind_named("regression").score(column(1, 2, 6), np.array([1.0, 3.0, 2.0]))
    assert tuple(scores) == kind_named("regression").metric_names(1)
    assert list(scores.values()) == pytest.approx([1 / np.sqrt(28), 0.5, 17 / 3, 5 / 3])


def test_multilabel_scores():
    logits = np.array([[1, -1, -1], [1, 1, -1], [-1, -1, -1]], np.float32)
    scores = kind_named("multilabel").score(logits, np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0]]))
    assert tuple(scores) == kind_named("multilabel").metric_names(3)
    assert list(scores.values()) == pytest.approx([2 / 3, 1 / 3, 1 / 3])


def test_multilabel_with_one_label_scores_only_its_presence():
    scores = kind_named("multilabel").score(column(1, 1, -1, -1), np.array([[1], [0], [0], [0]]))
    assert scores == pytest.approx({"eval_micro_f1": 2 / 3, "eval_macro_f1": 2 / 3, "eval_accuracy": 3 / 4})


@pytest.mark.parametrize(
    ("kind", "logits", "targets", "defined"),
    [
        ("classification", binary(-1), [0], {"accuracy", "macro_f1"}),
        ("classification", binary(1, -1), [1, 1], {"accuracy", "macro_f1", "f1"}),
        ("classification", binary(np.nan, 1), [0, 1], {"accuracy", "macro_f1", "f1", "mcc"}),
        ("classification", np.zeros((0, 2)), [], set()),
        ("regression", column(1), [2.0], {"mse", "mae"}),
        ("regression", column(1, 1), [1.0, 2.0], {"mse", "mae"}),
        ("regression", column(1, 2), [1.0, 1.0], {"mse", "mae"}),
        ("regression", column(np.inf, 2), [1.0, 2.0], set()),
        ("multilabel", -np.ones((2, 2)), [[0, 0], [0, 0]], {"accuracy"}),
    ],
)
def test_undefined_metrics_are_left_out(kind, logits, targets, defined):
    assert set(kind_named(kind).score(logits, np.array(targets))) == {f"eval_{name}" for name in defined}


def test_f1_is_of_the_rarer_class_whichever_way_it_sorts(outcome):
    for rare in (0, 1):
        never = outcome("classification", np.eye(2)[[1 - rare] * 40], [rare] + [1 - rare] * 39)
        assert (never.positive, never.scores()["eval_f1"]) == (rare, 0)


def test_baselines(outcome):
    def guessing(kind, targets, outputs):
        return guessing_scores(outcome(kind, np.zeros((len(targets), outputs)), targets))

    assert guessing("classification", [1, 1, 1, 0], 2) == pytest.approx(
        {"eval_accuracy": 3 / 4, "eval_macro_f1": 3 / 7, "eval_mcc": 0, "eval_f1": 0, "eval_auc": 0.5}
        | {"eval_average_precision": 1 / 4}
    )
    assert guessing("regression", np.array([1.0, 2.0, 6.0]), 1) == pytest.approx({"eval_mse": 14 / 3, "eval_mae": 2})
    # Answering with the second label wins on F1, and with no label on exact match.
    targets = np.array([[0, 0], [0, 0], [0, 1], [1, 1]])
    assert guessing("multilabel", targets, 2) == pytest.approx(
        {"eval_micro_f1": 4 / 7, "eval_macro_f1": 1 / 3, "eval_accuracy": 1 / 2}
    )


@pytest.mark.parametrize(
    ("kind", "logits", "targets", "phrases"),
    [
        ("classification", binary(-1, 1, 1), [0, 1, 1], []),
        ("classification", binary(1), [1], []),
        ("classification", binary(-1, -1, -1), [0, 1, 1], ["predicts 'no' for every", "0.333 against 0.667"]),
        ("classification", binary(-1, -1, 1), [0, 1, 1], ['"Majority class"): accuracy 0.667 against 0.667']),
        ("multilabel", -np.ones((2, 2)), [[1, 0], [0, 1]], ["no label", "micro_f1 0.000 against 0.500"]),
        ("regression", column(1.1, 2.9), [1.0, 3.0], []),
        ("regression", column(0, 0), [1.0, 3.0], ["0.0 for every row", "mae 2.000 against 1.000"]),
    ],
)
def test_model_warnings(outcome, kind, logits, targets, phrases):
    found = guessing_notes(outcome(kind, logits, targets, ("no", "yes")))
    for sentence, phrase in zip(found, phrases, strict=True):
        assert phrase in sentence


@pytest.mark.parametrize(
    ("ours", "theirs", "phrase"), [(4, 8, "cannot be told from"), (2, 30, "is beaten by"), (30, 2, "The model beats")]
)
def test_a_verdict_needs_more_than_chance(outcome, ours, theirs, phrase):
    """Of 100 rows, each model alone is right on so many."""
    rows = np.arange(100)
    model, rival = (
        outcome("classification", np.eye(2)[is_wrong.astype(int)], 0 * rows)
        for is_wrong in (rows < theirs, rows >= 100 - ours)
    )
    assert (stats.binomtest(ours, ours + theirs).pvalue > 0.05) == (phrase == "cannot be told from")
    assert phrase in verdict([Baseline.of("TF-IDF", rival, model, 900, 900)])
