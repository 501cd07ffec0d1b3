"""`--compare` on copies of a stored portable folder."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import ROOT, read_json
from tests.support.reviews import reviews, saved
from xltune.comparing.contenders import Contender, shared_rows
from xltune.processors import Example
from xltune.processors.corpus import RowFacts
from xltune.runs.provenance import Provenance, write_provenance
from xltune.runs.run_record import RunRecord, read_record
from xltune.runs.trained_rows import row_digests_of

STORED = ROOT / "tests/stored/format_3"


@pytest.fixture
def table(tmp_path, monkeypatch):
    """`old` has learnt the table's first ten rows. `new` never gives the commonest label."""
    monkeypatch.chdir(tmp_path)
    table, record = reviews(400, seed=8).drop_duplicates("text"), read_record(str(STORED / "auto"))
    table["text"] = "=" + table.text
    table["label"] = guesses(STORED / "portable", table)
    for name, seen in (("old", table.text[:10]), ("same", []), ("new", [])):
        shutil.copytree(STORED / "portable", name)
        write_provenance(name, record.task, record, row_digests_of(Example("", text) for text in seen))
    described = read_json("new/model.json")
    described["threshold"] = [99.0 * (label == table.label.mode()[0]) for label in described["labels"]]
    (tmp_path / "new/model.json").write_text(json.dumps(described))
    saved(table, "dev.csv")
    return table


def guesses(folder, table):
    """With the unknown label, and without the cut-offs."""
    answers = (model := xltune.load(folder)).answers(table.text)
    return [one or model.labels[guess] for one, guess in zip(answers.predictions, answers.guesses, strict=True)]


def test_a_lost_class_is_shown_written_and_fails_the_release(table, capsys):
    lost, fresh = table.label.mode()[0], table[10:].assign(new=guesses("new", table[10:]))
    found = xltune.run(compare="old,new", dev_file="dev.csv")["comparison"]
    assert found["rows"] == len(fresh) and next(iter(found["classes"])) == lost
    assert found["runs"]["new"]["eval_accuracy"] == pytest.approx((fresh.new == fresh.label).mean())
    for label, rows in fresh.groupby("label"):
        assert found["classes"][label]["recall"] == pytest.approx([1, (rows.new == label).mean()])
        assert found["classes"][label]["lost"] == (rows.new != label).sum()
    changed, expected = pd.read_csv("changed_rows.csv"), fresh[fresh.new != fresh.label]
    assert list(changed) == ["id", "text", "label", "old", "new", "change"] and set(changed.change) == {"worse"}
    np.testing.assert_array_equal(changed[["text", "new"]], expected.assign(text="'" + expected.text)[["text", "new"]])
    assert "new is worse than old" in capsys.readouterr().out
    with pytest.raises(xltune.UserError, match=f"the class '{lost}'"):
        xltune.run(compare="old,new", dev_file="dev.csv", fail_if_worse=True)


@pytest.mark.parametrize("folders", ["old,same", "new,old", "same,new,old"])
def test_an_equal_or_a_better_last_model_passes(table, folders):
    assert (
        xltune.run(compare=folders, dev_file=table, fail_if_worse=True, output_dir="gate")["comparison"]["worse"] == []
    )
    assert pd.read_csv("gate/changed_rows.csv").empty == ("new" not in folders)


def test_what_cannot_be_judged_does_not_pass(table, tmp_path):
    for flags, cause in [
        ({"compare": "old,new"}, "Give newly labelled rows"),
        ({"compare": "old,new", "dev_file": table[:10]}, "Give newly labelled rows"),
        ({"compare": ["old", STORED / "portable"], "dev_file": table}, "which rows it was trained on"),
        ({"compare": "old,old"}, "twice"),
        ({"output_dir": "old"}, "needs the models"),
    ]:
        with pytest.raises(xltune.UserError, match=cause):
            xltune.run(fail_if_worse=True, **flags)
    (tmp_path / "changed_rows.csv").write_text("mine")
    with pytest.raises(xltune.UserError, match="was not written by xltune"):
        xltune.run(compare="old,new", dev_file="dev.csv")


def test_rows_of_a_group_that_one_model_was_trained_on_are_left_out():
    rows = [Example("", f"text {n}", row=RowFacts(place=(0, n), group=one)) for n, one in enumerate(["a", "b", None])]
    origin = Provenance(RunRecord(model={}), row_digests_of([Example("", "another text")]))
    old, new = Contender("old", origin, rows, groups=frozenset("a")), Contender("new", origin, rows)
    assert shared_rows([old, new], new, of_one_file=True) == {"old": rows[1:], "new": rows[1:]}
