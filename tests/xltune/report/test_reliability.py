import numpy as np
import pytest
from scipy import special
from sklearn.calibration import calibration_curve

from xltune.predictor.kinds import kind_named
from xltune.report.reliability import calibration


@pytest.mark.parametrize(("kind", "n"), [("classification", 2), ("classification", 5), ("multilabel", 3)])
def test_bins_match_scikit_learn(outputs, kind, n):
    logits, targets = outputs(kind, 5000, n)
    softmax = special.softmax(logits.astype(float), axis=1)
    if kind == "multilabel":
        true, stated = targets.ravel(), special.expit(logits.astype(float)).ravel()
    else:
        true, stated = (targets, softmax[:, 1]) if n == 2 else (logits.argmax(axis=1) == targets, softmax.max(axis=1))
    bins = calibration(kind_named(kind), logits, targets)
    np.testing.assert_allclose(
        (bins.observed, bins.stated), calibration_curve(true, stated, n_bins=10, strategy="uniform")
    )


def test_error_weighs_bins_by_their_size():
    logits = np.log([[0.05, 0.95]] * 3 + [[0.75, 0.25]])
    bins = calibration(kind_named("classification"), logits, np.array([1, 1, 0, 0]))
    assert bins.error == pytest.approx(3 / 4 * (0.95 - 2 / 3) + 1 / 4 * 0.25)
