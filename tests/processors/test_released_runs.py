"""A run of an earlier release is never scored, without a word, on labels that its file no longer gives."""

import pytest

from tests.processors.tickets import TEXTS, class_parquet
from xltune.processors import TableOptions, Task, UserError, open_tables

# The `columns` that the first release stored.
BY_NAME = {"layout": "table", "width": 2, "text": "text", "text_position": 0, "label": "label", "label_position": 1}
FIRST_WORD = {"layout": "label_first", "width": 2, "text": 1, "text_position": 1, "label": 0, "label_position": 0}


def labels_of(path, labels, columns, split="train"):
    known = Task.of_kind("custom", "classification", labels, pairs=False)
    corpus = open_tables({split: path}, TableOptions(), known=known, remembered=columns)
    return [example.label for example in corpus.split(split)()]


def test_labels_that_are_read_differently_now_are_refused_with_the_reason(write):
    path = write("a.txt", "__label__a,The box\n__label__b,A fee\n")
    with pytest.raises(UserError, match=r"line 1: the label 'a' is not one of.*an earlier release read it differently"):
        labels_of(path, ("a,The", "b,A"), FIRST_WORD)


def test_class_numbers_still_score_a_model_that_learnt_them(write):
    path = write("a.parquet", class_parquet(TEXTS[:3], [2, 0, 1]))
    assert labels_of(path, ("0", "1", "2"), BY_NAME, "dev") == ["2", "0", "1"]


def test_class_numbers_are_not_mistaken_for_names_that_are_numbers_too(write):
    path = write("a.parquet", class_parquet(TEXTS[:2], [0, 1], names=["1", "0"]))
    with pytest.raises(UserError, match="an earlier release trained this model on the classes' numbers"):
        labels_of(path, ("0", "1"), BY_NAME, "dev")
    assert labels_of(path, ("0", "1"), BY_NAME, "test") == [None, None]
    assert labels_of(path, ("0", "1"), BY_NAME | {"reading": 2}, "dev") == ["1", "0"]
