import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xltune.data import features
from xltune.data.features import BERT_LAYOUT, XLNET_LAYOUT, Featurizer
from xltune.data.tokenizers.spiece import SentencePiece
from xltune.data.tokenizers.tokenizer import Template
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.processors import UserError

FAMILIES = {"bert": (WordPiece, "vocab.txt", BERT_LAYOUT), "xlnet": (SentencePiece, "spiece.model", XLNET_LAYOUT)}
RUNS = ["bert/cola", "bert/mnli", "bert/mrpc", "xlnet/imdb", "xlnet/mnli_matched", "xlnet/sts-b", "xlnet/yelp5"]
CLS, SEP = -1, -2


class Numbers:
    """A tokenizer whose texts spell out their ids."""

    single = Template(((CLS, 0), ("A", 0), (SEP, 0)))
    pair = Template((*single.parts, ("B", 1), (SEP, 1)))

    def encode(self, texts):
        return [[int(word) for word in text.split()] for text in texts]


def encode_ids(a, b, length, truncation):
    texts = [[" ".join(map(str, ids))] for ids in (a, b)]
    encoded = Featurizer(Numbers(), BERT_LAYOUT, length, truncation).encode(*texts)
    return encoded.input_ids[0, : encoded.lengths[0]].tolist()


@pytest.mark.parametrize("run", RUNS)
def test_records_are_the_originals_and_read_back(golden, monkeypatch, run):
    monkeypatch.setattr(features, "_BLOCK", 16)
    family, task = run.split("/")
    tokenizer_class, vocabulary, layout = FAMILIES[family]
    folder = golden / family / "runs" / task
    flags = json.loads((folder / "flags.json").read_bytes())
    examples = [e for split in json.loads((folder / "expected.json").read_bytes())["examples"].values() for e in split]
    lower_case = flags.get("do_lower_case", flags.get("uncased", False))
    tokenizer = tokenizer_class((golden / family / "pretrained" / vocabulary).read_bytes(), lower_case=lower_case)

    featurizer = Featurizer(tokenizer, layout, flags["max_seq_length"], "head")
    encoded = featurizer.encode([e["text_a"] for e in examples], [e["text_b"] for e in examples])
    record = layout.to_record(encoded.input_ids, encoded.segment_ids, encoded.lengths)

    for name in ("input_ids", "input_mask", "segment_ids"):
        assert record[name].tolist() == [e[name] for e in examples]
        assert record[name].dtype == (np.float32 if (family, name) == ("xlnet", "input_mask") else np.int64)
    sizes = [[*e["untruncated_lengths"], 0][:2] for e in examples]
    assert encoded.full_lengths.tolist() == [a + b + 3 if b else a + 2 for a, b in sizes]
    originals = (encoded.input_ids, encoded.segment_ids, encoded.lengths)
    for restored, original in zip(layout.from_record(**record), originals, strict=True):
        np.testing.assert_array_equal(restored, original, strict=True)


def test_empty_row_is_the_originals_filler(golden):
    filler = json.loads((golden / "xlnet/runs/sts-b/expected.json").read_bytes())["padding_example"]
    zeros = np.zeros((1, 40), np.int32)
    for name, values in XLNET_LAYOUT.to_record(zeros, zeros, np.array([0])).items():
        assert values.tolist() == [filler[name]]


def test_records_padded_on_the_other_side_are_read_by_their_mask():
    restored = XLNET_LAYOUT.from_record(np.array([[7, 3, 5]]), np.array([[0.0, 0.0, 1.0]]), np.array([[0, 2, 4]]))
    assert [values.tolist() for values in restored] == [[[7, 3, 0]], [[0, 2, 0]], [2]]


@given(st.integers(0, 20), st.integers(1, 20), st.integers(3, 30), st.sampled_from(["head", "tail"]))
def test_pair_loses_tokens_from_its_longer_side(size_a, size_b, length, truncation):
    a, b = list(range(size_a)), list(range(100, 100 + size_b))
    actual = encode_ids(a, b, length, truncation)
    while len(a) + len(b) > length - 3:
        (a if len(a) > len(b) else b).pop(-1 if truncation == "head" else 0)
    assert actual == [CLS, *a, SEP, *b, SEP]


def test_head_tail_keeps_a_quarter_and_three_quarters():
    assert encode_ids(range(1000), [], 512, "head_tail") == [CLS, *range(128), *range(618, 1000), SEP]
    assert encode_ids(range(10), range(20, 30), 11, "head_tail") == [CLS, 0, 7, 8, 9, SEP, 20, 27, 28, 29, SEP]


@pytest.mark.parametrize(("length", "truncation", "flag"), [(2, "head", "max_seq_length=2"), (8, "mid", "=mid")])
def test_bad_settings_are_refused(length, truncation, flag):
    with pytest.raises(UserError, match=flag):
        Featurizer(Numbers(), BERT_LAYOUT, length, truncation)
