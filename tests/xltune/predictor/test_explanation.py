"""A linear model of words is its own explanation, so its weights are the right answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xltune.predictor.explanation import WORD, explain, leading_words
from xltune.predictor.kinds import kind_named

WEIGHTS = {"refund": 3.0, "card": 1.0, "thanks": -0.5, "退": 2.0}


def total(parts):
    return sum(WEIGHTS.get(word, 0.0) for word in {word.lower() for word in WORD.findall(" ".join(parts))})


def explained(items, kind="classification", logits=lambda score: [0, score]):
    return list(explain(items, lambda rows: np.array([logits(total(row)) for row in rows]), kind_named(kind), 0.0))


def test_weights_are_the_change_in_log_odds_of_the_prediction():
    first, second, pair, empty = explained(
        [["Refund my card, thanks! refund"], ["thanks"], ["card", "我要退款"], ["?"]]
    )
    assert first == [("Refund", 3.0), ("card", 1.0), ("my", 0.0), ("thanks", -0.5)]
    assert leading_words(first, kind_named("classification")) == ["Refund", "card"]
    assert (second, pair[:2], empty) == ([("thanks", 0.5)], [("退", 2.0), ("card", 1.0)], [])


def test_scores_and_several_labels():
    assert explained([["my card thanks"]], "regression", lambda score: [score]) == [
        [("card", 1), ("thanks", -0.5), ("my", 0)]
    ]
    found = explained([["my refund"]], "multilabel", lambda score: [score - 1, 2 * score - 1, -5 * score])
    assert found == [[("refund", 9.0), ("my", 0.0)]]


@given(size=st.integers(0, 400), seed=st.integers(0, 100))
def test_the_words_that_matter_are_found_in_a_long_text_at_a_bounded_cost(size, seed):
    words, tried = (
        np.random.default_rng(seed).permutation(["refund", "card", *(f"w{n}" for n in range(size))]),
        [],
    )

    def logits_of(rows):
        tried.extend(rows)
        return np.array([[0, total(row)] for row in rows])

    (found,) = explain([[" ".join(words)]], logits_of, kind_named("classification"), 0.0)
    assert found[:2] == [("refund", 3.0), ("card", 1.0)] and len(tried) <= 1 + 3 * 32


@pytest.mark.parametrize("word", ["don't", "cafe\u0301", "हिन्दी", "😀", "카드"])
def test_a_word_is_whole(word):
    assert WORD.findall(f"({word}), x") == [word, "x"]
