import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from xltune.scoring.cut_offs import coverage, most_recall, recall_threshold, unknown_below


def test_the_curve_counts_rows_and_the_advice_has_wilsons_margin():
    confidences, is_right = (
        np.repeat([0.55, 0.75, 0.96], [20, 30, 50]),
        np.repeat([0, 1, 0, 1, 1], [10, 10, 3, 27, 50]) > 0,
    )
    found = coverage(confidences, is_right)
    rows = {cut.confidence: cut for cut in found.curve}
    assert [(rows[at].coverage, rows[at].accuracy) for at in (0, 0.7, 0.95)] == [(1, 0.87), (0.8, 77 / 80), (0.5, 1)]
    assert 0.99 not in rows
    expected = stats.binomtest(77, 80).proportion_ci(2 * stats.norm.cdf(1) - 1, "wilson").low
    assert rows[0.7].assured == pytest.approx(expected)
    assert {target: cut and cut.confidence for target, cut in found.advice.items()} == {
        0.8: 0,
        0.9: 0.56,
        0.95: 0.76,
        0.99: None,
    }


@pytest.mark.parametrize("rows", [150, 1000])
def test_a_cut_off_keeps_its_accuracy_on_most_samples(rows):
    """Confidences are even from 0.7 to 1, and true. So the accuracy above a cut-off is known."""
    rng, kept = np.random.default_rng(0), []
    for _ in range(60):
        confidences = rng.uniform(0.7, 1, rows)
        if cut := coverage(confidences, rng.random(rows) < confidences).keeping(0.9):
            kept.append((1 + max(0.7, cut.confidence)) / 2)
    assert len(kept) > 50 and np.mean(np.array(kept) >= 0.9) > 0.7 and 0.9 < np.mean(kept) < 0.94


@pytest.mark.parametrize("positives", [22, 200])
def test_a_threshold_keeps_its_recall_on_most_samples(positives):
    rng = np.random.default_rng(0)
    recalls = stats.norm.sf([recall_threshold(rng.normal(size=positives), 0.9) for _ in range(500)])
    assert np.mean(recalls >= 0.9) > 0.8 and recalls.mean() < 0.96


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=60))
def test_the_recall_that_is_offered_can_be_had_and_no_more(margins):
    margins, most = np.array(margins), most_recall(len(margins))
    assert (margins > recall_threshold(margins, most)).all() and recall_threshold(margins, most + 1e-6) is None


def test_unknown_rows_move_the_cut_off_the_more_there_are():
    def cut(unknown_rows):
        familiarity = np.concatenate([np.linspace(0.41, 1, 100), np.linspace(0, 0.39, unknown_rows)])
        return unknown_below(familiarity, familiarity > 0.4, familiarity < 0.4)

    assert cut(0) < cut(3) < cut(30) < cut(3000) == pytest.approx(0.4, abs=0.005)
