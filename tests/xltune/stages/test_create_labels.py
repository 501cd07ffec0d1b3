import pytest
import tensorflow as tf

import xltune
from tests.support import read_records
from tests.support.reviews import write_examples

pytestmark = pytest.mark.slow
SHARDS = (("a", 1), ("b", 10))


def numbers(record):
    return tf.io.parse_single_example(record, {"x": tf.io.RaggedFeature(tf.int64)})["x"]


def total(batch):
    return tf.reduce_sum(batch, 1)


@pytest.fixture
def inputs(tmp_path):
    return [write_examples(tmp_path / name / "part", [{"x": [start] * n} for n in (1, 3, 2)]) for name, start in SHARDS]


def test_each_shard_is_labelled_in_order_even_under_one_name(inputs, tmp_path):
    paths = xltune.create_labels(inputs, tmp_path / "out", numbers, total, lambda x: x + 1, None, 2, parallel_calls=2)
    assert [read_records(path) for path in paths] == [
        [{"x": [start] * n, "predicted_label": [start * n + 1]} for n in (1, 3, 2)] for _, start in SHARDS
    ]


def test_a_batch_is_written_before_the_next_is_embedded(inputs, tmp_path):
    events = []

    def embed(batch):
        events.append("embed")
        return total(batch)

    def write(example, embedding, label):
        events.append((embedding, label["odd"]))
        return example

    xltune.create_labels(inputs[0], tmp_path / "out", numbers, embed, lambda x: {"odd": x % 2}, write, batch_size=2)
    assert events == ["embed", (1, 1), (3, 1), "embed", (2, 0)]


@pytest.mark.parametrize(
    ("functions", "message"),
    [((tf.reduce_sum,), "label_fn must return one row for each"), ((abs, lambda *_: None), "write_fn returned None")],
)
def test_a_function_that_loses_rows_is_refused_and_leaves_no_shard(inputs, tmp_path, functions, message):
    with pytest.raises(xltune.UserError, match=message):
        xltune.create_labels(inputs, tmp_path / "out", numbers, total, *functions)
    assert not list(tmp_path.glob("out/*"))


def test_a_shard_cut_inside_a_record_header_is_refused(inputs, tmp_path):
    whole = inputs[0].read_bytes()
    inputs[0].write_bytes(whole + whole[:5])
    with pytest.raises(xltune.UserError, match="cut off"):
        xltune.create_labels(inputs[0], tmp_path / "out", numbers, total, abs)
    assert not list(tmp_path.glob("out/*"))
