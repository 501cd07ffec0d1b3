"""From one run to the next: new labels, a fresh start, folds, wrong labels, and two runs side by side."""

import pickle
import shutil
import tempfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import xltune
from tests.support import read_json, read_variables
from tests.support.reviews import new_bert, reviews, run, saved, train
from xltune.linear.blocks import tfidf
from xltune.linear.doubts import doubtful_rows
from xltune.linear.out_of_fold import fold_numbers
from xltune.processors import Example, Task

pytestmark = pytest.mark.slow


def with_new_class():
    table = pd.concat([reviews(60), pd.DataFrame({"text": ["cold soup", "cold bread"], "label": "chilly"})])
    return table[table.label != "so-so"]


def test_the_head_is_carried_over_by_label_name(finished_run, tmp_path, capsys):
    flags = {"train_file": with_new_class(), "do_train": True, "train_steps": 1, "learning_rate": 0}
    run(**flags, init_checkpoint=finished_run, output_dir=tmp_path)
    assert "for 2 of the 3 labels, by their names. New: 'chilly'. Dropped: 'so-so'." in capsys.readouterr().err
    old, new = (
        read_variables(path)["output_weights"] for path in (finished_run / "model.ckpt-120", tmp_path / "model.ckpt-1")
    )
    np.testing.assert_allclose(new, [old[2], old.mean(0), old[1]], atol=1e-7)  # bad, chilly, good


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_overwrite_leaves_the_checkpoints_of_the_original_scripts(golden, tmp_path):
    theirs = shutil.copytree(golden / "bert/runs/mrpc/output", tmp_path / "out")
    before = contents(theirs)
    with pytest.raises(xltune.UserError, match="xltune did not write the checkpoints"):
        train(tmp_path, train_file=reviews(30), overwrite=True)
    assert contents(theirs) == before


def test_overwrite_removes_only_the_runs_own_files_and_only_for_a_sound_command(out, finished_run, tmp_path):
    table, flags = saved(with_new_class(), out / "mine.csv"), {"train_steps": 2, "output_dir": out}
    (out / "result/notes.txt").write_text("mine")
    (out / "report.html").write_text("edited")
    shutil.copytree(finished_run, out / "student-backup")
    with pytest.raises(xltune.UserError, match=r"the labels have gained 'chilly' and lost 'so-so'.*or add --overwrite"):
        train(tmp_path, **flags, train_file=table)
    before = contents(out)
    for changes, message in (
        ({"train_file": out / "typo.csv"}, "typo.csv"),
        ({"train_file": table, "init_checkpoint": out}, "--overwrite would remove --init_checkpoint"),
        ({"train_file": out / "*.csv"}, "--overwrite would remove --train_file"),
        ({"train_file": table, "init_checkpoint": tmp_path / "nowhere"}, "nowhere"),
        ({"train_file": table, "do_eval": True}, "report.html has changed since xltune wrote it"),
    ):
        with pytest.raises(xltune.UserError, match=message):
            train(tmp_path, **flags, **changes, overwrite=True)
        assert contents(out) == before

    train(tmp_path, **flags, train_file=table, overwrite=True)
    assert [path.name for path in out.glob("*.index")] == ["model.ckpt-2.index"]
    assert [path.name for path in (out / "result").glob("[!.]*")] == ["notes.txt"]
    assert (out / "report.html").read_text() == "edited" and (out / "student-backup/model.ckpt-120.index").exists()
    assert not (out / "eval_results.json").exists() and len(list(out.glob("events.*"))) == 1
    assert not (out / ".new-run").exists() and "overwrite" not in read_json(out / "run.json")["flags"]


def test_overwrite_with_the_model_elsewhere_and_a_linked_dump(tmp_path):
    out, model, disk = tmp_path / "out", tmp_path / "model", tmp_path / "disk"
    flags = {"train_file": reviews(30), "model_dir": model, "predict_dir": out, "do_dump": True, "do_predict": True}
    train(tmp_path, **flags, predict_file=reviews(3), train_steps=2)
    (out / "result").rename(disk)
    (out / "result").symlink_to(disk)
    train(tmp_path, **flags, predict_file=reviews(5), train_steps=1, overwrite=True)
    assert [path.name for path in model.glob("*.index")] == ["model.ckpt-1.index"]
    assert read_json(disk / "manifest.json")["global_step"] == 1 and (out / "result").is_symlink()
    assert len(pd.read_csv(out / "predictions.csv")) == 5 and not list(tmp_path.rglob(".new-run"))
    assert not any(b".new-run" in content for content in contents(tmp_path).values())


@given(texts=st.lists(st.integers(0, 40), min_size=1), folds=st.integers(2, 5), seed=st.integers(0, 9))
def test_folds_share_out_each_label_and_keep_twins_together(texts, folds, seed):
    numbers = fold_numbers([Example("", f"text {n}", label="ab"[n % 2]) for n in texts], folds, seed)
    fold_of = dict(zip(texts, numbers, strict=True))
    assert [fold_of[n] for n in texts] == list(numbers)
    for label in (0, 1):
        assert np.ptp(np.bincount([fold for n, fold in fold_of.items() if n % 2 == label], minlength=folds)) <= 1


def test_each_fold_is_scored_on_rows_that_it_never_learnt(tmp_path, capsys):
    rng, table = np.random.default_rng(0), reviews(60).drop_duplicates("text")
    table["label"] = rng.permutation(table.label.to_numpy())  # it can be learnt by heart, and in no other way
    results = train(tmp_path, scale=0.1, train_file=table, valid_fraction=0, folds=2)
    scores = [fold["eval_accuracy"] for fold in results["folds"]["folds"]]
    assert np.mean(xltune.load(tmp_path / "out").predict(table.text) == table.label) > 0.85 and max(scores) < 0.6
    summary = f"Over 2 folds: accuracy {np.mean(scores):.4f}, standard deviation {np.std(scores, ddof=1):.4f}"
    assert summary in capsys.readouterr().err
    assert read_json(tmp_path / "out/folds.json") == results["folds"] and not list(tmp_path.glob("out/.unfinished*"))


def test_folds_from_a_start_that_has_learnt_the_rows_go_back_to_its_encoder(tmp_path):
    rng, table = np.random.default_rng(0), reviews(60).drop_duplicates("text")
    table["label"] = rng.permutation(table.label.to_numpy())
    flags = {"train_file": table, "valid_fraction": 0}
    train(tmp_path, scale=0.1, **flags)
    flags |= {"init_checkpoint": tmp_path / "out", "output_dir": tmp_path / "next", "train_steps": 2, "folds": 2}
    assert run(**flags, do_train=True, do_eval=True)["eval_accuracy"] < 0.6
    assert np.mean(xltune.load(tmp_path / "next").predict(table.text) == table.label) > 0.85


def test_the_audit_ranks_changed_labels_first(tmp_path):
    table, changed = reviews(120).assign(ticket_id=[f"=T{n}" for n in range(120)]), [3, 50, 119]
    true = list(table.label[changed])
    table.loc[changed, "label"] = ["good", "so-so", "bad"]
    run(**new_bert(tmp_path), train_file=table, do_audit=True, output_dir=tmp_path / "out")
    found = pd.read_csv(tmp_path / "out/suspect_labels.csv")
    assert list(found) == ["id", "text", "label", "suggested", "score"] and found.score.is_monotonic_decreasing
    expected = {
        (f"'=T{row}", table.text[row], table.label[row], label) for row, label in zip(changed, true, strict=True)
    }
    assert set(found.iloc[:3, :4].itertuples(index=False, name=None)) == expected


@pytest.mark.parametrize("kind", ["regression", "multilabel"])
def test_the_audit_of_scores_and_of_several_labels(kind):
    table = reviews(90)
    values = (
        {"bad": 1.0, "so-so": 3.0, "good": 5.0}
        if kind == "regression"
        else {"bad": (), "so-so": ("a",), "good": ("a", "b")}
    )
    labels = [values["good" if row == 7 else name] for row, name in enumerate(table.label)]
    task = Task.of_kind("custom", kind, () if kind == "regression" else ("a", "b"), pairs=False)
    examples = [Example("", text, label=label) for text, label in zip(table.text, labels, strict=True)]
    assert doubtful_rows(examples, [tfidf(examples, [], task)], task, 0)[0][0] == 7


def test_compare_gives_the_flags_that_differ_and_a_paired_interval(finished_run, tmp_path, capsys):
    dev = saved(
        reviews(150, seed=5).assign(text=lambda rows: rows.text + " near the bridge today"), tmp_path / "dev.csv"
    )
    train(tmp_path, train_file=saved(with_new_class(), tmp_path / "new.csv"), train_steps=1)
    folders = [str(finished_run), str(tmp_path / "out")]
    with pytest.raises(xltune.UserError, match="holds no trained run"):
        xltune.run(compare=[folders[0], tmp_path])
    found = xltune.run(compare=folders, dev_file=dev)["comparison"]

    table = pd.read_csv(dev)
    old, new = (np.array(xltune.load(folder).predict(table.text)) == table.label for folder in folders)
    result, gaps = found["runs"][folders[1]], (1.0 * new - old).to_numpy()
    assert (result["eval_accuracy"], result["difference"]) == pytest.approx((new.mean(), gaps.mean()))
    assert result["interval"] == pytest.approx(stats.norm.interval(0.95, gaps.mean(), stats.sem(gaps)), abs=0.02)
    assert found["flags"]["train_steps"] == [120, 1] and "learning_rate" not in found["flags"]
    printed = " ".join(capsys.readouterr().out.split())
    assert "--train_steps 120 1" in printed and "texts per second" in printed and "more than chance" in printed


def test_the_estimator_works_in_scikit_learn_and_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    table = reviews(90)
    y = table.label.map({"bad": 10, "good": 2, "so-so": -1})
    estimator = xltune.TextClassifier(**new_bert(tmp_path), time_budget=5, train_steps=2)
    assert clone(estimator).set_params(train_steps=3).get_params() == estimator.get_params() | {"train_steps": 3}
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["text"])), estimator)
    assert cross_val_score(pipeline, table, y, cv=2, error_score="raise").min() > 0.9

    fitted = pickle.loads(pickle.dumps(estimator.fit(table.text, y)))
    assert fitted.predict(["lovely soup", "dreadful soup"]).tolist() == [2, 10]
    assert fitted.classes_[fitted.predict_proba(["flat soup"]).argmax(1)].tolist() == [-1]
    assert not [path for path in scratch.iterdir() if path.is_dir() and path.name != "__pycache__"]
    with pytest.raises(ValueError, match="Row 1 of X holds None"):
        fitted.predict(["a", None])
