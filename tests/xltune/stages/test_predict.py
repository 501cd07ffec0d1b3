"""The columns of predictions, from a file and from a pipe."""

import csv
import io
import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xltune
from tests.support import command, read_table
from tests.support.reviews import reviews, run
from xltune.processors import TableOptions, Task, standard_input
from xltune.processors.standard_input import chunks_of_input

NEW = (
    'number,Text,note,prediction\n007,lovely soup,=1+1,x\n1.50,the old baker,"a,\nb",\n'
    "-3,the dreadful old soup, NA ,z\n"
)


def test_the_users_columns_come_back_as_they_were_beside_the_likeliest_labels(out, tmp_path):
    (tmp_path / "new.csv").write_text(NEW)
    flags, texts = (
        {"output_dir": out, "predict_file": tmp_path / "new.csv"},
        ["lovely soup", "the old baker", "the dreadful old soup"],
    )
    model = xltune.load(out)
    expected = model.predict_proba(texts)
    assert run(**flags, keep_columns="NOTE")["predictions"] == model.predict(texts)
    assert read_table(out / "predictions.csv")[0] == ["id", "note", "prediction", "so-so", "good", "bad"]
    assert (out / "test_results.tsv").exists()

    least = np.sort(expected.max(1))[:2].mean()
    results = run(**flags, keep_columns="all", top_k=2, min_confidence=least, explain=True)
    assert results["predictions"] == ["good", None, "bad"] and not (out / "test_results.tsv").exists()
    table = pd.read_csv(out / "predictions.csv", dtype=str, keep_default_na=False)
    assert " ".join(table) == (
        "number Text note prediction (input) prediction confidence needs_review "
        "label_1 probability_1 label_2 probability_2 explanation"
    )
    assert (list(table.number), list(table.note)) == (["007", "1.50", "-3"], ["'=1+1", "a,\nb", " NA "])
    assert (list(table.prediction), list(table.needs_review)) == (["good", "", "bad"], ["false", "true", "false"])
    np.testing.assert_allclose(
        table[["probability_2", "confidence"]].astype(float), np.sort(expected)[:, 1:], atol=1e-4
    )
    assert list(table.label_2) == [model.labels[place] for place in expected.argsort()[:, 1]]
    assert [table.explanation[row].split(", ")[0] for row in (0, 2)] == ["lovely", "dreadful"]
    with pytest.raises(xltune.UserError, match=r"has no column called 'nmber'\. Choose from 'number'"):
        run(**flags, keep_columns="nmber")
    with pytest.raises(xltune.UserError, match=r"--min_confidence=70 is not allowed"):
        run(**flags, min_confidence=70)


def test_rows_without_text_keep_their_place_and_get_no_label(out, tmp_path, capsys):
    (tmp_path / "new.csv").write_text("id,text\n1,lovely soup\n2,\n3,dreadful\n4, \n")
    found = run(output_dir=out, predict_file=tmp_path / "new.csv", do_predict=True)["predictions"]
    assert found == xltune.load(out).predict(["lovely soup", "", "dreadful", " "]) == ["good", None, "bad", None]
    assert "2 of the rows have no text" in capsys.readouterr().err


def test_a_loaded_model_explains_and_pickles_and_the_dump_has_texts(out, finished_run):
    model, new = xltune.load(out), reviews(6, seed=1)
    dumped, table = xltune.read_results(out), pd.read_csv(finished_run.parent / "reviews.csv")
    assert list(dumped.text) == list(table.text[dumped.id.astype(int)])
    (out / "result/dumped_texts.jsonl").unlink()  # as in the dumps of earlier versions
    assert list(xltune.read_results(out).text) == list(dumped.text)
    shutil.rmtree(out)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).logits(new.text), model.logits(new.text))

    (word, weight), *_ = model.explain(["the lovely soup"])[0]
    sure = model.predict_proba(["the lovely soup", "the soup"])[:, model.labels.index("good")]
    assert word == "lovely" and weight == pytest.approx(-np.diff(np.log(sure / (1 - sure)))[0], abs=1e-3)


@pytest.mark.slow
def test_a_pipe_gets_each_answer_before_its_next_line_and_the_folder_is_untouched(finished_run):
    before = sorted(finished_run.iterdir())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        command(output_dir=finished_run, predict_file="-", top_k=0, keep_columns="all"), **pipes
    ) as tool:
        try:
            tool.stdin.write("lovely soup\n")
            assert tool.stdout.readline() == "text,prediction,confidence\n"
            assert tool.stdout.readline().startswith("lovely soup,good,0.9")
            tool.stdin.write("bread, dreadful\n")
            assert tool.stdout.readline().startswith('"bread, dreadful",bad,')
            assert (tool.communicate(timeout=60)[0], tool.returncode) == ("", 0)
        finally:
            tool.kill()
    assert sorted(finished_run.iterdir()) == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_pipe_to_a_full_disk_gets_one_message(finished_run, tmp_path, monkeypatch):
    (tmp_path / "new.txt").write_text("lovely soup\n")
    with (tmp_path / "new.txt").open() as source, open("/dev/full", "w") as sink, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", source)
        patch.setattr(sys, "stdout", sink)
        with pytest.raises(xltune.UserError, match="Could not write the answers: No space left"):
            xltune.run(output_dir=finished_run, predict_file="-")


def piped(content, pairs=False, columns=None, **options):
    reading, writing = os.pipe()
    os.write(writing, content if isinstance(content, bytes) else content.encode())
    os.close(writing)
    task = Task.of_kind("custom", "classification", ("a", "b"), pairs=pairs)
    with open(reading) as stream, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", stream)
        chunks = list(chunks_of_input(TableOptions(**options), task, columns or {}))
    return [one for chunk in chunks for one in chunk.examples], [row for chunk in chunks for row in chunk.cells.rows()]


@given(
    texts=st.lists(st.text('ab ,;"\n\té=', max_size=8).map("x{}y".format), min_size=1, max_size=5),
    form=st.sampled_from([",", "\t", ";", "json"]),
)
def test_a_piped_table_is_read_exactly(texts, form):
    rows, content = [[f"00{number}", text] for number, text in enumerate(texts)], io.StringIO()
    if form == "json":
        content.writelines(json.dumps({"no": number, "Body": text}) + "\n" for number, text in rows)
    else:
        csv.writer(content, delimiter=form).writerows([["no", "Body"], *rows])
    examples, cells = piped("\ufeff" + content.getvalue(), columns={"text": "body"})
    assert ([(one.id, one.text_a) for one in examples], cells) == ([(str(n), t) for n, t in enumerate(texts)], rows)


def test_piped_lines_keep_their_places_and_columns_are_joined_as_in_training():
    assert [one.text_a for one in piped('a, "b\r\n\nquestion, two\n')[0]] == ['a, "b', "", "question, two"]
    assert [(one.text_a, one.text_b) for one in piped("a b\tc\n", pairs=True)[0]] == [("a b", "c")]
    assert piped("body,subject\nb,s\n", columns={"text": ["subject", "body"]})[0][0].text_a == "s\nb"
    assert [one.text_a for one in piped("id,text\n1,a\n,\n  \n2,\n")[0]] == ["a", ""]
    assert piped("") == ([], [])


def test_the_first_piped_row_decides_the_column_for_all(monkeypatch):
    monkeypatch.setattr(standard_input, "_as_they_arrive", lambda records: ([record] for record in records))
    prose = "the soup was cold and nobody came to take it away"
    rows = [{"left": prose, "right": "7"}, {"left": "no", "right": prose}]
    assert [one.text_a for one in piped("".join(json.dumps(row) + "\n" for row in rows))[0]] == [prose, "no"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("no,words\n1,a b\n", "does not name 'text'"),
        ("Ticket ID,What they wrote\n1,a b\n", "does not name 'text'"),
        ("My report\n\nid,text\n1,a b\n", "Line 3 of standard input, 'id,text', looks like a table's header"),
        ('[{"text": "a"}]\n', "looks like a JSON array"),
        ("text,no\na,1\nb,c,2\n", r"Line 3 of standard input: 3 field\(s\) where the header has 2"),
        ('text\n"never closed\nb\n', "Line 3 of standard input: unexpected end"),
        ('{"text": "a"}\n[1]\n', "Line 2 of standard input is not a JSON object"),
        (b"caf\xe9\n", "is not utf-8 text. Give --encoding"),
    ],
)
def test_a_pipe_that_cannot_be_read_says_why(content, message):
    with pytest.raises(xltune.UserError, match=message):
        piped(content)
