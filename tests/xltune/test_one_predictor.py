"""Every way of predicting gives the same answers, for each kind of task and each way of reading."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import read_json
from tests.support.reviews import new_bert, reviews, run, train
from tests.support.runs import piped_through
from tests.support.serving import ask, serving

pytestmark = pytest.mark.slow
LABELS = {
    "classification": {"bad": "-", "so-so": "@x", "good": "+"},
    "multilabel": {"bad": "a", "so-so": "a,b", "good": "b"},
    "regression": {"bad": 1.5, "so-so": 3.25, "good": 4.5},
}
OF_KIND = {
    "classification": {"target_accuracy": 0.7, "unknown_label": "other"},
    "multilabel": {"label_separator": ",", "min_confidence": 0.6},
    "regression": {"is_regression": True},
}
READINGS = {
    "pairs in windows": {"text_b_column": "reply", "truncation": "window", "max_text_length": 40},
    "n-grams": {"ngrams": True, "truncation": "head_tail", "train_steps": 2},
}


def table(rows, seed, kind):
    first, others = reviews(rows, seed), reviews(rows, seed + 1, labels=("so-so",)).text.str.replace("flat", "the")
    return pd.DataFrame(
        {"subject": first.text, "body": others + " " + others, "reply": others, "label": first.label.map(LABELS[kind])}
    )


def of_table(content, kind):
    frame = pd.read_csv(io.StringIO(content), keep_default_na=False, na_values=[""])
    frame = frame[[name for name in ("prediction", "confidence", "familiarity", "needs_review") if name in frame]]
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if kind == "multilabel":
        return [one | {"prediction": one["prediction"] and one["prediction"].split(",")} for one in records]
    return records


def assert_same(found, expected, way):
    assert len(found) == len(expected), way
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours["prediction"] or None) == pytest.approx(theirs["prediction"] or None, abs=1e-4), way
        for name in theirs.keys() - {"prediction"}:
            assert ours[name] == pytest.approx(theirs[name], abs=2e-3 if name == "familiarity" else 2e-4), (way, name)


@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("kind", LABELS)
def test_files_pipes_python_exports_and_the_server_agree(kind, reading, tmp_path):
    new, out = table(12, 7, kind).drop(columns="label"), tmp_path / "out"
    new.loc[0], new.loc[1], new.loc[2, "body"] = "", "zebra quartz 到了", ""
    flags = {
        "text_column": "subject,body",
        "label_column": "label",
        "max_seq_length": 14,
        "valid_fraction": 0.3,
        "pooling": "mean",
    }
    flags |= {"calibrate": True, "top_k": 0, "predict_file": new, "do_predict": True, "do_export": True}
    results = train(tmp_path, train_file=table(150, 0, kind), **flags | OF_KIND[kind] | READINGS[reading])
    assert bool(read_json(out / "model/run.json")["model"]["head"]["ngrams"]) == (reading == "n-grams")

    model = xltune.load(out)
    expected = model.predict_records(new)
    assert expected[0]["prediction"] is None and expected[0]["needs_review"]
    assert len({str(one["prediction"]) for one in expected[2:]}) > 1 and not all(
        one["needs_review"] for one in expected
    )
    assert_same(
        [{"prediction": one} for one in results["predictions"]], [{"prediction": p} for p in model.predict(new)], "run"
    )
    with serving(out / "export/portable") as address:
        served = ask(f"{address}/predict", {"texts": new.to_dict("records")})[1]["results"]
    ways = {
        "file": of_table((out / "predictions.csv").read_text(encoding="utf-8").replace("'", ""), kind),
        "pipe": of_table(piped_through(out, new.to_json(orient="records", lines=True)), kind),
        "pickle": pickle.loads(pickle.dumps(model)).predict_records(new),
        "records with NaN": model.predict_records(new.mask(new == "").to_dict("records")),
        "export": xltune.load(out / "export").predict_records(new),
        "portable": xltune.load(out / "export/portable").predict_records(new),
        "server": served,
    }
    for way, found in ways.items():
        assert_same(found, expected, way)


def test_the_estimator_answers_as_the_command_does(tmp_path):
    rows, new = reviews(90), reviews(20, seed=4).text.str.replace("flat", "the")
    flags = new_bert(tmp_path) | {"learning_rate": 0.0, "train_steps": 1, "min_confidence": 0.8}
    estimator = xltune.TextClassifier(**flags).fit(rows.text, rows.label)
    results = run(**flags, train_file=rows, output_dir=tmp_path / "out", auto=True, predict_file=new.to_frame())
    assert estimator.predict(new).tolist() == results["predictions"] and None in results["predictions"]
    np.testing.assert_allclose(
        estimator.predict_proba(new), xltune.load(tmp_path / "out").predict_proba(new), atol=1e-3
    )
