import numpy as np
import pytest

from xltune.modeling.specs import Spec


@pytest.mark.parametrize(
    ("start", "deviation", "limit"),
    [("normal", 1, None), ("truncated_normal", 0.8796, 2), ("uniform", 3**-0.5, 1)],  # in units of the scale
)
def test_random_starts_have_their_distribution(start, deviation, limit):
    value = Spec((300, 300), start, 0.02).draw("kernel", 0)
    assert value.dtype == np.float32
    assert (value.mean() / 0.02, value.std() / 0.02) == pytest.approx((0, deviation), abs=0.01)
    assert limit is None or 0.99 * limit < np.abs(value).max() / 0.02 <= limit + 1e-6


def test_a_start_depends_on_name_and_seed_alone():
    spec = Spec((8,), "normal", 1.0)
    assert len({spec.draw(name, seed).tobytes() for name, seed in [("a", 0), ("a", 0), ("b", 0), ("a", 1)]}) == 3
