"""What must hold of a recipe, whatever its numbers are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xltune.auto.recipe import Workload, contrastive_recipe, folded_recipe, frozen_recipe, single_recipe, with_steps
from xltune.processors import Task
from xltune.settings.parsing import build_settings, parse_flags

PLANNERS = st.sampled_from([single_recipe, folded_recipe, frozen_recipe, contrastive_recipe])


def workload(rows=1000, length=20, labels=4, pairs=False, token_seconds=2e-4, dev_rows=100, max_length=512):
    task = Task.of_kind("custom", "classification", tuple(map(str, range(labels))), pairs=pairs)
    sizes = {"lengths": np.full(50, length), "layers": 12, "size": 21, "max_length": max_length}
    return Workload(task=task, rows=rows, dev_rows=dev_rows, token_seconds=token_seconds, **sizes)


WORKLOADS = st.builds(
    workload,
    rows=st.integers(4, 10**6),
    length=st.integers(3, 5000),
    token_seconds=st.floats(1e-6, 1e-2),
    max_length=st.sampled_from([128, 384, 512]),
)


def flags_for(work, seconds=200, planner=single_recipe, **given):
    return with_steps(planner(work, seconds, given), work.layers, given)


@given(PLANNERS, WORKLOADS, st.floats(1, 1e5))
def test_the_flags_are_valid_the_steps_fit_and_the_length_is_the_encoders(planner, work, seconds):
    recipe, flags = planner(work, seconds, {}), flags_for(work, seconds, planner)
    assert build_settings(parse_flags(flags)).model.max_seq_length <= work.max_length
    assert flags["train_steps"] == 1 or flags["train_steps"] * recipe.step_seconds + recipe.other_seconds <= seconds


@given(PLANNERS, WORKLOADS, st.floats(1, 1e4), st.floats(1, 100))
def test_a_recipe_that_fits_also_fits_in_more_time(planner, work, seconds, factor):
    if planner(work, seconds, {}).needed_seconds <= 0.6 * seconds:  # the probe takes a share of any further time
        assert planner(work, seconds * factor, {}).fits


def test_more_time_reads_more_of_a_long_text_and_buys_more_folds():
    readings = [flags_for(workload(length=900), seconds) for seconds in (200, 2000, 20_000)]
    tokens = [900 if flags["truncation"] == "window" else flags["max_seq_length"] for flags in readings]
    folds = [flags_for(workload(dev_rows=0), seconds, folded_recipe)["folds"] for seconds in (150, 2000)]
    assert tokens[0] < tokens[1] < tokens[2] and folds[0] < folds[1]


def test_folds_are_paid_for():
    given = {"frozen_layers": 0, "folds": 4}
    once, in_folds = single_recipe(workload(), 1e4, {"frozen_layers": 0}), folded_recipe(workload(), 1e4, given)
    assert in_folds.step_seconds == pytest.approx((1 + 4 * 3 / 4) * once.step_seconds)  # each fold has 3/4 of the rows


def test_with_no_time_the_encoder_is_left_as_it_is_unless_a_flag_asks():
    assert flags_for(workload(), 3)["learning_rate"] == 0
    assert flags_for(workload(), 3, learning_rate=3e-5)["frozen_layers"] < 12


def test_given_flags_shape_the_rest():
    steps = [flags_for(workload(), 1e4, train_batch_size=size)["train_steps"] for size in (4, 8)]
    assert steps[0] == 2 * steps[1]
    assert flags_for(workload(length=900), ngrams=False).get("max_text_length") is None
    assert flags_for(workload(), calibrate=False)["ngrams"] is False
    assert "pooling" not in flags_for(workload(), summary_type="last")
    slow = workload(token_seconds=2e-3)
    assert "save_steps" in flags_for(slow, 900) and "save_steps" not in flags_for(slow, 900, early_stopping_patience=2)
