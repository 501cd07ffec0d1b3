"""Familiarity, on vectors that are drawn around known centres."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from xltune.linear.regions import fit_familiarity, fit_region
from xltune.predictor.familiarity import Familiarity, unit_length

CENTRES = np.random.default_rng(0).normal(size=(12, 48))


def drawn(classes, rows, seed):
    rng = np.random.default_rng(seed)
    vectors = CENTRES[rng.choice(classes, rows)] + rng.normal(0, 0.7, (rows, 48))
    return vectors @ CENTRES[:8].T / 10, vectors


@pytest.fixture(scope="module")
def familiarity():
    region, (logits, vectors) = fit_region(drawn(range(8), 300, 1)[1]), drawn(range(8), 600, 2)
    return fit_familiarity(region, region.signs(vectors), logits, np.ones(8, bool))


def test_it_is_even_on_known_rows_and_low_on_others(familiarity):
    known, others = familiarity.of(*drawn(range(8), 500, 3)), familiarity.of(*drawn(range(8, 12), 500, 4))
    assert stats.kstest(known, "uniform").statistic < 0.1
    assert roc_auc_score([1] * 500 + [0] * 500, [*known, *others]) > 0.99 and others.min() > 0


def test_it_is_stored_whole_and_holds_no_one_rows_vector(familiarity):
    stored, rows = Familiarity.from_bytes(familiarity.to_bytes()), drawn(range(12), 20, 5)
    np.testing.assert_array_equal(stored.of(*rows), familiarity.of(*rows))
    assert (unit_length(drawn(range(8), 300, 1)[1]) @ stored.region.prototypes.T).max() < 0.97
