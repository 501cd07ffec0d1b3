from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from xltune.processors import Corpus, Example, Task, UserError, hold_out


def sides(rows, fraction=0.2, seed=0, kind="classification"):
    examples = [Example(str(n), text, label=label) for n, (text, label) in enumerate(rows)]
    corpus = hold_out(Corpus(Task("t", kind, (), "", False), {"train": lambda: iter(examples)}), fraction, seed)
    return [[(e.text_a, e.label) for e in corpus.split(name)()] for name in ("train", "dev")]


ROWS = [(f"text {n}", "a" if n < 150 else "b" if n < 190 else "c") for n in range(200)]


def test_each_class_gives_its_share():
    assert Counter(label for _, label in sides(ROWS)[1]) == {"a": 30, "b": 8, "c": 2}


def test_the_seed_decides_and_the_row_order_does_not():
    assert sides(ROWS)[1] == sides(ROWS[::-1])[1][::-1] != sides(ROWS, seed=1)[1]


def test_scores_are_drawn_from_the_whole_range():
    _, dev = sides([(f"text {n}", float(n)) for n in range(100)], 0.1, kind="regression")
    assert [score // 10 for _, score in dev] == list(range(10))


@given(
    st.lists(st.tuples(st.text("aAb c", max_size=3), st.frozensets(st.sampled_from("wxyz")).map(tuple)), min_size=8),
    st.floats(0.01, 0.99),
)
def test_no_text_is_on_both_sides_and_no_class_leaves_training(rows, fraction):
    try:
        train, dev = sides(rows, fraction, kind="multilabel")
    except UserError:
        assume(False)
    assert dev and Counter(train + dev) == Counter(rows)
    assert not {tuple(text.lower().split()) for text, _ in train} & {tuple(text.lower().split()) for text, _ in dev}
    assert {name for _, names in train for name in names} == {name for _, names in rows for name in names}


def test_too_few_examples():
    with pytest.raises(UserError, match="--dev_file"):
        sides([("one", "a"), ("two", "b")])
