import numpy as np
import pytest
import tensorflow as tf

from tests.support.tiny import noise
from xltune.modeling.ops.mode import Mode

LAYOUTS = pytest.mark.parametrize("padded", [False, True])


def mask(mode, rate=0.1, shape=(500, 128)):
    return mode.dropout(tf.ones(shape), rate).numpy()


def correlation(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1])


@LAYOUTS
@pytest.mark.parametrize("rate", [0.003, 0.1, 0.37, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(padded, rate):
    masks = np.stack([mask(Mode(padded, noise=noise(step=step)), rate) for step in range(30)])
    assert (masks == 0).mean() == pytest.approx(rate, abs=0.005 * np.sqrt(rate * (1 - rate)))
    np.testing.assert_allclose(masks[masks != 0], 1 / (1 - rate), rtol=1e-5)
    assert np.abs((masks == 0).mean((0, 1)) - rate).max() < 0.025  # of every column


@LAYOUTS
def test_masks_depend_on_seed_step_and_stream_alone(padded):
    first = mask(Mode(padded, noise=noise(7, 3, 2)))
    tf.random.set_seed(99)
    np.testing.assert_array_equal(mask(Mode(padded, noise=noise(7, 3, 2))), first)
    for other in (noise(8, 3, 2), noise(7, 4, 2), noise(7, 3, 3), noise(7, 2, 3)):
        assert correlation(mask(Mode(padded, noise=other)), first) < 0.02


@LAYOUTS
def test_places_rows_and_neighbours_drop_independently(padded):
    mode = Mode(padded, noise=noise())
    first, second = mask(mode), mask(mode)
    assert correlation(first, second) < 0.02
    assert correlation(first[1:], first[:-1]) < 0.02
    assert correlation(first[:, 1:], first[:, :-1]) < 0.02


@LAYOUTS
def test_one_pass_may_use_several_rates(padded):
    mode = Mode(padded, noise=noise())
    assert [round(float((mask(mode, rate) == 0).mean()), 1) for rate in (0.1, 0.5, 0.1)] == [0.1, 0.5, 0.1]


@LAYOUTS
@pytest.mark.parametrize("shape", [(1,), (0, 5), (3, 7), (2, 3, 5, 5)])
def test_the_gradient_is_the_same_mask(padded, shape):
    x = tf.fill(shape, 2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        dropped = Mode(padded, noise=noise()).dropout(x, 0.5)
    assert dropped.shape == shape
    np.testing.assert_array_equal(tape.gradient(dropped, x), dropped / 2)


def test_nothing_is_dropped_without_noise_or_at_rate_zero():
    assert (mask(Mode()) == 1).all()
    assert (mask(Mode(noise=noise()), 0.0) == 1).all()
