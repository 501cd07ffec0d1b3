"""The rows that further targets and feature columns are fitted on."""

import numpy as np
import pytest

from tests.support.wide_tables import texts_of, tickets
from xltune.data.cache import Split
from xltune.linear.blend import Blend
from xltune.linear.calibration import Calibration
from xltune.linear.solver import Labelled
from xltune.predictor.feature_values import Feature
from xltune.processors import Task, UserError
from xltune.training.further_rows import FurtherRows
from xltune.training.with_columns import Stack

ROWS = 400


def further_rows(labelled, **flags):
    """From a sample of every tenth row."""
    hazards = [("fire", "glass")[row % 2] if row in labelled else None for row in range(ROWS)]
    table = tickets(ROWS).assign(day=range(ROWS), hazard=hazards)
    texts = texts_of(train_file=table, label_column="label,hazard", valid_fraction=0, **flags)
    return FurtherRows.of(texts, Split(None, None, texts.stream("train")), None, np.arange(0, ROWS, 10), None)


def test_a_sample_keeps_the_labels_of_a_mostly_blank_target():
    found = further_rows(labelled := range(1, ROWS, 15))
    assert found.in_train[found.targets[0].rows].tolist() == [*labelled]


def test_a_sample_has_enough_of_the_latest_rows():
    assert (further_rows(range(ROWS), time_column="day").in_train >= 0.8 * ROWS).sum() == 40


@pytest.mark.parametrize(("labelled", "cause"), [(range(100), "None of the latest"), (range(350, ROWS), "Only the")])
def test_a_target_needs_early_and_late_labels_to_be_scored_by_time(labelled, cause):
    with pytest.raises(UserError, match=cause):
        further_rows(labelled, time_column="day")


def test_columns_that_get_no_say_change_no_answer():
    rng = np.random.default_rng(0)
    logits, values = rng.normal(size=(100, 1)).astype(np.float32), rng.normal(size=(100, 1)).tolist()
    task = Task.of_kind("custom", "regression", (), pairs=False)
    labelled = Labelled(task, task.rules.targets((logits[:, 0] + rng.normal(size=100)).tolist(), ()))
    places = {"folds": np.arange(100) % 5, "learnt": np.arange(100)}
    stack = Stack(features=[Feature("noise", "number")], values=values, of_text=logits, labelled=labelled, **places)
    model, found, parts = stack.joined(Calibration(Blend(), (), logits, task.rules.decide(logits)), None)
    assert not parts and np.array_equal(found.logits, logits)
    assert np.array_equal(model.logits(logits, values, task.rules), logits)
