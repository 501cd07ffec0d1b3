import pandas as pd
import pytest

from xltune.processors import TableOptions, hold_out, open_tables

RECORDS = (
    '{"text": " cafe\\u0301 ", "n": 1.50, "more": [1e3, {"é": null}], "by": {"bot": true}}',
    '{"text": "two", "n": null, "more": []}',
)
RECORD_CELLS = [
    ("text", "n", "more", "by.bot"),
    [" cafe\u0301 ", "1.50", '[1e3, {"é": null}]', "true"],
    ["two", "", "[]", ""],
]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.csv",
            'A title\n\nzip,text,note\n007," cafe\u0301, ", x\n\n,,\n1.0,two\n,,\n',
            [("zip", "text", "note"), ["007", " cafe\u0301, ", " x"], ["", "", ""], ["1.0", "two", ""]],
        ),
        ("a.csv", "id,text\n1,one\n,\n2,two\n", [("id", "text"), ["1", "one"], ["2", "two"]]),
        ("a.tsv", "07\tone two\n08\tsix ten\n", [("column_0", "column_1"), ["07", "one two"], ["08", "six ten"]]),
        ("a.txt", "one two \n\nsix ten\n\n", [("column_0",), ["one two "], [""], ["six ten"]]),
        ("a.jsonl", "\n".join(RECORDS), RECORD_CELLS),
        ("a.json", f"[{','.join(RECORDS)}]", RECORD_CELLS),
        (
            "a.parquet",
            pd.DataFrame({"text": ["one", "two"], "n": [1.0, None], "tags": [["a"], []]}).to_parquet(),
            [("text", "n", "tags"), ["one", "1.0", '["a"]'], ["two", "", "[]"]],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_each_example_has_its_row_as_written(write, name, content, expected):
    corpus = open_tables({"test": write(name, content)}, TableOptions())
    cells = corpus.cells["test"]
    assert [cells.names, *cells.rows()] == expected
    assert len(list(corpus.split("test")())) == len(expected) - 1


def test_a_divided_table_has_no_cells():
    frame = pd.DataFrame({"text": ["one", "two", "six", "ten"], "label": [0, 1, 0, 1]})
    corpus = hold_out(open_tables({"train": frame, "test": frame}, TableOptions()), 0.5, 0)
    assert list(corpus.cells) == ["test"]
    assert next(corpus.cells["test"].rows()) == ["one", "0"]
