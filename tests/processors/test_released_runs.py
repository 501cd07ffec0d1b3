"""A run of the first release gets the rows that it was trained on, where today's reading of its file is another."""

from collections import Counter
from pathlib import Path

import pytest

from tests.processors.tickets import SINGLE, TEAMS, lines, table
from xltune.processors import TableOptions, Task, open_tables

SHAPES = Path(__file__).parent / "shapes"
ROWS = table(SINGLE).splitlines(keepends=True)
BY_NAME = {"layout": "table", "width": 2, "text": "text", "text_position": 0, "label": "label", "label_position": 1}
BY_NUMBER = BY_NAME | {"text": 0, "label": 1}
FIRST_WORD = {"layout": "label_first", "width": 2, "text": 1, "text_position": 1, "label": 0, "label_position": 0}

# The file, the columns that the release stored, and its count of each label.
RUNS = {
    "class_label_minus_one.parquet": (None, BY_NAME, {"-1": 2, "0": 6, "1": 8, "2": 8}),
    "accept_reject.jsonl": (None, BY_NAME | {"width": 5}, {"BILLING": 9, "LOGIN": 8, "SHIPPING": 7}),
    "at_label_first_word.txt": (None, FIRST_WORD, {"Our": 8, "The": 8, "This": 8}),
    "comma.txt": ("__label__a,The box\n__label__b,A fee\n", FIRST_WORD, {"a,The": 1, "b,A": 1}),
    "prefix.csv": ("text,label\n" + lines("{text},__label__{label}"), BY_NAME, {f"__label__{t}": 8 for t in TEAMS}),
    "total.csv": ("".join(ROWS) + "Total,24\n", BY_NUMBER, {"24": 1, **dict.fromkeys(TEAMS, 8)}),
    "middle.csv": ("".join([*ROWS[:6], "text,label\n", *ROWS[6:]]), BY_NAME, dict.fromkeys(TEAMS, 6)),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_training_file_gives_the_stored_labels(write, name):
    content, columns, counts = RUNS[name]
    known = Task.of_kind("custom", "classification", tuple(counts), pairs=False)
    path = write(name, content) if content else SHAPES / name
    corpus = open_tables({"train": path}, TableOptions(), known=known, remembered=columns)
    assert Counter(example.label for example in corpus.split("train")()) == counts
    assert corpus.columns == columns
