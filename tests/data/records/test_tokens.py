from dataclasses import replace

import numpy as np
import pytest

from xltune.data.features import BERT_LAYOUT, XLNET_LAYOUT
from xltune.data.records.tokens import TokenSchema, describe_records, padded_length, read_labelled
from xltune.processors import Task, UserError

SCHEMA = TokenSchema(layout=BERT_LAYOUT, vocab_size=10, segments=2, max_length=4)
TASK = Task("custom", "classification", ("0", "1"), "eval_accuracy", pairs=True)
GOOD = {"input_ids": [2, 9, 3, 0], "input_mask": [1, 1, 1, 0], "segment_ids": [0, 0, 1, 0], "label_ids": [1]}


def read(path, schema=SCHEMA, task=TASK):
    (batch,) = read_labelled([path], schema, task)
    return {name: values.tolist() for name, values in batch.items()}


def test_padded_and_unpadded_records_mix_and_fillers_are_left_out(write_examples):
    filler = GOOD | {"input_mask": [0] * 4, "is_real_example": [0]}
    short = {"input_ids": [2, 3], "input_mask": [1, 1], "segment_ids": [0, 0], "label_ids": [0], "weight": [0.5]}
    path = write_examples([GOOD, filler, short])
    assert read(path) == {
        "input_ids": [[2, 9, 3, 0], [2, 3, 0, 0]],
        "segment_ids": [[0, 0, 1, 0], [0] * 4],
        "lengths": [3, 2],
        "label_ids": [1, 0],
        "weight": [1, 0.5],
    }
    assert (padded_length(path), padded_length(write_examples([GOOD, filler]))) == (None, 4)


def test_xlnets_left_padding_is_moved_to_the_right(write_examples):
    row = {"input_ids": [0, 7, 4, 3], "input_mask": [1.0, 0.0, 0.0, 0.0], "segment_ids": [4, 0, 0, 2], "label_ids": [0]}
    batch = read(write_examples([row]), replace(SCHEMA, layout=XLNET_LAYOUT, segments=3))
    assert (batch["input_ids"], batch["segment_ids"], batch["lengths"]) == ([[7, 4, 3, 0]], [[0, 0, 2, 0]], [3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids": [2, 10, 3, 0]}, "token id 10 is not in the model's range, 0 to 9"),
        ({"input_ids": [2, -1, 3, 0]}, "token id -1"),
        ({"segment_ids": [0, 0, 2, 0]}, "segment id 2"),
        ({"segment_ids": None}, "segment_ids and input_ids differ in length"),
        ({"input_mask": [1, 1, 1]}, "input_mask and input_ids differ in length"),
        ({"input_mask": [0, 0, 0, 0]}, "every position as padding"),
        ({"input_mask": [1, 1, 2, 0]}, "values other than 0 and 1"),
        ({"input_ids": [2] * 5, "input_mask": [1] * 5, "segment_ids": [0] * 5}, r"5 tokens.*--max_seq_length \(4\)"),
        ({"label_ids": [2]}, "not whole numbers from 0 to 1"),
        ({"label_ids": None}, "label_ids has 0 values"),
        ({"weight": [-1.0]}, "its weight is -1"),
        ({"weight": [np.nan]}, "its weight is nan"),
        ({"weight": [1.0, 1.0]}, "weight has 2 values"),
        ({"is_real_example": [0, 0]}, "is_real_example has 2 values"),
    ],
)
def test_a_bad_record_is_named(write_examples, change, message):
    with pytest.raises(UserError, match=f"record 2: .*{message}"):
        read(write_examples([GOOD, GOOD | change]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_mask": [0.0, 0.0, 0.0, 1.0]}, "other model family"),
        ({"input_mask": None}, "no feature 'input_mask'"),
        ({"input_ids": [2.0] * 4}, "input_ids must be an int64 list"),
        ({"segment_ids": [0.5] * 4}, "segment_ids must be an int64 list"),
        ({"label_ids": [0.5]}, "not whole numbers"),
        *(({name: [b"1"]}, f"{name} must be an int64") for name in (*GOOD, "weight", "is_real_example")),
    ],
)
def test_a_feature_of_the_wrong_type_is_named(write_examples, change, message):
    with pytest.raises(UserError, match=message):
        read(write_examples([GOOD | change]))


@pytest.mark.parametrize(
    ("label_ids", "labels", "is_regression", "expected"),
    [
        ([0], None, None, ("classification", ("0", "1"))),
        ([2], None, None, ("classification", ("0", "1", "2"))),
        ([1.0], ["a", "b"], None, ("classification", ("a", "b"))),
        ([2.5], None, None, ("regression", ())),
        ([2], None, True, ("regression", ())),
        ([0, 1, 1], None, None, ("multilabel", ("0", "1", "2"))),
    ],
)
def test_labels_imply_the_task(write_examples, label_ids, labels, is_regression, expected):
    path = write_examples([GOOD | {"label_ids": label_ids}])
    task = describe_records([path], labels, is_regression)
    assert (task.kind, task.labels) == expected
    assert np.ravel(read(path, task=task)["label_ids"]).tolist() == label_ids
