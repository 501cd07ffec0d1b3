import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

from xltune.linear.blocks import Vectors
from xltune.linear.learning_curve import curve, error_left_by_doubling
from xltune.linear.solver import Labelled
from xltune.processors import Task


def error(logits, targets):
    return float(np.mean(logits.argmax(1) != targets))


@pytest.mark.parametrize(("classes", "width", "distance"), [(20, 60, 0.45), (2, 3, 0.6)], ids=["hungry", "satisfied"])
def test_the_estimate_is_near_what_twice_the_rows_give_scikit_learn(classes, width, distance):
    random, rows = np.random.default_rng(0), 400
    targets = np.arange(12_000) % classes
    vectors = distance * random.normal(size=(classes, width))[targets] + random.normal(size=(len(targets), width))

    def true_error(count):
        fits = (
            RidgeClassifier(300).fit(vectors[at : at + count], targets[at : at + count]) for at in range(0, 4000, 800)
        )
        return np.mean([1 - fit.score(vectors[4000:], targets[4000:]) for fit in fits])

    task = Task.of_kind("custom", "classification", tuple(map(str, range(classes))), pairs=False)
    errors = curve(Vectors(vectors[:rows]), Labelled(task, targets[:rows]), np.arange(rows) // classes % 4, error)
    now, then = true_error(rows), true_error(2 * rows)
    assert (now - then > 0.025) == (classes == 20)
    assert now * error_left_by_doubling(errors, 1.0) == pytest.approx(then, abs=0.02)


def test_a_curve_that_does_not_fall_promises_nothing_and_a_sample_promises_less():
    assert error_left_by_doubling(np.array([0.2, 0.25]), 1.0) == error_left_by_doubling(np.zeros(2), 1.0) == 1
    assert error_left_by_doubling(np.array([0.4, 0.1]), 1.0) < error_left_by_doubling(np.array([0.4, 0.1]), 0.25) < 1
