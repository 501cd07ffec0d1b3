import json

import pytest

from xltune.report.prediction_files import label_cell


@pytest.mark.parametrize(("separator", "split"), [(",", json.loads), ("|", lambda cell: cell.split("|"))])
@pytest.mark.parametrize("answer", [["food, drink", "café"], ["café"]])
def test_labels_that_hold_a_comma_can_be_told_apart(separator, split, answer):
    assert split(label_cell(answer, ("food, drink", "café"), separator)) == answer
