import numpy as np
import pytest

from tests.support.reports import outcome_of, report_of


@pytest.fixture
def outputs():
    """Logits and targets of a mediocre model. Rounding gives the ties that ranks must handle."""

    def make(kind, rows, n):
        random = np.random.default_rng(0)
        if kind == "regression":
            targets = random.integers(6, size=rows).astype(np.float32)
            signal = targets[:, None]
        elif kind == "multilabel":
            targets = (random.random((rows, n)) < 0.3).astype(np.int64)
            signal = 2 * targets - 1
        else:
            targets = random.integers(n, size=rows)
            signal = 2 * (np.arange(n) == targets[:, None])
        return (signal + random.normal(size=(rows, n)).round(1)).astype(np.float32), targets

    return make


@pytest.fixture
def outcome():
    return outcome_of


@pytest.fixture
def report():
    return report_of
