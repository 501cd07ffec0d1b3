"""What reaches a model from a file, a DataFrame or a pipe, and what is copied beside its answers."""

import io
import json
import os
import random
import sys

import openpyxl
import pandas as pd
import pytest

from tests.processors.tickets import SINGLE, TEXTS, json_lines, table
from xltune.processors import TableOptions, UserError, open_tables
from xltune.processors.standard_input import chunks_of_input

MAILS = pd.DataFrame({"subject": TEXTS[::-1], "body": TEXTS, "label": [label for _, label in SINGLE]})
SOURCES = ["a.csv", "a.jsonl", "frame", "pipe.csv", "pipe.jsonl"]


@pytest.fixture
def predict(write, monkeypatch):
    """Gives the texts and the copied cells of some content, for a model that was trained on `MAILS`."""

    def read(name, content, trained_on="body", trained_pair=None, **flags):
        trained = open_tables({"train": MAILS}, TableOptions(text_column=trained_on, text_b_column=trained_pair))
        options = TableOptions(**flags)
        if isinstance(content, pd.DataFrame) and name != "frame":
            content = content.to_csv(index=False) if ".csv" in name else json_lines(content.to_dict("records"))
        if name.startswith("pipe"):
            reading, writing = os.pipe()
            os.write(writing, content.encode())
            os.close(writing)
            with open(reading) as stream:
                monkeypatch.setattr(sys, "stdin", stream)
                chunks = list(chunks_of_input(options, trained.task, trained.columns))
            return [e.text_a for c in chunks for e in c.examples], [row for c in chunks for row in c.cells.rows()]
        source = content if name == "frame" else write(name, content)
        corpus = open_tables({"test": source}, options, known=trained.task, remembered=trained.columns)
        return [e.text_a for e in corpus.split("test")()], list(corpus.cells["test"].rows())

    return read


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("others", [{}, {"id": range(24)}])
def test_a_subject_does_not_stand_for_subject_and_body(predict, name, others):
    frame = MAILS[["subject"]].assign(**others)
    with pytest.raises(UserError, match=r"no column 'body'.*--text_column"):
        predict(name, frame, "subject,body")
    assert predict(name, frame, "subject,body", text_column="subject")[0] == TEXTS[::-1]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "frame", "pipe.jsonl"])
def test_a_column_that_training_left_out_does_not_stand_in(predict, name):
    with pytest.raises(UserError, match=r"no column 'body'.*--text_column"):
        predict(name, MAILS[["subject"]])
    with pytest.raises(UserError, match=r"no column 'body'.*--text_b_column"):
        predict(name, MAILS[["subject"]].assign(note=TEXTS), "subject", "body")


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("trained_on", ["body", "subject,body"])
def test_a_lone_column_called_text_is_the_whole_text(predict, name, trained_on):
    assert predict(name, pd.DataFrame({"text": TEXTS}), trained_on)[0] == TEXTS


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("columns", [["body"], ["body", "note"], ["id", "body"]], ids=",".join)
def test_an_empty_text_is_a_row(predict, name, columns):
    texts = ["", TEXTS[0], "", "", TEXTS[1]]
    assert predict(name, pd.DataFrame({"id": range(5), "body": texts, "note": ""})[columns])[0] == texts


@pytest.mark.parametrize(
    "lines",
    [
        ["Hi,where is it", "Hello,my parcel is late", "Thanks,it came today", "Hi,a refund please"],
        ["it came late,again", "send it back,please", "I paid twice,sadly"],
        ["Hi;where is it", "Hello;my parcel is late", "Thanks;it came today"],
        ["1,000 thanks to you", "2,500 was taken twice", "3,5 stars at best"],
    ],
)
def test_a_comma_without_a_space_does_not_split_plain_lines(predict, lines):
    assert predict("a.txt", "\n".join(lines))[0] == lines


def test_ids_or_the_models_labels_still_make_a_table(predict):
    assert predict("a.txt", table((f"T{n}", text) for n, text in enumerate(TEXTS)))[0] == TEXTS
    assert predict("a.txt", table(SINGLE))[0] == TEXTS


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "pipe.jsonl"])
@pytest.mark.parametrize("key", ["body", "message"])
def test_a_lone_record_that_holds_a_list_has_its_own_text(predict, name, key):
    record = {key: TEXTS[0], "replies": [{"text": TEXTS[1]}, {"text": TEXTS[2]}]}
    assert predict(name, json.dumps(record) + "\n")[0] == TEXTS[:1]


@pytest.mark.parametrize(("about", "key"), [("description", "tickets"), ("message", "data")])
def test_a_wrapper_with_words_of_its_own_still_gives_its_records(predict, about, key):
    document = {about: "all that came in today", key: [{"body": text} for text in TEXTS]}
    assert predict("a.json", json.dumps(document))[0] == TEXTS


@pytest.mark.parametrize("name", ["a.csv", "pipe.csv"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_copied_cells_are_those_that_were_written(predict, name, line_end):
    pieces = ["\r", "\0", " ", '"', ",", "é", *(["\n", "\r\n"] if line_end != "\r" else [])]
    rng = random.Random(0)
    rows = [[text, "".join(rng.choices(pieces, k=rng.randrange(4)))] for text in TEXTS * 4]
    quoted = (",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in [["body", "note"], *rows])
    assert predict(name, line_end.join(quoted) + line_end) == (TEXTS * 4, rows)


@pytest.mark.parametrize("name", ["a.txt", "pipe.txt"])
def test_a_stray_cr_or_nul_is_copied_but_not_given_to_the_model(predict, name):
    lines = ["it came\rlate", *TEXTS, "a re\0fund"]
    assert predict(name, "\n".join(lines)) == (["it came late", *TEXTS, "a refund"], [[line] for line in lines])
    assert predict(name, f"body,note\n{TEXTS[0]},a\rb\0c\r\n") == (TEXTS[:1], [[TEXTS[0], "a\rb\0c"]])


def test_json_and_workbooks_keep_their_carriage_returns(predict):
    assert predict("a.jsonl", '{"body": "it came late", "note": "a\rb\0c"}\n')[1] == [["it came late", "a\rb\0c"]]
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["body"])
    book.active.append(["one_x000D_\ntwo"])  # as Excel writes it
    book.save(saved)
    assert predict("a.xlsx", saved.getvalue()) == (["one\ntwo"], [["one\r\ntwo"]])
