"""Whole calls that start without labels, with a tiny encoder."""

import contextlib
import http.client
import json
import shutil
import subprocess

import pandas as pd
import pytest

import xltune
from tests.support import GOLDEN, command, read_json
from tests.support.browser import words
from tests.support.pools import asked_text, chat_server
from tests.support.reviews import CUES, reviews, run, saved
from xltune.runs.labelling_files import labelling_facts

pytestmark = pytest.mark.slow
ROWS = reviews(400, seed=3).drop_duplicates("text")
TRUTH = {text: CUES[label] for text, label in zip(ROWS.text, ROWS.label, strict=True)}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    pool = saved(ROWS[["text"]].rename(columns={"text": "review"}), folder / "pool.csv")
    flags = {"unlabeled_file": pool, "labels": [*CUES.values()], "init_checkpoint": GOLDEN / "bert/pretrained"}
    return flags, folder / "out", run(**flags, output_dir=folder / "out", auto=True, suggest=120)


@pytest.fixture
def out(first, tmp_path):
    return shutil.copytree(first[1], tmp_path / "out")


def sources(out):
    return labelling_facts(read_json(out / "run.json")["flags"])["labels_by_source"]


def test_names_alone_give_an_ordinary_model_and_no_score(first, out):
    results = first[2]
    assert [*results] == ["labelling"] and not (out / "eval_results.json").exists()
    assert results["labelling"]["labels_by_source"] == {"person": 0, "llm": 0, "names": len(ROWS)}
    assert set(pd.read_csv(out / "classes.csv").label.dropna()) == set(CUES.values())
    assert "Its accuracy is not known yet" in (out / "report.html").read_text(encoding="utf-8")
    sheet = pd.read_csv(out / "to_label.csv")
    assert [*sheet] == ["review", "guess", "label", "chosen_as"] and len(sheet) == 120 and sheet.label.isna().all()
    answers = run(output_dir=out, predict_file=sheet[["review"]], do_predict=True, do_export=True)["predictions"]
    assert (sheet.guess == answers).mean() > 0.6
    assert xltune.load(out / "export/portable").predict(sheet.review) == answers
    sheet.assign(label="flat").to_csv(out / "to_label.csv", index=False)
    with pytest.raises(xltune.UserError, match=r"with an export.* add --overwrite"):
        run(output_dir=out, train_file=out / "to_label.csv")


def test_a_half_filled_sheet_makes_the_next_model_and_only_its_random_rows_give_the_score(out):
    sheet = pd.read_csv(out / "to_label.csv")
    sheet.assign(label=sheet.review[:60].map(TRUTH)).to_csv(out / "to_label.csv", index=False)
    results = run(output_dir=out, train_file=out / "to_label.csv", auto=True, suggest=20)
    assert sources(out)["person"] == 60 and len(results["eval_accuracy_interval"]) == 2
    assert "A person 60 rows" in words((out / "report.html").read_text(encoding="utf-8"))
    table = pd.read_json(read_json(out / "run.json")["flags"]["train_file"], lines=True)
    tested = set(table.review[pd.read_csv(out / "split.csv").side == "folds"])
    assert len(tested) >= 10 and tested <= set(sheet[:60].query("chosen_as == 'random'").review)
    assert pd.read_csv(out / "to_label.csv").label.count() == 60
    assert not set(pd.read_csv(out / "to_label_2.csv").review) & set(sheet.review[:60])


def test_answers_outlast_a_kill_and_an_overwrite_and_override_the_teacher(first, out, monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with chat_server(lambda _: "flat") as (url, requests):
        results = run(output_dir=out, llm_url=url, llm_model="some-model", llm_rows=60)
    assert "60 requests will be made" in capsys.readouterr().err and len(requests) == 60
    assert "eval_accuracy" not in results and sources(out)["llm"] == 60
    assert url not in (out / "run.json").read_text()

    with subprocess.Popen(command(output_dir=out, do_annotate=True), stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split()[-1].removeprefix("http://")
            with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as page:
                body, answered = {}, []
                for path in ("/next", *["/answer"] * 30):
                    page.request("POST", path, json.dumps({"tab": "a"} | body), {"Content-Type": "application/json"})
                    question = json.load(page.getresponse())["question"]
                    body = {"key": question["key"], "labels": [TRUTH[question["text"]]]}
                    answered.append(question["text"])
        finally:
            process.kill()
    before = (out / "annotations.csv").read_bytes()
    assert [*pd.read_csv(out / "annotations.csv").review] == answered[:30]

    run(**first[0], output_dir=out, overwrite=True)
    assert (out / "annotations.csv").read_bytes() == before
    overridden = len(set(answered[:30]) & set(map(asked_text, requests)))
    assert sources(out) == {"person": 30, "llm": 60 - overridden, "names": len(ROWS) - 90 + overridden}
