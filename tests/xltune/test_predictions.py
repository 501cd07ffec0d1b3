import json
from types import SimpleNamespace

import numpy as np
import pytest

from processors import Task
from tests.support import read_table
from xltune.results.predictions import write_predictions


@pytest.mark.parametrize(("separator", "split"), [(",", json.loads), ("|", lambda cell: cell.split("|"))])
def test_labels_that_hold_a_comma_can_be_told_apart(separator, split, tmp_path):
    task = Task("custom", "multilabel", ("food, drink", "café"), "eval_micro_f1", False)
    model = SimpleNamespace(task=task, backbone=SimpleNamespace(family=SimpleNamespace(name="bert")))
    answers = [["food, drink", "café"], ["café"]]
    trained = SimpleNamespace(model=model, answers=lambda _: answers)
    write_predictions(str(tmp_path), trained, "ab", np.zeros((2, 2)), separator)
    assert [split(row[1]) for row in read_table(tmp_path / "predictions.csv")[1:]] == answers
