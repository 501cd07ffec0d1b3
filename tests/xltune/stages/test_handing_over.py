"""Goals, from the flag to the stored rule, on a table whose rows without a cue cannot be told apart."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import xltune
from tests.support import read_json
from tests.support.reviews import reviews, run, saved, train
from tests.support.runs import piped_through

pytestmark = pytest.mark.slow
STRANGE = pd.DataFrame({"text": [f"zebra {n} quartz? {n * 37}!" for n in range(30)], "label": "other"})


def partly_hidden(rows, seed):
    table = reviews(rows, seed).sample(frac=1, random_state=0, ignore_index=True)
    table.loc[: rows // 4, "text"] = table.text.str.replace("dreadful|lovely|flat", "coffee", regex=True)
    return table


NEW = partly_hidden(600, 9)


@pytest.fixture(scope="module")
def auto_run(finished_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("goals")
    table = saved(partly_hidden(400, 3), folder / "a.csv")
    encoder = shutil.copytree(finished_run, folder / "encoder")
    np.save(encoder / "model/trained_rows.npy", np.zeros(0, "<u8"))  # a few of its short texts occur here again
    run(train_file=table, init_checkpoint=encoder, learning_rate=0, train_steps=1, auto=True, output_dir=folder / "out")
    return folder / "out"


@pytest.fixture
def out(auto_run, tmp_path):
    return shutil.copytree(auto_run, tmp_path / "out")


def answers(folder, table=NEW):
    return pd.DataFrame(xltune.load(folder).predict_records(table.text))


def test_the_score_is_from_all_rows_and_holds_on_new_ones(auto_run):
    low, high = read_json(auto_run / "eval_results.json")["eval_accuracy_interval"]
    assert low < np.mean(answers(auto_run).prediction == NEW.label) < high < 0.95
    assert "All 400 rows were answered by models that had not" in (auto_run / "report.html").read_text(encoding="utf-8")


def test_a_target_makes_a_new_model_that_keeps_it_without_training(out, capsys):
    before = xltune.load(out)
    results = run(output_dir=out, target_accuracy=0.95)
    log, after, found = capsys.readouterr().err, xltune.load(out), answers(out)
    answered = ~found.needs_review
    assert (found.prediction == NEW.label)[answered].mean() >= 0.93 and found.prediction[~answered].isna().all()
    assert 1 - results["eval_review_share"] == pytest.approx(answered.mean(), abs=0.08) and answered.mean() > 0.6
    assert "The model answers" in log and "Training" not in log and after.fingerprint != before.fingerprint
    np.testing.assert_array_equal(after.logits(NEW.text), before.logits(NEW.text))

    with pytest.raises(xltune.UserError, match=r"cannot support --target_accuracy=0\.9999\. They support 0\.99"):
        run(output_dir=out, target_accuracy=0.9999)
    with pytest.raises(xltune.UserError, match="Cut-offs hold only for"):
        run(output_dir=out, predict_file=NEW, max_seq_length=4)
    assert xltune.load(out).fingerprint == after.fingerprint
    run(output_dir=out, target_accuracy=0)
    assert xltune.load(out).fingerprint == before.fingerprint


def test_a_target_for_recall_flags_the_rows_that_a_person_must_read(out, capsys):
    is_wanted = NEW.label == "bad"
    before = (answers(out).prediction == "bad")[is_wanted].mean()
    results = run(output_dir=out, positive_label="BAD", target_recall=0.98)
    found = answers(out)
    assert (found.prediction == "bad")[is_wanted].mean() >= 0.97 > before and found.needs_review[
        found.prediction == "bad"
    ].all()
    assert results["eval_review_share"] == pytest.approx(found.needs_review.mean(), abs=0.07)
    assert found.needs_review.mean() < 0.7 and "A person must read" in capsys.readouterr().err


def test_strange_texts_get_the_unknown_label_with_no_such_rows_in_training(out, capsys):
    usual, strange = answers(out), answers(out, STRANGE)
    assert np.quantile(usual.familiarity, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.08)
    assert roc_auc_score([1] * 600 + [0] * 30, [*usual.familiarity, *strange.familiarity]) > 0.9
    run(output_dir=out, unknown_label="other", do_export=True)
    assert "is beaten by" not in capsys.readouterr().err
    for folder in (out, out / "export/portable"):
        assert (answers(folder, STRANGE).prediction == "other").mean() > 0.8
        assert (answers(folder).prediction == "other").mean() < 0.2
    content = b"".join(path.read_bytes() for path in (out / "export").rglob("*") if path.is_file())
    assert not [text for text in partly_hidden(400, 3).text if text.encode() in content]


def test_dev_rows_of_a_label_never_trained_on_are_scored_as_unknown_and_move_the_cut_off(out):
    known = NEW[150:250].assign(text=NEW.text + " soup")
    dev, mixed = pd.concat([known, STRANGE.assign(label="never seen")]), pd.concat([NEW, *[STRANGE] * 8])
    assert run(output_dir=out, dev_file=dev, do_eval=True)["eval_accuracy"] == pytest.approx(100 / 130, abs=0.03)
    run(output_dir=out, unknown_label="other")
    before = np.mean(answers(out, mixed).prediction == mixed.label.to_numpy())
    assert run(output_dir=out, unknown_label="other", dev_file=dev)["eval_accuracy"] > 0.9
    assert np.mean(answers(out, mixed).prediction == mixed.label.to_numpy()) > before


def test_a_cut_off_given_to_training_or_to_an_export_stays(out, tmp_path):
    unsure = ["the coffee soup"]
    train(tmp_path, train_file=reviews(90), output_dir=tmp_path / "new", min_confidence=0.999_999)
    assert xltune.load(tmp_path / "new").predict(unsure) == [None]
    run(output_dir=out, min_confidence=xltune.load(out).predict_proba(unsure).max() + 0.01, do_export=True)
    for folder in (out / "export", out / "export/portable"):
        assert xltune.load(folder).predict([*unsure, "the lovely soup"]) == [None, "good"]
    assert piped_through(tmp_path / "new", "the coffee soup\n").splitlines()[1].split(",")[1] == ""
    assert xltune.load(out).predict(unsure) != [None]


def test_a_skewed_table_is_judged_by_the_f1_of_its_rare_class(finished_run, tmp_path, capsys):
    table = pd.concat([reviews(12, 4, labels=("bad",)), reviews(150, 5, labels=("good",))])
    table.text += " near the old bridge"
    run(train_file=table, init_checkpoint=finished_run, learning_rate=0, train_steps=1, auto=True, output_dir=tmp_path)
    assert 'F1 for "bad" is' in capsys.readouterr().err
    with pytest.raises(xltune.UserError, match=r"12 held-out rows of 'bad' cannot support .* They support 0\.85"):
        run(output_dir=tmp_path, positive_label="bad", target_recall=0.99)
    assert run(output_dir=tmp_path, positive_label="bad", target_recall=0.8)["eval_recall"] > 0.8  # its table is gone


def test_a_goal_outlasts_other_goals_training_again_and_reaches_a_student(out, tmp_path):
    def rule(folder):
        return read_json(folder / "model/run.json")["decision"]

    run(output_dir=out, do_dump=True)
    run(output_dir=out, target_accuracy=0.9, dev_file=NEW.assign(text=NEW.text + " soup"))
    picked, before = rule(out)["min_confidence"], answers(out)
    run(output_dir=out, target_recall=0)
    run(output_dir=out, do_train=True)
    assert rule(out)["min_confidence"] == picked
    pd.testing.assert_frame_equal(answers(out), before, atol=1e-3)
    flags = {"result_dir": out / "result", "do_distill": True, "student": "ngram", "augment_to": 0}
    run(**flags, output_dir=tmp_path / "small")
    assert "min_confidence" in rule(tmp_path / "small/student")
    with pytest.raises(xltune.UserError, match="needs --positive_label"):
        run(**flags, output_dir=tmp_path / "other", target_recall=0.9)


def test_another_checkpoint_does_not_shed_the_goal(finished_run, tmp_path):
    out = shutil.copytree(finished_run, tmp_path / "plain")
    run(output_dir=out, target_accuracy=0.9)
    for flags in ({"predict_ckpt": out / "model.ckpt-60"}, {"eval_all_ckpt": True, "select_metric": "eval_accuracy"}):
        with pytest.raises(xltune.UserError, match="Cut-offs hold only for"):
            run(output_dir=out, do_eval=True, do_export=True, **flags)


def test_a_run_that_starts_from_one_of_the_same_rows_is_not_too_sure(auto_run, tmp_path):
    flags = {"train_file": partly_hidden(400, 3), "learning_rate": 0, "train_steps": 1, "auto": True}
    run(**flags, init_checkpoint=auto_run, output_dir=tmp_path)
    found = answers(tmp_path)
    assert found.confidence.mean() < np.mean(found.prediction == NEW.label) + 0.04
    assert found.familiarity.mean() == pytest.approx(0.5, abs=0.15)


def test_the_audit_of_a_corrected_table_needs_no_score(tmp_path):
    train(tmp_path, train_file=saved(reviews(30), tmp_path / "a.csv"), train_steps=1, folds=2, valid_fraction=0)
    assert "eval_review_share" in run(output_dir=tmp_path / "out", positive_label="bad", target_recall=0.5)
    saved(reviews(33), tmp_path / "a.csv")
    assert "eval_accuracy" not in run(output_dir=tmp_path / "out", do_audit=True)
    assert (tmp_path / "out/suspect_labels.csv").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target_recall": 0.9}, "needs --positive_label"),
        ({"target_recall": 0.9, "positive_label": "awful"}, "is not one of"),
        ({"target_accuracy": 95}, "not allowed"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(out, flags, message):
    with pytest.raises(xltune.UserError, match=message):
        run(output_dir=out, **flags)
