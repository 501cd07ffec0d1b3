from dataclasses import astuple

import numpy as np

from xltune.predictor.kinds import kind_named
from xltune.report.lengths import bands


def test_bands_are_even_and_split_at_the_limit():
    lengths = np.arange(1, 61)
    found = bands(lengths <= 30, lengths, 40)
    assert [astuple(band) for band in found] == [(1, 20, False, 20, 1), (21, 40, False, 20, 0.5), (41, 60, True, 20, 0)]


def test_regression_bands_give_the_mean_absolute_error():
    found = bands(kind_named("regression").row_scores(np.array([1.0, -2.0]), np.zeros(2)), np.array([9, 9]), 8)
    assert [astuple(band) for band in found] == [(9, 9, True, 2, 1.5)]
