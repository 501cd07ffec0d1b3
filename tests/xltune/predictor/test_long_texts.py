"""Skimming against tokenising the whole text, for each kind of tokenizer."""

import dataclasses
import random

import numpy as np
import pytest
import tokenizers
from tokenizers import pre_tokenizers, trainers

from tests.support import GOLDEN
from xltune.data.tokenizers.spiece import SentencePiece
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.predictor.reading import Reader

PROSE = "The old baker found 2000, or some bread near the bridge. It's a lovely ΟΔΟΣ, café\n\n"
PIECES = [PROSE, "soup ", "a", "ab", "1", "!", " ", "\n", "到了", "\u200b", "e\u0301", "😀", "the,plot.", "<s>", "  x"]


def byte_pairs():
    native = tokenizers.Tokenizer(tokenizers.models.BPE())
    native.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), max_token_length=16, show_progress=False
    )
    native.train_from_iterator([piece * 20 for piece in PIECES], trainer)
    return lambda texts: [one.ids for one in native.encode_batch(list(texts))]


@pytest.fixture(scope="module", params=["WordPiece", "SentencePiece", "byte pairs"])
def reader(request):
    encode = {
        "WordPiece": lambda: WordPiece((GOLDEN / "bert/pretrained/vocab.txt").read_bytes(), lower_case=True).encode,
        "SentencePiece": lambda: (
            SentencePiece(next(GOLDEN.glob("xlnet/*/spiece.model")).read_bytes(), lower_case=False).encode
        ),
        "byte pairs": byte_pairs,
    }[request.param]()
    single = [(1, 0), ("A", 0), (2, 0)]
    return Reader(encode=encode, single=single, pair=[*single, ("B", 1), (2, 1)], length=24, truncation="head")


def odd_text(rng):
    """Long runs of one thing, so that edges fall into words, spaces and repeats of every kind."""
    pieces = rng.choices(PIECES, k=rng.choice([1, 2, 6, 12]))
    return "".join(piece * (rng.choice([3, 150, 700, 3001]) // len(piece) + rng.randrange(3)) for piece in pieces)


@pytest.mark.parametrize("truncation", ["head", "tail", "head_tail", "window"])
def test_the_tokens_and_the_cuts_are_those_of_the_whole_text(reader, truncation):
    rng, reader = random.Random(truncation), dataclasses.replace(reader, truncation=truncation)
    firsts = [*(odd_text(rng) for _ in range(24)), " " * 5000 + "soup" + " " * 5000, "a" * 4001, "a" * 4002]
    seconds = [rng.choice([None, None, "soup", odd_text(rng)]) for _ in firsts]
    whole, skimmed = reader.read(firsts, seconds), reader.skimming().read(firsts, seconds)
    for name in ("input_ids", "segment_ids", "lengths"):
        np.testing.assert_array_equal(getattr(skimmed, name), getattr(whole, name))
    np.testing.assert_array_equal(skimmed.full_lengths > skimmed.lengths, whole.full_lengths > whole.lengths)
    assert skimmed.full_lengths.sum() < whole.full_lengths.sum()


@pytest.mark.parametrize(
    "text", [PROSE * 12_000, "soup " * 200_000, "the,plot." * 100_000], ids=["prose", "one word", "no spaces"]
)
def test_most_of_a_megabyte_is_never_tokenised(reader, text):
    sizes = []

    def counting(texts):
        sizes.extend(map(len, texts))
        return reader.encode(texts)

    rows = dataclasses.replace(reader, encode=counting, truncation="head_tail").skimming().read([text], [None])
    assert rows.lengths.tolist() == [24] and sum(sizes) < 50_000
