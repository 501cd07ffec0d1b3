"""Each file in `shapes/` gives its expected reading, at once or with the flag that its message names."""

import json
from collections import Counter
from pathlib import Path

import pytest

from xltune.processors import TableOptions, UserError, data_warnings, open_tables

SHAPES = Path(__file__).parent / "shapes"
EXPECTED = json.loads((SHAPES / "expected.json").read_text())
REMEDIES = {
    "at_label.txt": ("--separator=@", {"separator": "@"}),
    "at_label_first_word.txt": ("--separator=@", {"separator": "@"}),
    "hash_joined_labels.csv": ("--label_separator='#'", {"label_separator": "#"}),
}


def opened(name, **more):
    flags = {flag: tuple(v.split(",")) if flag == "labels" else v for flag, v in EXPECTED[name]["flags"].items()}
    return open_tables({"train": SHAPES / name}, TableOptions(**flags | more))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_shape_is_read_rightly_and_again_by_its_run(name):
    remedy, flags = REMEDIES.get(name, (None, {}))
    if remedy:
        with pytest.raises(UserError, match=remedy):
            opened(name)
    corpus, expected = opened(name, **flags), EXPECTED[name]
    examples = list(corpus.split("train")())
    names = [one for e in examples for one in (e.label if isinstance(e.label, tuple) else [e.label])]
    counts = Counter(label for label in names if isinstance(label, str))
    assert (corpus.task.kind, len(examples), counts) == (expected["kind"], expected["examples"], expected["labels"])
    assert not any(mark in e.text_a for e in examples for mark in ("@", "__label__", "{", "\t"))

    run = {"known": corpus.task, "remembered": json.loads(json.dumps(corpus.columns))}
    later = open_tables(dict.fromkeys(["train", "test"], SHAPES / name), TableOptions(skip_bad_rows=True), **run)
    assert list(later.split("train")()) == examples
    to_predict = [e.text_a for e in later.split("test")()]
    assert len(to_predict) == len(list(later.cells["test"].rows())) == 24
    assert {e.text_a for e in examples} <= set(to_predict)


def test_a_class_number_of_minus_one_is_a_missing_label():
    with pytest.raises(UserError, match="row 5: the label is -1"):
        list(opened("class_label_minus_one.parquet", skip_bad_rows=False).split("train")())


def test_large_scores_get_a_warning_unless_they_are_standardised():
    corpus = opened("large_scores.csv")
    assert ["rescale" in warning for warning in data_warnings(corpus)] == [True]
    assert data_warnings(corpus, standardises_scores=True) == []
