import json

import pytest
from tokenizers import Tokenizer

from tests.support.relatives import tokenizer_json
from xltune.data.features import BERT_LAYOUT, Featurizer
from xltune.data.masking import segments
from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.processors import UserError


@pytest.fixture
def tokenizer():
    return TokenizerJson(tokenizer_json().encode())


@pytest.mark.parametrize("marks_segments", [False, True])
@pytest.mark.parametrize("length", [9, 40])
def test_examples_are_the_librarys_own_at_the_runs_length(marks_segments, length):
    native, ours = (
        Tokenizer.from_str(tokenizer_json(marks_segments)),
        TokenizerJson(tokenizer_json(marks_segments).encode()),
    )
    native.no_padding()
    native.enable_truncation(length)
    for a, b in [("the old baker found <mask> 🍞 near the bridge", None), ("soup", "near the old café"), ("", None)]:
        encoded, expected = Featurizer(ours, BERT_LAYOUT, length).encode([a], [b]), native.encode(a, b)
        assert encoded.input_ids[0, : encoded.lengths[0]].tolist() == expected.ids
        if marks_segments:
            assert encoded.segment_ids[0, : encoded.lengths[0]].tolist() == expected.type_ids
    assert ours.marks_segments is marks_segments


def test_a_second_text_is_marked_even_if_the_file_does_not_mark_it(tokenizer):
    assert tokenizer.pair.fill([7], [8, 9]) == ([0, 7, 2, 2, 8, 9, 2], [0, 0, 0, 0, 1, 1, 1])


def test_decoding_gives_the_text_back_and_a_lone_surrogate_is_replaced(tokenizer):
    ids, _ = tokenizer.single.fill(tokenizer.encode(["Café \ud83d 茶"])[0], [])
    assert tokenizer.decode(ids) == "Café \ufffd 茶"


def test_words_start_after_a_space_and_at_punctuation(tokenizer):
    (ids,) = tokenizer.encode([" the zq!"])
    assert [tokenizer.tokens[i] for i in ids if tokenizer.continues_word()[i]] == ["z", "q"]


def test_without_a_next_sentence_task_a_text_is_cut_into_single_segments(tokenizer):
    (ids,) = tokenizer.encode(["soup. the plot. old bread. " * 9])
    pieces = list(segments([ids, ids], tokenizer, 12, seed=0, pairs=False))
    assert [index for piece in pieces for index in piece.first] == ids + ids
    assert all(len(piece.first) <= 10 and not piece.second for piece in pieces)


@pytest.mark.parametrize(
    ("change", "message"), [({"post_processor": None}, "no special token"), ({"model": 1}, "cannot read")]
)
def test_a_file_that_cannot_serve_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        TokenizerJson(json.dumps(json.loads(tokenizer_json()) | change).encode())
