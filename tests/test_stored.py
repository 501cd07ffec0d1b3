"""What users stored with a released version still opens, and gives the numbers that are stored beside it."""

import shutil

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import ROOT, about, read_json, read_records

LABELS = ["so-so", "good", "bad"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "stored" / "format_1", tmp_path / "stored")


def assert_holds(found, stored):
    """Every score that was stored. A later release may give more."""
    assert {name: found[name] for name in stored} == pytest.approx(stored, abs=1e-5)


def dev_split(stored):
    tokens = (stored / "run" / "vocab.txt").read_text().split()
    records = read_records(stored / "run" / "result" / "valid_res.tfrecord")
    texts = [" ".join(tokens[i] for i in record["input_ids"][1 : sum(record["input_mask"]) - 1]) for record in records]
    return texts, [record["label_ids"][0] for record in records], [record["logit"] for record in records]


def test_the_run_gives_the_logits_of_its_dump(stored):
    texts, _, logits = dev_split(stored)
    model = xltune.load(stored / "run")
    assert model.labels == LABELS
    np.testing.assert_allclose(model.logits(texts), logits, atol=1e-5)


@pytest.mark.parametrize("student", ["run/student", "bilstm_student"])
def test_a_student_gives_its_stored_loss(stored, student):
    texts, labels, _ = dev_split(stored)
    right = xltune.load(stored / student).predict_proba(texts)[range(len(texts)), labels]
    assert -np.log(right).mean() == pytest.approx(
        read_json(stored / student / "eval_results.json")["eval_loss"], abs=1e-5
    )


def test_the_result_folder_reads_whole_and_teaches_a_new_student(stored, capsys):
    frame = xltune.read_results(stored / "run" / "result")
    assert frame.label.value_counts().to_dict() == dict.fromkeys(LABELS, 20)
    xltune.run(result_dir=stored / "run" / "result", output_dir=stored / "new", do_distill=True, distill_steps=1)
    assert "on 60 examples" in capsys.readouterr().err  # 48 dumped and 12 labelled


def test_the_run_goes_on_with_its_cache_and_its_labelled_shard(stored, engine, capsys):
    flags = {"output_dir": stored / "run", "engine": engine}
    xltune.run(**flags, unlabeled_file=stored / "unlabelled.txt", do_label=True)
    assert "is already labelled" in capsys.readouterr().err
    flags |= {"train_file": stored / "reviews.csv", "labels": LABELS, "valid_fraction": 0.2}
    results = xltune.run(**flags, train_batch_size=16, learning_rate=3e-3, train_steps=151, do_train=True, do_eval=True)
    assert (results["global_step"], results["eval_accuracy"]) == (151, 1.0)
    log = capsys.readouterr().err
    assert "Resuming from" in log and "Cached" not in log


def test_the_run_knows_the_rows_that_it_held_out(stored, capsys):
    before = read_json(stored / "run" / "eval_results.json")
    found = xltune.run(output_dir=stored / "run", train_file=stored / "reviews.csv", do_eval=True)
    assert_holds(found, before)
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["auto", "windows"])
def test_a_run_of_format_2_gives_its_dump_and_its_scores(name, tmp_path, capsys):
    stored = shutil.copytree(ROOT / "tests" / "stored" / "format_2", tmp_path / "stored")
    dev, dumped = pd.read_csv(stored / f"{name}_dev.csv"), xltune.read_results(stored / name).query("split == 'valid'")
    model, before = xltune.load(stored / name), read_json(stored / name / "eval_results.json")
    np.testing.assert_allclose(model.logits(dev.text), np.stack(dumped.logit), atol=1e-4)
    assert model.predict(dev.text) == dumped.prediction.tolist()
    data = {"train_file": stored / f"{name}_train.csv", "dev_file": stored / f"{name}_dev.csv"}
    assert_holds(xltune.run(output_dir=stored / name, **data, do_eval=True, do_dump=True), before)
    log = capsys.readouterr().err
    assert "is up to date" in log and "Cached" not in log and "Not of the run's model" not in log


def test_a_half_finished_run_ends_where_its_own_release_ended(stored, capsys):
    flags = {"train_file": stored / "reviews.csv", "train_steps": 8, "train_batch_size": 8, "learning_rate": 3e-3}
    results = xltune.run(output_dir=stored / "halfway", **flags, engine="strategy", do_train=True, do_eval=True)
    assert "model.ckpt-3" in capsys.readouterr().err
    assert_holds(results, read_json(stored / "halfway_finished.json"))


@pytest.mark.parametrize(
    ("name", "scored"),
    [
        ("student", "students/student"),
        ("student-transformer", "students/student-transformer"),
        ("portable", "auto"),
        ("portable-ngram", "students/student"),
    ],
)
def test_students_and_portable_folders_of_format_2_give_their_stored_loss(name, scored):
    stored = ROOT / "tests" / "stored" / "format_2"
    dev, model = pd.read_csv(stored / "auto_dev.csv"), xltune.load(stored / "students" / name)
    right = model.predict_proba(dev.text)[range(len(dev)), [*map(model.labels.index, dev.label)]]
    assert -np.log(right).mean() == pytest.approx(
        read_json(stored / scored / "eval_results.json")["eval_loss"], abs=1e-4
    )


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("name", ["auto", "auto/model", "portable"])
def test_a_finished_model_gives_its_stored_answers(name, version):
    stored = ROOT / "tests" / "stored" / f"format_{version}"
    before, model = read_json(stored / "answers.json"), xltune.load(stored / name)
    assert model.fingerprint == before["fingerprint"]
    assert model.predict_records(before["texts"]) == [pytest.approx(one, abs=1e-3) for one in before["records"]]


def test_a_run_of_format_3_gives_its_scores_and_takes_a_new_goal(tmp_path, capsys):
    stored = shutil.copytree(ROOT / "tests" / "stored" / "format_3", tmp_path / "stored")
    before, flags = read_json(stored / "auto/eval_results.json"), {"output_dir": stored / "auto"}
    assert xltune.run(**flags, train_file=stored / "train.csv", do_eval=True, do_dump=True) == about(before, 1e-4)
    log = capsys.readouterr().err
    assert "is up to date" in log and "Cached" not in log and len(xltune.read_results(stored / "auto")) == 90
    assert xltune.run(**flags, target_accuracy=0.9)["eval_answered_accuracy"] > 0.9


def test_a_run_of_format_4_gives_the_scores_of_each_target_and_takes_a_new_goal(tmp_path):
    stored = shutil.copytree(ROOT / "tests" / "stored" / "format_4", tmp_path / "stored")
    before, flags = read_json(stored / "auto/eval_results.json"), {"output_dir": stored / "auto"}
    found = xltune.run(**flags, train_file=stored / "train.csv", do_eval=True)
    assert found["eval_accuracy"] == before["eval_accuracy"] and found["worth"] == before["worth"]
    assert found["targets"] == {name: about(scores, 1e-4) for name, scores in before["targets"].items()}
    assert xltune.run(**flags, target_accuracy=0.7)["eval_review_share"] <= before["eval_review_share"]
