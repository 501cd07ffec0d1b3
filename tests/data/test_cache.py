import json
import uuid
from dataclasses import replace

import numpy as np
import pytest

from tests.support import read_records
from xltune.data import cache
from xltune.data.features import BERT_LAYOUT, XLNET_LAYOUT, Featurizer
from xltune.data.records.tokens import TokenSchema
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.processors import Example, Task, UserError, files

VOCABULARY = b"[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\nc\n"
TASK = Task("custom", "classification", ("no", "yes"), "eval_accuracy", pairs=True)
FIRST, SECOND = Example("1", "a b c a b c", label="yes"), Example("2", "A", "c", label="no")


class Counting(WordPiece):
    calls = 0

    def encode(self, texts):
        self.calls += 1
        return super().encode(texts)


def open_split(path, examples=(FIRST, SECOND), *, vocabulary=VOCABULARY, lower_case=True, **changes):
    """The split's rows, and whether they had to be tokenised."""
    tokenizer = Counting(vocabulary, lower_case=lower_case)
    layout, length = changes.pop("layout", BERT_LAYOUT), changes.pop("length", 6)
    split = cache.cached_split(
        str(path),
        examples if callable(examples) else lambda: iter(examples),
        name="the set",
        featurizer=Featurizer(tokenizer, layout, length, changes.pop("truncation", "head")),
        schema=TokenSchema(layout=layout, vocab_size=9, segments=3, max_length=length),
        **{"task": TASK, "opened": {}} | changes,
    )
    rows = split.store.rows(np.arange(len(split.store)), length) | {"full_lengths": split.full_lengths}
    return {name: values.tolist() for name, values in rows.items()}, tokenizer.calls > 0


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.tf_record"


@pytest.mark.parametrize("remote", [False, True])
def test_a_second_call_reads_the_same_rows_without_tokenising(path, remote):
    path = f"ram://{uuid.uuid4().hex}/train.tf_record" if remote else path
    rows = {
        "input_ids": [[2, 4, 5, 6, 4, 3], [2, 4, 3, 6, 3, 0]],
        "segment_ids": [[0] * 6, [0, 0, 0, 1, 1, 0]],
        "lengths": [6, 5],
        "full_lengths": [8, 5],
        "label_ids": [1, 0],
        "weight": [1, 1],
    }
    assert open_split(path) == (rows, True)
    assert open_split(path) == (rows, False)
    assert open_split(path, overwrite=True) == (rows, True)
    assert read_records(path)[1] == {
        "input_ids": [2, 4, 3, 6, 3, 0],
        "input_mask": [1, 1, 1, 1, 1, 0],
        "segment_ids": [0, 0, 0, 1, 1, 0],
        "label_ids": [0],
        "is_real_example": [1],
        "example_index": [1],
    }


CHANGES = {
    "text": {"examples": (FIRST, replace(SECOND, text_a="b"))},
    "second text": {"examples": (FIRST, replace(SECOND, text_b="b"))},
    "border of the texts": {"examples": (FIRST, replace(SECOND, text_a="Ac", text_b=""))},
    "label": {"examples": (FIRST, replace(SECOND, label="yes"))},
    "weight": {"examples": (FIRST, replace(SECOND, weight=2.0))},
    "order": {"examples": (SECOND, FIRST)},
    "count": {"examples": (FIRST, SECOND, SECOND)},
    "vocabulary": {"vocabulary": VOCABULARY.replace(b"a\nb", b"b\na")},
    "casing": {"lower_case": False},
    "length": {"length": 7},
    "truncation": {"truncation": "tail"},
    "order of labels": {"task": replace(TASK, labels=("yes", "no"))},
}


@pytest.mark.parametrize("change", CHANGES)
def test_whatever_changes_the_rows_renews_the_cache(path, change):
    before, _ = open_split(path)
    after, _ = open_split(path, **CHANGES[change])
    assert after == open_split(path.with_name("fresh"), **CHANGES[change])[0] != before


DAMAGE = {
    "records missing": lambda records, stamp: records.unlink(),
    "records cut": lambda records, stamp: records.write_bytes(records.read_bytes()[:-3]),
    "records doubled": lambda records, stamp: records.write_bytes(records.read_bytes() * 2),
    "stamp missing": lambda records, stamp: stamp.unlink(),
    "stamp cut": lambda records, stamp: stamp.write_bytes(stamp.read_bytes()[:-9]),
    "other format": lambda records, stamp: stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"format": 0})),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_made_again(path, damage):
    rows, _ = open_split(path)
    DAMAGE[damage](path, path.with_name(path.name + ".json"))
    assert open_split(path) == (rows, True)


def test_an_interrupted_write_leaves_the_earlier_cache_usable(path):
    rows, _ = open_split(path)
    readings = iter([None, KeyboardInterrupt])

    def examples():
        yield from [SECOND] * 1100  # more than one chunk, so that some are written
        if failure := next(readings):
            raise failure

    with pytest.raises(KeyboardInterrupt):
        open_split(path, examples)
    assert files.names_in(str(path.parent)) == ["train.tf_record", "train.tf_record.json"]
    assert open_split(path) == (rows, False)


def test_passes_repeat_the_file_but_not_the_set(path):
    rows, _ = open_split(path)
    assert open_split(path, passes=3) == (rows, True)
    assert [record["example_index"] for record in read_records(path)] == [[0], [1]] * 3


def test_a_weight_late_in_the_set_stays_with_its_row(path):
    rows, _ = open_split(path, [*[FIRST] * 1030, replace(SECOND, weight=0.5)], passes=2)
    assert rows["weight"] == [1] * 1030 + [0.5]


@pytest.mark.parametrize(
    ("kind", "labels", "expected"),
    [("regression", [-1.5, None], [-1.5, 0]), ("multilabel", [("yes",), (), ("yes", "no")], [[0, 1], [0, 0], [1, 1]])],
)
def test_scores_and_sets_of_labels(path, kind, labels, expected):
    rows, _ = open_split(path, [replace(FIRST, label=label) for label in labels], task=replace(TASK, kind=kind))
    assert rows["label_ids"] == expected


def test_equal_splits_of_one_call_are_tokenised_once(path):
    opened, twin = {}, path.with_name("predict.tf_record")
    rows, _ = open_split(path, opened=opened)
    assert open_split(twin, opened=opened) == (rows, False)
    assert open_split(twin) == (rows, False)


def test_a_file_that_another_split_has_replaced_is_not_copied(path):
    opened, twin = {}, path.with_name("predict.tf_record")
    rows, _ = open_split(path, opened=opened)
    open_split(path, (SECOND, FIRST), opened=opened)
    open_split(twin, opened=opened)
    assert open_split(twin) == (rows, False)


def test_no_examples_is_an_error(path):
    with pytest.raises(UserError, match="no examples in the set"):
        open_split(path, ())


def test_another_record_layout_renews_the_file(path):
    rows, _ = open_split(path)
    assert open_split(path, layout=XLNET_LAYOUT) == (rows, True)
    assert read_records(path)[1]["input_mask"] == [1, 0, 0, 0, 0, 0]
