import copy
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xltune.data.masking import Masker, segments
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.processors import UserError

CLS, SEP, MASK, STOP, WORD, PIECE, END = 1, 2, 3, 4, 5, 405, 505
TOKENS = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *(f"w{n}" for n in range(400)), *(f"##{n}" for n in range(100))]
TOKENIZER = WordPiece("\n".join(TOKENS).encode(), lower_case=True)


def pairs(count, shortest=40):
    rng = np.random.default_rng(0)
    ids, lengths = rng.integers(WORD, END, (count, 100)), rng.integers(shortest, 101, count)
    ids[:, 0], ids[range(count), lengths // 2], ids[range(count), lengths - 1] = CLS, SEP, SEP
    return {"input_ids": ids * (np.arange(100) < lengths[:, None]), "lengths": lengths}


def masked(batch, *, probability=0.15, most=20, seed=0, epoch=0, rows=None):
    batch = copy.deepcopy(batch)
    rows = np.arange(len(batch["lengths"])) if rows is None else rows
    Masker(TOKENIZER, probability=probability, most=most, seed=seed).mask(batch, rows, np.full(len(rows), epoch))
    return batch


def chosen(batch):
    """[B, L], true at the masked positions."""
    found, (row, slot) = np.zeros(batch["input_ids"].shape, bool), np.nonzero(batch["masked_lm_weights"])
    found[row, batch["masked_lm_positions"][row, slot]] = True
    return found


def test_the_rate_and_the_shares_of_mask_random_and_kept_tokens():
    plain = pairs(800)
    batch = masked(plain)
    where = chosen(batch)
    assert where.sum() / plain["lengths"].sum() == pytest.approx(0.15, abs=0.002)
    before, after = plain["input_ids"][where], batch["input_ids"][where]
    assert ((after == MASK).mean(), (after == before).mean()) == pytest.approx((0.8, 0.1), abs=0.015)
    assert len(set(after)) > 300
    assert where[:, 1:19].mean(0) == pytest.approx(where[:, 1:19].mean(), abs=0.06)  # no place is favoured


@pytest.mark.parametrize(("probability", "most"), [(0.15, 20), (0.5, 7), (0.001, 5), (1.0, 100)])
def test_whole_words_are_hidden_and_their_tokens_are_the_targets(probability, most):
    plain = pairs(60, shortest=5)
    batch, ids = masked(plain, probability=probability, most=most), plain["input_ids"]
    where = chosen(batch)
    assert where.any()
    assert not where[ids < WORD].any()
    assert (where.sum(1) <= np.clip(np.round(probability * plain["lengths"]), 1, most)).all()
    continues = (ids[:, 1:] >= PIECE) & (ids[:, :-1] >= WORD)
    assert (where[:, 1:] == where[:, :-1])[continues].all()
    assert batch["masked_lm_ids"][batch["masked_lm_weights"] == 1].tolist() == ids[where].tolist()
    assert (batch["input_ids"] == ids)[~where].all()


def test_masks_depend_on_seed_pass_and_row_but_not_on_the_batch():
    plain, rows = pairs(40), np.array([31, 4])
    first = masked(plain)
    part = masked({name: values[rows] for name, values in plain.items()}, rows=rows)
    np.testing.assert_equal(part, {name: values[rows] for name, values in first.items()})
    for other in (masked(plain, seed=1), masked(plain, epoch=1), masked(plain, rows=np.arange(40, 80))):
        assert chosen(other)[chosen(first)].mean() < 0.25


def test_fresh_masks_undo_the_old_ones():
    np.testing.assert_equal(masked(masked(pairs(40)), epoch=1), masked(pairs(40), epoch=1))


def documents(sentence_lengths):
    """Every word occurs once, so that it tells its text and its place."""
    words = itertools.count(1000)
    return [[t for size in sizes for t in (*itertools.islice(words, size), STOP)] for sizes in sentence_lengths]


def holds(text, part):
    return any(text[start : start + len(part)] == part for start in range(len(text)))


@given(st.lists(st.lists(st.integers(1, 12), max_size=7), max_size=6), st.integers(4, 24), st.integers(0, 9))
def test_segments_fit_use_every_token_and_are_labelled_truly(sentence_lengths, length, seed):
    texts = documents(sentence_lengths)
    found = list(segments(texts, TOKENIZER, length, seed))
    own = [token for pair in found for token in (pair.first if pair.unrelated else pair.first + pair.second)]
    assert own == [token for text in texts for token in text]
    for pair in found:
        assert pair.first and len(pair.first) + len(pair.second) + 3 <= length
        if pair.unrelated:
            assert any(holds(text, pair.second) and not holds(text, pair.first) for text in texts) or pair.first == [
                STOP
            ]
        else:
            assert any(holds(text, pair.first + pair.second) for text in texts)


def test_half_of_the_pairs_are_unrelated_and_neither_length_nor_edges_give_them_away():
    texts = documents(np.random.default_rng(0).integers(3, 12, (400, 20)))
    found = [pair for pair in segments(texts, TOKENIZER, 64, 0) if pair.second]
    assert np.mean([pair.unrelated for pair in found]) == pytest.approx(0.5, abs=0.04)
    true, false = (np.mean([len(p.second) for p in found if p.unrelated == label]) for label in (False, True))
    assert false == pytest.approx(true, rel=0.1)
    assert np.mean([pair.first[-1] == pair.second[-1] == STOP for pair in found]) > 0.998


def test_no_room_and_no_mask_token_are_errors():
    with pytest.raises(UserError, match="--max_seq_length=3 leaves no room"):
        next(segments([[WORD]], TOKENIZER, 3, 0))
    with pytest.raises(UserError, match=r"no \[MASK\] token"):
        Masker(WordPiece(b"[UNK]\n[CLS]\n[SEP]", lower_case=True), probability=0.15, most=20, seed=0)
