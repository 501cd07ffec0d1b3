"""Every kind of task, from a DataFrame to a teacher and on to a student."""

import random
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import xltune
from tests.support import read_json, read_variables
from tests.support.reviews import reviews, run, text, train

pytestmark = pytest.mark.slow
STUDENT = {"do_distill": True, "student_hidden_size": 16, "distill_batch_size": 16, "distill_learning_rate": 0.02}


def test_the_result_folder_alone_makes_a_student_that_predicts_and_exports(out, tmp_path, capsys):
    run(output_dir=out, unlabeled_file=reviews(50, seed=1)[["text"]], do_label=True)
    result, folder = shutil.move(out / "result", tmp_path / "moved"), tmp_path / "new"
    shutil.rmtree(out)
    scores = run(result_dir=result, output_dir=folder, **STUDENT, distill_steps=80)["student"]

    assert min(scores["eval_accuracy"], scores["teacher_agreement"]) >= 0.95
    assert scores == read_json(folder / "student" / "eval_results.json")
    log = capsys.readouterr().err
    assert "on 320 examples" in log and "BERT teacher" in log and "BiLSTM student" in log
    with pytest.raises(xltune.UserError, match="For its student, use --output_dir="):
        run(output_dir=folder, do_eval=True)
    for stage, message in (("do_distill", "holds a student"), ("do_train", "is for BERT and XLNet")):
        with pytest.raises(xltune.UserError, match=message):
            run(output_dir=folder / "student", **{stage: True})

    new, student = reviews(9, seed=2), folder / "student"
    later = run(output_dir=student, predict_file=new[["text"]], do_eval=True, do_predict=True, do_export=True)
    assert later["eval_loss"] == pytest.approx(scores["eval_loss"], abs=1e-6)
    table = pd.read_csv(student / "predictions.csv")
    assert list(table.prediction) == list(new.label)
    np.testing.assert_allclose(xltune.load(student / "export").predict_proba(new.text), table.iloc[:, 2:], atol=1e-5)


def test_a_student_does_not_learn_the_dev_texts_from_an_unlabelled_file(out, finished_run, capsys):
    pool = pd.read_csv(finished_run.parent / "reviews.csv")[["text"]]
    run(output_dir=out, unlabeled_file=pool, do_label=True, **STUDENT, distill_steps=1)
    assert "on 540 examples" in capsys.readouterr().err  # the 270 training rows, and those among the 300 labelled


def test_a_student_starts_from_the_teachers_table_and_is_not_mixed_up_with_another(out, capsys):
    run(
        output_dir=out,
        **STUDENT | {"distill_learning_rate": 0},
        student="cnn",
        distill_steps=1,
        unlabeled_file=reviews(3),
    )
    assert "only once it is labelled. Add --do_label" in capsys.readouterr().err
    ours = read_variables(out / "student" / "model.ckpt-1")["student/word_embeddings"]
    np.testing.assert_array_equal(ours, read_variables(out / "model.ckpt-120")["bert/embeddings/word_embeddings"])
    with pytest.raises(xltune.UserError, match=r"--distill_learning_rate was 0\.0, and is now 0\.02"):
        run(output_dir=out, **STUDENT, student="cnn", unlabeled_file=reviews(3), do_label=True)
    assert not (out / "result" / "labeled").exists()  # refused before the long work
    run(output_dir=out, do_eval=True)
    assert "CNN student" in (out / "report.html").read_text(encoding="utf-8")


def test_a_run_holds_an_ngram_and_a_transformer_student_and_the_report_plots_them(out, capsys):
    flags, new = {"output_dir": out, "do_distill": True, "augment_to": 400}, reviews(30, seed=2)
    assert run(**flags, student="auto")["student"]["eval_accuracy"] == 1
    assert "labels 130 variations of the 270 texts" in capsys.readouterr().err
    assert run(**flags, student_layers=1, distill_steps=3, do_eval=True)["student"]["teacher_agreement"] == 1
    assert "variations" not in capsys.readouterr().err  # they are reused
    for folder in ("student", "student-transformer-1"):
        assert xltune.load(out / folder).predict(new.text) == list(new.label)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert [
        page.count(f"<title>{name}: 100.0%</title>") for name in ("BERT teacher", "N-gram student", "1-layer student")
    ] == [2] * 3
    with pytest.raises(xltune.UserError, match="--student_layers=2 is more than the teacher's 1 layers"):
        run(**flags, student_layers=2)


def test_pairs_with_scores(tmp_path):
    rng, points = random.Random(0), {"lovely": 1.0, "dreadful": -1.0}
    cues = [rng.choices(list(points), k=2) for _ in range(240)]
    table = pd.DataFrame(
        [(text([a], rng), text([b], rng), points[a] - points[b] / 2 + rng.gauss(0, 0.01)) for a, b in cues],
        columns=["sentence1", "sentence2", "score"],
    )
    data = {"train_file": table[:200], "dev_file": table[200:], "unlabeled_file": table.iloc[:30, :2]}
    steps = {"train_steps": 250, "learning_rate": 2e-3, "distill_steps": 100}
    results = train(tmp_path, scale=0.1, **data, **steps, **STUDENT, student="cnn", do_eval=True, do_label=True)

    pairs = list(zip(table.sentence1[200:], table.sentence2[200:], strict=True))
    for folder, scores in ((tmp_path / "out", results), (tmp_path / "out" / "student", results["student"])):
        model = xltune.load(folder)
        assert scores["eval_pearsonr"] == pytest.approx(
            stats.pearsonr(model.predict(pairs), table.score[200:])[0], abs=1e-5
        )
        assert scores["eval_pearsonr"] > 0.93  # the first text alone allows 0.9
    with pytest.raises(xltune.UserError, match="takes pairs of texts"):
        model.predict(["lovely soup"])
    with pytest.raises(xltune.UserError, match="no probabilities"):
        model.predict_proba(pairs)


def test_several_labels_a_text(tmp_path):
    rng, names = random.Random(0), ["clever", "cold", "warm"]
    truth = np.array([[rng.random() < 0.4 for _ in names] for _ in range(240)])
    tags = [[name for name, on in zip(names, row, strict=True) if on] for row in truth]
    table = pd.DataFrame({"text": [text(row, rng) for row in tags], "label": ["|".join(row) for row in tags]})
    data = {
        "train_file": table[:200],
        "dev_file": table[200:],
        "unlabeled_file": table[:30],
        "predict_file": table[200:],
    }
    stages = {"do_eval": True, "do_predict": True, "do_label": True, "student": "cnn", "distill_steps": 100}
    results = train(tmp_path, scale=0.1, **data, **stages, **STUDENT, label_separator="|", train_steps=250)

    written = pd.read_csv(tmp_path / "out" / "predictions.csv", keep_default_na=False)
    assert list(written.prediction) == [
        "|".join(row) for row in xltune.load(tmp_path / "out").predict(table.text[200:])
    ]
    student = xltune.load(tmp_path / "out" / "student").predict_proba(table.text[200:])
    for probabilities, scores in ((written[names], results), (student, results["student"])):
        assert scores["eval_micro_f1"] == pytest.approx(f1_score(truth[200:], probabilities > 0.5, average="micro"))
        assert scores["eval_micro_f1"] > 0.85
    assert xltune.read_results(tmp_path / "out").label.tolist() == tags
    run(
        output_dir=tmp_path / "out",
        unlabeled_file=table[:30],
        **stages | {"do_eval": False, "do_predict": False},
        **STUDENT,
    )
