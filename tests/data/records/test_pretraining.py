import numpy as np
import pytest

from tests.support import read_records
from xltune.data import records
from xltune.data.batching import Padding, SortedBatches
from xltune.data.features import BERT_LAYOUT
from xltune.data.masking import MASK_FEATURES, Masker
from xltune.data.records import masked as pretraining_records
from xltune.data.records.tokens import TokenSchema
from xltune.data.store import Store
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.processors import UserError

TOKENIZER = WordPiece(b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n.\na\nb\nc\n##c", lower_case=True)
SCHEMA = TokenSchema(layout=BERT_LAYOUT, vocab_size=10, segments=2, max_length=16)
GOOD = {
    "input_ids": [2, 4, 3, 4, 3, 0],
    "input_mask": [1, 1, 1, 1, 1, 0],
    "segment_ids": [0, 0, 0, 1, 1, 0],
    "masked_lm_positions": [1, 3, 0],
    "masked_lm_ids": [6, 7, 0],
    "masked_lm_weights": [1.0, 1.0, 0.0],
    "next_sentence_labels": [1],
}


def masks(positions, ids, weights):
    return dict(zip(MASK_FEATURES, (positions, ids, weights), strict=True))


def read(path, most=2):
    return Store(pretraining_records.read_records([path], SCHEMA, most))


def test_made_records_have_berts_schema_and_hold_the_text(tmp_path):
    masker, path = Masker(TOKENIZER, probability=0.25, most=3, seed=0), str(tmp_path / "made")
    made = pretraining_records.make_records(["a bc. b.", "", "c a"], TOKENIZER, masker, max_length=10, seed=0)
    records.write_records(path, made)
    pair, single = read_records(path)
    assert set(pair) == set(GOOD)
    for record, count in ((pair, 2), (single, 1)):
        assert record["masked_lm_weights"] == [1.0] * count + [0.0] * (3 - count)
        for position, token in zip(record["masked_lm_positions"][:count], record["masked_lm_ids"], strict=False):
            record["input_ids"][position] = token
    assert (pair["input_ids"], pair["segment_ids"]) == ([2, 6, 7, 9, 5, 3, 7, 5, 3, 0], [0] * 6 + [1, 1, 1, 0])
    assert (single["input_ids"], single["input_mask"]) == ([2, 8, 6, 3] + [0] * 6, [1] * 4 + [0] * 6)
    assert pair["next_sentence_labels"] == [0]
    assert read(path).lengths.tolist() == [9, 4]


def test_records_may_hold_different_numbers_of_masks(write_examples):
    path = write_examples(
        [GOOD, GOOD | masks([3], [8], [0.5]), GOOD | masks([99, 0, 0, 1], [99, 0, 0, 9], [0.0, 0, 0, 1])]
    )
    assert pretraining_records.survey([path, path]) == (6, 2)
    expected = masks([[1, 3], [3, 0], [1, 0]], [[6, 7], [8, 0], [9, 0]], [[1, 1], [0.5, 0], [1, 0]])
    np.testing.assert_equal(read(path).columns(), expected | {"next_sentence_labels": [1, 1, 1]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masked_lm_ids": [6, 7]}, r"hold \[3 2 3\] values"),
        ({"masked_lm_weights": None}, r"hold \[3 3 0\] values"),
        ({"masked_lm_positions": [1, 5, 0]}, "outside its 5 tokens"),
        ({"masked_lm_positions": [-1, 3, 0]}, "outside its 5 tokens"),
        ({"masked_lm_ids": [6, 10, 0]}, "not in the vocabulary of 10"),
        ({"masked_lm_weights": [1.0, -1.0, 0.0]}, "numbers from 0 up"),
        ({"masked_lm_weights": [1.0, np.nan, 0.0]}, "numbers from 0 up"),
        ({"masked_lm_weights": [1.0, 1.0, 1.0]}, r"3 masks, more than --max_predictions_per_seq \(2\)"),
        ({"input_mask": [0, 1, 1, 1, 1, 1]}, "padding is not all at the end"),
        ({"next_sentence_labels": [2]}, "is 2, not 0 or 1"),
        ({"next_sentence_labels": None}, "must hold one value"),
    ],
)
def test_a_bad_record_is_named(write_examples, change, message):
    with pytest.raises(UserError, match=f"record 2: .*{message}"):
        read(write_examples([GOOD, GOOD | change]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masked_lm_positions": None}, "no feature 'masked_lm_positions'"),
        ({"masked_lm_positions": [1.0, 3.0, 0.0]}, "masked_lm_positions must be an int64 list"),
        ({"masked_lm_ids": [b"a", b"b", b""]}, "masked_lm_ids must be an int64 list"),
        ({"masked_lm_weights": [b"1", b"1", b""]}, "masked_lm_weights must be an int64 or a float list"),
    ],
)
def test_a_feature_of_the_wrong_type_is_named(write_examples, change, message):
    with pytest.raises(UserError, match=message):
        read(write_examples([GOOD | change]))


@pytest.mark.parametrize(
    ("buckets", "fresh", "shapes"),
    [
        ((), False, [(12, 1), (12, 4), (5, 2)]),
        ((8, 16), False, [(16, 4), (16, 4), (8, 2)]),
        ((8, 16), True, [(16, 3), (16, 3), (8, 1)]),
    ],
)
def test_mask_slots_are_cut_to_the_need_of_the_batch_or_its_bucket(write_examples, buckets, fresh, shapes):
    long = GOOD | {"input_ids": [2, *[6] * 10, 3], "input_mask": [1] * 12, "segment_ids": [0] * 12}
    store = read(
        write_examples([long | masks([1], [6], [1.0]), long | masks([1, 2, 3, 4], [6] * 4, [1.0] * 4), GOOD]), 6
    )
    masker, padding = Masker(TOKENIZER, probability=0.25, most=6, seed=0) if fresh else None, Padding(buckets)
    finish = pretraining_records.finisher(store, padding, masker)
    batches = list(SortedBatches(store, size=1, padding=padding, finish=finish).batches())
    for name in MASK_FEATURES:
        assert [(batch["input_ids"].shape[1], batch[name].shape[1]) for batch in batches] == shapes
    assert [batch["masked_lm_weights"].sum() for batch in batches] == ([3, 3, 1] if fresh else [1, 4, 2])
