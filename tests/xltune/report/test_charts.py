import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from xltune.report.charts import Axis, curves, scatter


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=3))
def test_an_axis_holds_its_values_and_a_few_ticks(values):
    axis = Axis.covering(np.array(values))
    places = [*axis.place(np.array(values)), *(at for at, _ in axis.ticks)]
    assert all(-0.01 <= at <= 100.01 for at in places)
    assert 2 <= len(axis.ticks) <= 7


def test_curves_skip_values_that_are_not_finite():
    chart = curves({"Training": [(0, 2.0), (5, np.nan), (10, 1.0)], "Scored rows": []}, 5)
    assert [series.line for series in chart.series] == ["M0 0L100 100"]
    assert chart.marker == 50
    assert curves({"Training": [(1, 2.0), (2, np.inf)], "Scored rows": [(2, 1.0)]}, 2) is None


def test_scatter_puts_labels_across_and_predictions_up():
    assert scatter(np.array([0.0, 10.0]), np.array([2.0, 10.0])).cloud == [(0.7, "M0 80h.01M100 0h.01")]
