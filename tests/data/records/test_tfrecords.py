from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.support import read_records
from xltune.data import records
from xltune.processors import UserError

ROWS = [{"ids": [n, -n, 2**40], "score": [n / 4]} for n in range(3)]


def read_all(path, names=None):
    return list(records.read_chunks(str(path), names))


def as_lists(serialized):
    features = tf.train.Example.FromString(serialized).features.feature
    return {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}


@given(
    arrays(
        st.sampled_from([np.int64, np.int32, np.uint8, bool, np.float32, np.float16]),
        st.sampled_from([(3,), (1, 1), (2, 5), (2, 2, 2)]),
    )
)
def test_arrays_are_written_byte_for_byte_as_protobuf_writes_them(column):
    kind, cast = ("float_list", float) if column.dtype.kind == "f" else ("int64_list", int)
    column = np.where(column == column, column, np.zeros_like(column))  # NaN has many forms
    features = [tf.train.Feature(**{kind: {"value": map(cast, np.ravel(row))}}) for row in column]
    expected = [tf.train.Example(features={"feature": {"a": feature}}).SerializeToString() for feature in features]
    assert list(records.serialize({"a": column})) == expected


def test_columns_of_every_kind_read_back_with_tensorflow(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "CHUNK", 2)
    columns = {
        "number": range(3),
        "wide": np.arange(6.0).reshape(3, 2) / 4,
        "text": ["é", "nul\0", ""],
        "labels": [["a", "b"], [], [b"\xff"]],
    }
    assert records.write_records(f"{tmp_path}/a", records.serialize(columns)) == 3
    assert read_records(tmp_path / "a") == [
        {"number": [0], "wide": [0, 0.25], "text": ["é".encode()], "labels": [b"a", b"b"]},
        {"number": [1], "wide": [0.5, 0.75], "text": [b"nul\0"], "labels": []},
        {"number": [2], "wide": [1, 1.25], "text": [b""], "labels": [b"\xff"]},
    ]


def test_added_columns_keep_a_records_other_features_and_replace_their_namesakes():
    bases = records.serialize({"kept": ["x"], "logit": np.array([[7.0, 8.0]]), "id": ["old"]})
    (record,) = records.serialize({"logit": np.array([[0.5]]), "id": [3]}, bases)
    assert as_lists(record) == {"kept": [b"x"], "logit": [0.5], "id": [3]}


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_ragged_records_of_tensorflows_writer_are_read_in_chunks(write_examples, compression):
    rng = np.random.default_rng(0)
    rows = [{"ids": rng.integers(-(2**62), 2**62, n).tolist(), "late": [0.5] if n == 3 else None} for n in range(7)]
    chunks = list(records.read_chunks(write_examples(rows, compression), ("ids", "late"), size=3))
    assert [(chunk.first, len(chunk)) for chunk in chunks] == [(0, 3), (3, 3), (6, 1)]
    padded = np.concatenate([chunk.require("ids").dense(6, -1) for chunk in chunks])
    assert padded.tolist() == [(row["ids"] + [-1] * 6)[:6] for row in rows]
    assert chunks[1].require("late").dense().tolist() == [[0.5], [0], [0]]
    with pytest.raises(UserError, match=r"no feature 'late'. Its records hold: ids\."):
        chunks[0].require("late")


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_file_cut_anywhere_but_between_records_is_refused(write_examples, compression):
    path = Path(write_examples([{"a": [1]}, {"a": [2]}], compression))
    content = path.read_bytes()
    between = [] if compression else [16 + int.from_bytes(content[:8], "little")]
    for size in sorted(set(range(len(content) - 1, 0, -2)) - set(between)):
        path.write_bytes(content[:size])
        with pytest.raises(UserError, match="cut off or damaged"):
            list(records.serialized_chunks(str(path)))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_changed_byte_is_refused(write_examples, compression):
    path = Path(write_examples(ROWS, compression))
    content = path.read_bytes()
    for place in range(10 if compression else 0, len(content), 11):  # a gzip header's time and system mean nothing
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x11]) + content[place + 1 :])
        with pytest.raises(UserError, match="cut off or damaged"):
            list(records.serialized_chunks(str(path)))


def test_a_length_that_starts_like_zlibs_header_is_plain(tmp_path):
    record = b"x" * 0x0178
    records.write_records(f"{tmp_path}/plain", [record])
    assert [list(chunk) for chunk in records.serialized_chunks(f"{tmp_path}/plain")] == [[record]]


def test_gzipped_files_joined_end_to_end_are_read_whole(write_examples):
    path = Path(write_examples(ROWS, "GZIP"))
    path.write_bytes(path.read_bytes() * 2)
    assert sum(map(len, read_all(path))) == 6


def test_other_content_is_named_for_what_it_is(tmp_path, write_examples):
    (tmp_path / "text").write_text("text,label\n" * 9)
    with pytest.raises(UserError, match="not a TFRecord file"):
        read_all(tmp_path / "text")
    records.write_records(f"{tmp_path}/raw", [b"\xff\xff\xff"])
    with pytest.raises(UserError, match=r"not tf\.train\.Example"):
        read_all(tmp_path / "raw")
    with pytest.raises(UserError, match="records 1 to 2: a feature changes its type"):
        read_all(write_examples([{"a": [1]}, {"a": [1.0]}]))
    assert read_all(write_examples([])) == []


def test_a_refusal_counts_records_from_the_start_of_the_file(write_examples):
    _, chunk = records.read_chunks(write_examples(ROWS * 2), size=3)
    scores = chunk.require("score").values
    with pytest.raises(UserError, match=r"given.tfrecord, record 5: it is 0\.25$"):
        chunk.refuse(scores > 0, "it is {}", scores)


@given(st.integers(1, 300), st.integers(0, 3000))
def test_evenly_spaced_places_are_mlperfs(count, more):
    total = count + more
    assert sorted(records.evenly_spaced(count, total)) == [int(i * total / count) for i in range(count)]
