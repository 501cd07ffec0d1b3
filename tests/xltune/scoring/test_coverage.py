import numpy as np
import pytest
from scipy import stats

from xltune.scoring.cut_offs import coverage


def test_the_table_counts_rows_and_the_advice_has_wilsons_margin():
    confidences, is_right = (
        np.repeat([0.55, 0.75, 0.96], [20, 30, 50]),
        np.repeat([0, 1, 0, 1, 1], [10, 10, 3, 27, 50]) > 0,
    )
    found = coverage(confidences, is_right)
    rows = {cut.confidence: cut for cut in found.table}
    assert [(rows[at].coverage, rows[at].accuracy) for at in (0, 0.7, 0.95)] == [(1, 0.87), (0.8, 77 / 80), (0.5, 1)]
    assert 0.99 not in rows
    expected = stats.binomtest(77, 80).proportion_ci(2 * stats.norm.cdf(1) - 1, "wilson").low
    assert rows[0.7].assured == pytest.approx(expected)
    assert {target: cut and cut.confidence for target, cut in found.advice.items()} == {
        0.9: 0.56,
        0.95: 0.76,
        0.99: None,
    }
