"""A run of an earlier release is never scored, without a word, on labels that its file no longer gives."""

import pytest

from tests.processors.test_exports import EXPORTS
from tests.processors.tickets import TEAMS, TEXTS, class_parquet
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


@pytest.mark.parametrize(
    ("name", "kind", "labels", "columns", "rows"),
    [
        ("partly_labelled.jsonl", "multilabel", (), {"text": "text", "label": "label"}, 36),
        ("imported_label_beside_annotation.csv", "classification", (), {"text": "text", "label": "label"}, 36),
        ("section_codes.csv", "regression", (), {"text": "text", "label": "category"}, 150),
        ("form_responses.csv", "classification", ("Topic of your message",), {"text": 0, "label": 1, "width": 2}, 37),
        (
            "survey_export.csv",
            "classification",
            ("Which topic fits best?", "QID2"),
            {"text": "Q1", "label": "Q2"},
            38,
        ),
    ],
)
def test_a_run_keeps_the_reading_that_it_began_with(name, kind, labels, columns, rows):
    known = Task.of_kind("custom", kind, () if kind == "regression" else (*TEAMS, *labels), pairs=False)
    corpus = open_tables({"train": EXPORTS / name}, TableOptions(), known=known, remembered=columns | {"reading": 3})
    assert (len(list(corpus.split("train")())), corpus.columns["reading"]) == (rows, 3)


def test_class_numbers_still_score_a_model_that_learnt_them(write):
    path = write("a.parquet", class_parquet(TEXTS[:3], [2, 0, 1]))
    assert labels_of(path, ("0", "1", "2"), BY_NAME, "dev") == ["2", "0", "1"]


def test_class_numbers_are_not_mistaken_for_names_that_are_numbers_too(write):
    path = write("a.parquet", class_parquet(TEXTS[:2], [0, 1], names=["1", "0"]))
    with pytest.raises(UserError, match="an earlier release trained this model on the classes' numbers"):
        labels_of(path, ("0", "1"), BY_NAME, "dev")
    assert labels_of(path, ("0", "1"), BY_NAME, "test") == [None, None]
    assert labels_of(path, ("0", "1"), BY_NAME | {"reading": 2}, "dev") == ["1", "0"]
