"""A user's own files, from the flags to the result files."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.processors.tickets import class_parquet
from tests.support import about, read_json, read_records, read_table, run_command
from tests.support.reviews import new_bert, reviews, run, saved, train
from xltune.training.weighting import example_weights

pytestmark = pytest.mark.slow


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv", dtype={"id": str}, keep_default_na=False)


def test_a_file_sorted_by_label_trains_a_model_that_tells_all_classes_apart(finished_run):
    assert read_json(finished_run / "eval_results.json")["eval_accuracy"] >= 0.95


def test_a_later_call_needs_only_the_folder_and_its_input(out, tmp_path):
    new = reviews(9, seed=1)
    new[["text"]].to_excel(tmp_path / "new.xlsx", index=False)
    done = run_command(output_dir=out, predict_file=tmp_path / "new.xlsx", do_predict=True)

    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    table = predictions(out)
    assert list(table) == ["id", "prediction", "so-so", "good", "bad"]
    assert list(table.prediction) == list(new.label) == list(table.iloc[:, 2:].idxmax(axis=1))


def test_a_later_evaluation_scores_the_same_held_out_rows(out, tmp_path, monkeypatch):
    before = read_json(out / "eval_results.json")
    monkeypatch.chdir(tmp_path)
    assert run(output_dir="out", do_eval=True, seed=5) == about(before)
    commands = re.findall(r"<pre>(.*?)</pre>", (out / "report.html").read_text("utf-8").partition("Repeat this run")[2])
    assert ["--do_train" in command for command in commands] == [True, False]


def test_labels_keep_the_models_order_whatever_a_later_file_holds(out):
    dev = reviews(20, seed=2, labels=("good", "bad"))[::-1]
    assert run(output_dir=out, dev_file=dev, do_eval=True)["eval_accuracy"] >= 0.95
    with pytest.raises(xltune.UserError, match="--labels does not fit"):
        run(output_dir=out, dev_file=dev, labels="bad,good,so-so", do_eval=True)


def test_a_run_as_starting_point_has_its_head_put_in_the_new_order(finished_run, tmp_path):
    flags = {"train_file": reviews(60, seed=3), "train_steps": 1, "learning_rate": 0, "do_train": True, "do_eval": True}
    assert run(init_checkpoint=finished_run, output_dir=tmp_path, **flags)["eval_accuracy"] == 1
    assert xltune.load(tmp_path).labels == ["bad", "good", "so-so"]
    other = finished_run / "model.ckpt-120"
    assert run(output_dir=tmp_path, predict_ckpt=other, dev_file=reviews(9), do_eval=True)["eval_accuracy"] == 1


def test_edited_data_gives_new_predictions(out, tmp_path):
    for word, label in (("lovely", "good"), ("dreadful", "bad")):
        (tmp_path / "new.csv").write_text(f"text\nthe {word:8} soup\n")
        run(output_dir=out, predict_file=tmp_path / "new.csv", do_predict=True)
        assert list(predictions(out).prediction) == [label]


def test_edited_training_data_is_not_taken_for_the_finished_run(out, tmp_path):
    table = reviews(300)
    table.loc[::2, "text"] += " again"
    with pytest.raises(xltune.UserError, match=r"holds another run: .*training data"):
        train(tmp_path, train_file=table, labels="so-so,good,bad")


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("one.txt", "lovely soup\n", ["good"]),
        ("lines.txt", "lovely soup\n\ndreadful soup, old bread\n", ["good", None, "bad"]),
        ("quote.tsv", 'text\n"lovely soup\ndreadful soup\nflat "soup\n', ["good", "bad", "so-so"]),
        ("bom.csv", "\ufefftext,label\nlovely soup,unheard of\nNA,\n", ["good", None]),
    ],
)
def test_every_row_gets_one_prediction(out, tmp_path, name, content, labels):
    (tmp_path / name).write_text(content, encoding="utf-8")
    run(output_dir=out, predict_file=tmp_path / name, do_predict=True)
    found = predictions(out).prediction
    assert [label and answer for label, answer in zip(labels, found, strict=True)] == labels


@pytest.mark.parametrize(
    ("flag", "row", "message"),
    [
        ("dev_file", "lovely soup,", "the label is missing"),
        ("train_file", "lovely soup", "1 field"),
        ("dev_file", "lovely soup,superb", "superb"),
        ("predict_file", "lovely, soup,good", "3 field"),
        ("unlabeled_file", "lovely, soup,good", "3 field"),
    ],
)
def test_a_bad_row_in_any_split_is_named_before_training(tmp_path, flag, row, message):
    names = ("train_file", "dev_file", "predict_file", "unlabeled_file")
    paths = {name: saved(reviews(30, seed), tmp_path / f"{name}.csv") for seed, name in enumerate(names)}
    paths[flag].write_text(paths[flag].read_text() + row + "\n")
    with pytest.raises(xltune.UserError, match=rf"{flag}\.csv, line 32: .*{message}"):
        train(tmp_path, **paths, do_eval=True, do_predict=True, do_label=True)
    assert not list(tmp_path.glob("out/model.ckpt*"))


def test_skipped_rows_conflicts_and_a_single_class_are_reported_and_formulas_are_defused(tmp_path, capsys):
    table = pd.DataFrame(
        {"text": ["soup", "soup", *reviews(37).text, "bread"], "label": ["@b", *["=1+1"] * 38, "#N/A"]}
    )
    new = pd.DataFrame({"id": ["=HYPERLINK(1)", "-5", "+cmd"], "text": "soup"})
    paths = {
        "train_file": saved(table, tmp_path / "train.csv"),
        "dev_file": table[:6].assign(text=table.text + " today"),
        "predict_file": new,
    }
    train(tmp_path, **paths, skip_bad_rows=True, train_steps=10, do_eval=True, do_predict=True)

    warnings = "\n".join(line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning"))
    assert "Skipped 1 of 40 rows" in warnings
    assert "predicts '=1+1' for every row" in warnings
    assert "Majority class" in warnings
    header, *rows = read_table(tmp_path / "out" / "predictions.csv")
    assert header == ["id", "prediction", "'=1+1", "'@b"]
    assert [row[:2] for row in rows] == [[name, "'=1+1"] for name in ("'=HYPERLINK(1)", "-5", "'+cmd")]
    with pytest.raises(xltune.UserError, match="no dev data"):  # it was a DataFrame, and all rows were trained on
        run(output_dir=tmp_path / "out", do_eval=True)


@pytest.mark.parametrize(
    ("flags", "share"), [({"class_weights": "balanced"}, 1 / 2), ({"weight_column": "w"}, 6 / 9)], ids=str
)
def test_weights_set_the_probability_of_a_text_that_has_both_labels(tmp_path, flags, share):
    table = pd.DataFrame({"text": "soup", "label": list("aaab") * 4, "w": [1, 1, 1, 6] * 4})
    train(tmp_path, train_file=table, predict_file=table[["text"]], valid_fraction=0, do_predict=True, **flags)
    assert predictions(tmp_path / "out")["b"][0] == pytest.approx(share, abs=0.03)


def test_balanced_weights_are_those_of_scikit_learn():
    from sklearn.utils.class_weight import compute_sample_weight

    from xltune.processors import Task

    labels, task = np.array([0, 2, 2, 1, 2, 1]), Task("t", "classification", ("a", "b", "c"), "", False)
    weights = example_weights({"label_ids": labels, "weight": np.ones(6)}, task, balanced=True)
    np.testing.assert_allclose(weights, compute_sample_weight("balanced", labels), rtol=1e-6)


def test_inspection_prints_only_json_and_makes_no_split(tmp_path):
    done = run_command(train_file=saved(reviews(7), tmp_path / "reviews.csv"), do_inspect=True)
    ((name, split),) = json.loads(done.stdout)["splits"].items()
    assert (name, split["examples"], split["labels"]) == ("train", 7, {"bad": 3, "good": 2, "so-so": 2})


def test_inspection_counts_the_models_tokens(tmp_path, capsys):
    table = pd.DataFrame({"text": ["soup " * 22, "soup " * 23], "label": ["a", "b"]})
    found = run(**new_bert(tmp_path), train_file=table, do_inspect=True)["inspection"]
    assert json.loads(capsys.readouterr().out) == found
    assert found["splits"]["train"]["truncated_share"] == 0.5


def test_a_registered_processor_trains_and_its_run_predicts_without_it(tmp_path, monkeypatch):
    from xltune.processors.tasks import registry

    def read(_, split):
        table = reviews(30 if split == "dev" else 120, seed=len(split))
        return [xltune.Example(f"{split}{n}", row.text, label=row.label) for n, row in enumerate(table.itertuples())]

    with monkeypatch.context() as patch:
        patch.setattr(registry, "_registered", {})
        xltune.register_processor("reviews", read, labels=["good", "so-so", "bad"], splits=["train", "dev"])
        assert train(tmp_path, task_name="reviews", do_eval=True)["eval_accuracy"] >= 0.9
    assert len(read_records(tmp_path / "out" / "eval.tf_record")) == 30
    run(output_dir=tmp_path / "out", predict_file=pd.DataFrame({"text": ["lovely soup"]}), do_predict=True)
    assert list(predictions(tmp_path / "out").prediction) == ["good"]


def test_a_task_that_has_moved_needs_only_its_new_folder(golden, tmp_path):
    shutil.copytree(golden / "bert" / "data" / "cola", tmp_path / "here")
    before = train(tmp_path, task_name="cola", data_dir=tmp_path / "here", train_steps=1, do_eval=True)
    (tmp_path / "here").rename(tmp_path / "there")
    assert run(output_dir=tmp_path / "out", data_dir=tmp_path / "there", do_eval=True) == about(before)
    with pytest.raises(xltune.UserError, match=r"trained on cola .* not on mnli"):
        run(output_dir=tmp_path / "out", task_name="mnli", do_eval=True)


def test_a_multi_label_head_starts_at_the_labels_frequencies(tmp_path):
    frame = reviews(200).assign(label=["common|rare"] * 10 + ["common"] * 150 + [""] * 40)
    train(tmp_path, train_file=frame, label_separator="|", valid_fraction=0, learning_rate=0, train_steps=1)
    np.testing.assert_allclose(xltune.load(tmp_path / "out").predict_proba(["the soup"]), [[0.8, 0.05]], atol=0.01)


def test_label_columns_train_and_the_first_rows_are_shown(tmp_path, capsys):
    frame = reviews(30)
    frame = frame.join(pd.get_dummies(frame.label))
    train(tmp_path, train_file=frame, label_columns="so-so,good,bad", valid_fraction=0, train_steps=1)
    assert f"Read as text {frame.text[0]!r}, label 'bad'" in capsys.readouterr().err
    assert read_json(tmp_path / "out" / "run.json")["model"]["task"]["labels"] == ["so-so", "good", "bad"]


def test_a_run_of_the_last_release_resumes_with_its_own_reading(tmp_path):
    frame, path = reviews(30), tmp_path / "train.csv"
    frame.to_csv(path, index=False)
    train(tmp_path, train_file=path, train_steps=1)
    record = read_json(tmp_path / "out" / "run.json")
    record["columns"]["reading"] = 3
    (tmp_path / "out" / "run.json").write_text(json.dumps(record))

    frame.assign(checked=[*frame.label[1:], frame.label[0]]).to_csv(path, index=False)  # a new run would ask about it
    for steps in (2, 3):
        train(tmp_path, train_file=path, train_steps=steps)
    assert read_json(tmp_path / "out" / "run.json")["columns"]["reading"] == 3


def test_the_reading_is_said_before_a_hub_model_is_fetched(tmp_path, monkeypatch, capsys):
    def fetch(source):
        raise xltune.UserError("fetching")

    monkeypatch.setattr("xltune.pipeline.call.open_source", fetch)
    with pytest.raises(xltune.UserError, match="fetching"):
        xltune.run(train_file=reviews(30), init_checkpoint="some/encoder", do_train=True, output_dir=tmp_path / "out")
    assert "reading the text from column 'text', the label from column 'label'. For example" in capsys.readouterr().err


def test_an_earlier_run_whose_table_now_reads_differently_is_not_resumed(tmp_path):
    texts, numbers, path = list(reviews(30).text), [2, 0, 1] * 10, tmp_path / "train.parquet"
    pd.DataFrame({"text": texts, "label": numbers}).to_parquet(path)  # all that the release saw of such a file
    train(tmp_path, train_file=path, train_steps=1)
    record = read_json(tmp_path / "out" / "run.json")
    del record["columns"]["reading"]
    (tmp_path / "out" / "run.json").write_text(json.dumps(record))

    path.write_bytes(class_parquet(texts, numbers))
    with pytest.raises(xltune.UserError, match="an earlier release started it, and the same file may be read"):
        train(tmp_path, train_file=path, train_steps=2)
    assert run(output_dir=tmp_path / "out", do_eval=True)["eval_loss"] > 0
