"""Feature columns, further targets, groups and time, through the pipeline."""

import io
import random
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import read_json, reviews
from tests.support.browser import words
from tests.support.runs import piped_through
from tests.support.serving import PORTABLE_PYTHON
from xltune.cli.command_line import read_flags

pytestmark = pytest.mark.slow


def orders(count, seed):
    """The label follows the text, unless the fee is high. `detail` nests in it, and `stars` is a score."""
    rng, table = random.Random(seed), reviews.reviews(count, seed)
    table["stars"] = [{"bad": 1, "so-so": 3, "good": 5}[label] + rng.random() for label in table.label]
    table["fee"] = [round(rng.uniform(0, 2000), 2) for _ in range(count)]
    table["shop"] = [rng.choice(["north", "south", None]) for _ in range(count)]
    table["label"] = table.label.where(table.fee < 1400, "bad")
    table["detail"] = table.label + np.where(table.shop == "north", " north", " other")
    return table


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("wide"), orders(330, 0)
    table.loc[::11, "detail"] = None
    table.loc[5::30, "label"] = None
    new = reviews.saved(orders(60, 1), folder / "new.csv")
    flags = {"label_column": "label,detail,stars", "feature_columns": "fee,shop", "folds": 2, "valid_fraction": 0}
    flags |= {
        "ngrams": True,
        "probe_rows": 330,
        "pooling": "mean",
        "train_steps": 60,
        "top_k": 0,
        "keep_columns": "all",
    }
    stages = {"do_eval": True, "do_predict": True, "predict_file": new, "do_export": True}
    results = reviews.train(folder, train_file=reviews.saved(table, folder / "train.csv"), **flags | stages)
    return folder, results


def test_the_columns_and_every_target_are_learnt(wide):
    folder, results = wide
    found, worth = pd.read_csv(folder / "out/predictions.csv"), results["worth"]
    assert (found.prediction == found.label).mean() > 0.9 and (found.detail_prediction == found.detail).mean() > 0.85
    assert (found.stars_prediction - found.stars).abs().mean() < 0.5
    assert (found.detail_prediction.str.split().str[0] == found.prediction).all()
    assert worth["both"] > 0.9 > 0.85 > worth["text"] > worth["columns"]
    assert results["targets"]["detail"]["rows"] == 300 and results["targets"]["stars"]["eval_pearsonr"] > 0.9


def test_the_command_a_pipe_python_and_the_export_agree(wide):
    folder, table = wide[0], pd.read_csv(wide[0] / "new.csv")
    expected = pd.read_csv(folder / "out/predictions.csv")
    piped = pd.read_csv(io.StringIO(piped_through(folder / "out", (folder / "new.csv").read_text())))
    loaded = [xltune.load(folder / path).predict_records(table) for path in ("out", "out/export/portable")]
    for found in (piped, *map(pd.DataFrame, loaded)):
        for name in ("prediction", "detail_prediction", "needs_review", "detail_needs_review"):
            assert found[name].tolist() == expected[name].tolist()
        for name in ("confidence", "detail_confidence", "stars_prediction"):
            assert found[name].tolist() == pytest.approx(expected[name].tolist(), abs=2e-3)


def test_a_record_is_explained_and_checked(wide):
    model, record = (
        xltune.load(wide[0] / "out/export/portable"),
        {"text": "lovely soup", "fee": "$1,900.00", "shop": "new"},
    )
    assert model.predict([record]) == ["bad"] and model.explain([record])[0][0].word == "fee=1900"
    for item, cause in [
        ("lovely", "takes records"),
        ({"text": "a", "fee": 1}, "no 'shop'"),
        (record | {"fee": "?!"}, "not a number"),
    ]:
        with pytest.raises(xltune.UserError, match=cause):
            model.predict([item])


def test_drift_is_judged_for_every_target_and_column(wide):
    found = read_json(wide[0] / "out/drift.json")
    assert not found["drifted"] and list(found["targets"]) == ["detail", "stars"] and list(found["columns"]) == ["fee"]
    assert found["targets"]["stars"]["mean_prediction"] == pytest.approx({"mean": 3.5, "usual": 3.5}, abs=0.3)


def test_compare_goes_by_every_target_on_new_rows_and_on_folds(wide, tmp_path):
    (folder, results), expected = wide, pd.read_csv(wide[0] / "out/predictions.csv")
    portable, run = shutil.copytree(folder / "out/export/portable", tmp_path / "moved"), folder / "out"
    flags = {"fail_if_worse": True, "output_dir": tmp_path}
    found = xltune.run(compare=[run, portable], dev_file=folder / "new.csv", **flags)["comparison"]
    fresh = expected[~expected.text.isin(pd.read_csv(folder / "train.csv").text)]
    right = found["targets"]["detail"]["runs"][str(portable)]["eval_accuracy"]
    assert found["rows"] == len(fresh) and right == pytest.approx((fresh.detail_prediction == fresh.detail).mean())
    with pytest.raises(xltune.UserError, match="No held-out row is new"):  # the portable model has learnt them all
        xltune.run(compare=[run, portable], **flags)
    found = xltune.run(compare=[run, shutil.copytree(run, tmp_path / "copy")], **flags)["comparison"]
    for name, metric in (("detail", "eval_accuracy"), ("stars", "eval_pearsonr")):
        score = found["targets"][name]["runs"][str(run)][metric]
        assert score == pytest.approx(results["targets"][name][metric], abs=0.03)


@pytest.mark.skipif(not PORTABLE_PYTHON, reason="needs XLTUNE_PORTABLE_PYTHON, as `make portable` prints it")
def test_beam_takes_records_and_refuses_bare_texts(wide, tmp_path):
    pd.read_csv(wide[0] / "new.csv").to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    command = [PORTABLE_PYTHON, wide[0] / "out/export/portable/score_with_beam.py", f"--input={tmp_path}/new.jsonl"]
    refused = subprocess.run([*command, f"--output={tmp_path}/no", "--format=text"], capture_output=True, check=False)
    assert refused.returncode and b"['text', 'fee', 'shop']" in refused.stderr
    subprocess.run([*command, f"--output={tmp_path}/out"], check=True, timeout=200)
    found = pd.concat(pd.read_json(path, lines=True) for path in tmp_path.glob("out-*")).sort_values("fee")
    expected = pd.read_csv(wide[0] / "out/predictions.csv").sort_values("fee")
    assert found.detail_prediction.tolist() == expected.detail_prediction.tolist()


def test_later_calls_score_every_target_and_give_each_a_cut_off(wide, tmp_path):
    folder, expected = wide[0], pd.read_csv(wide[0] / "out/predictions.csv")
    fresh = expected[~expected.text.isin(pd.read_csv(folder / "train.csv").text)]
    found = reviews.run(model_dir=folder / "out", output_dir=tmp_path, do_eval=True, dev_file=folder / "new.csv")
    assert found["targets"]["detail"]["eval_accuracy"] == pytest.approx(
        (fresh.detail_prediction == fresh.detail).mean()
    )
    found = reviews.run(output_dir=folder / "out", target_accuracy=0.95)
    assert found["eval_answered_accuracy"] >= 0.95 <= found["targets"]["detail"]["eval_answered_accuracy"]
    with pytest.raises(xltune.UserError, match="no column 'fee', 'shop'"):
        reviews.run(output_dir=folder / "out", predict_file=expected[["text", "label"]])
    with pytest.raises(xltune.UserError, match="text alone"):
        reviews.run(output_dir=folder / "out", do_distill=True)


def test_auto_joins_the_title_scores_the_latest_rows_and_names_a_helpful_column(tmp_path):
    table = (
        orders(240, 2).drop(columns=["detail", "stars"]).sample(frac=1, random_state=0).rename(columns={"text": "body"})
    )
    table["subject"] = [reviews.text(["soup"], random.Random(n)) for n in range(240)]
    table["day"] = pd.date_range("2024-01-01", periods=240)
    flags = reviews.new_bert(tmp_path) | {"learning_rate": 0, "probe_rows": 240, "train_steps": 1}
    found = reviews.run(train_file=table, time_column="day", output_dir=tmp_path / "out", **flags)
    sides, record = pd.read_csv(tmp_path / "out/split.csv"), read_json(tmp_path / "out/run.json")
    assert record["columns"]["text"] == ["subject", "body"] and "fee" in found["helpful_columns"]["columns"]
    assert sides.id[sides.side == "latest"].min() > 170 and (sides.side == "latest").sum() == pytest.approx(48, abs=2)
    assert 'rows, by "day", were answered' in words((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert len(np.load(tmp_path / "out/trained_rows.npy")) == len(table.drop_duplicates(["subject", "body"]))


def test_the_report_keeps_a_leak_and_its_command_ends_it(tmp_path, capsys):
    rng, table = random.Random(0), reviews.reviews(240)
    table["customer"] = [f"c{row // 8}" for row in range(240)]
    names = {
        one: " ".join(rng.sample([word for word in reviews.TOKENS if word.isalpha()], 4))
        for one in table.customer.unique()
    }
    table["text"] = [reviews.text([names[one]], rng) for one in table.customer]
    flags = reviews.new_bert(tmp_path) | {
        "learning_rate": 0,
        "train_steps": 1,
        "folds": 3,
        "output_dir": tmp_path / "out",
    }
    reviews.run(train_file=reviews.saved(table, tmp_path / "a.csv"), **flags)
    first = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    reviews.run(output_dir=tmp_path / "out", do_eval=True)
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8") == first and "Do not trust this score" in first
    advised = read_flags(shlex.split(capsys.readouterr().err.splitlines()[-1]))
    assert reviews.run(**advised | flags)["eval_accuracy"] < 0.6
    assert 'Rows with the same "customer" stayed together' in capsys.readouterr().err


def test_columns_and_targets_beside_held_out_rows(tmp_path):
    flags = {"label_column": "detail,label", "feature_columns": "fee,shop", "valid_fraction": 0.25, "do_eval": True}
    found = reviews.train(tmp_path, train_file=orders(400, 3), pooling="mean", train_steps=80, **flags)
    sides = pd.read_csv(tmp_path / "out/split.csv")
    assert found["eval_accuracy"] > 0.8 and found["targets"]["label"]["eval_accuracy"] >= found["eval_accuracy"]
    assert found["targets"]["label"]["rows"] == (sides.side == "dev").sum() == pytest.approx(100, abs=5)


def test_compare_tells_apart_rows_that_differ_only_in_their_columns(tmp_path):
    table = orders(30, 4).loc[np.repeat(range(30), 6)].assign(fee=np.tile([1, 900], 90))
    table["label"] = np.where(table.fee > 1, "bad", "good")
    flags = {"learning_rate": 0, "probe_rows": 180, "train_steps": 1, "folds": 2, "valid_fraction": 0}
    reviews.train(tmp_path, train_file=reviews.saved(table, tmp_path / "a.csv"), feature_columns="fee", **flags)
    found = xltune.run(compare=[tmp_path / "out", shutil.copytree(tmp_path / "out", tmp_path / "copy")])["comparison"]
    assert [one["eval_accuracy"] for one in found["runs"].values()] == [1, 1]
