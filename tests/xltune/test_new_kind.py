"""A kind of task is one file. Nothing else asks which kind it has."""

import re

import pytest

import xltune
from tests.support import ROOT
from tests.support.reviews import reviews, train
from tests.support.serving import ask, serving
from xltune.predictor import kinds

GRADES = '''
"""Classes in an order. The answer is the median class, and the mean stands beside it."""

import numpy as np

from .classification import Classification


class Grades(Classification):
    name = "grades"
    headline_metric = "eval_near"

    def decide(self, logits, threshold=0.0):
        return (self.probabilities(logits).cumsum(1) < 0.5).sum(1)

    def columns(self, logits, decisions):
        return super().columns(logits, decisions) | {"mean": self.probabilities(logits) @ np.arange(logits.shape[1])}

    def metric_names(self, label_count):
        return ("eval_near", *super().metric_names(label_count))

    def _scores(self, logits, decisions, targets, positive):
        near = np.mean(abs(decisions - targets) <= 1)
        return {"eval_near": near, **super()._scores(logits, decisions, targets, positive)}

    def loss(self, tf, logits, dense_targets):
        distance = tf.reduce_sum(tf.square(tf.cumsum(tf.nn.softmax(logits) - dense_targets, 1)), 1)
        return distance + super().loss(tf, logits, dense_targets)


KIND = Grades()
'''


@pytest.mark.slow
def test_a_kind_in_one_file_is_trained_scored_exported_and_served(tmp_path, monkeypatch):
    def read(folder, split):
        rows = reviews(150, seed=0) if split == "train" else reviews(30, seed=1)
        return [xltune.Example(str(row.Index), row.text, label=row.label) for row in rows.itertuples()]

    (tmp_path / "grades.py").write_text(GRADES)
    monkeypatch.setattr(kinds, "__path__", [*kinds.__path__, str(tmp_path)])
    xltune.register_processor("graded", read, labels=["bad", "so-so", "good"], kind="grades")
    results = train(
        tmp_path,
        task_name="graded",
        pooling="mean",
        probe_rows=150,
        do_eval=True,
        do_export=True,
        do_predict=True,
        top_k=0,
    )
    assert results["eval_near"] == 1 and "eval_near" in (tmp_path / "out/eval_results.txt").read_text()
    assert (tmp_path / "out/predictions.csv").read_text().startswith("id,prediction,confidence,mean\n")
    with serving(tmp_path / "out/export/portable") as address:
        answers = ask(f"{address}/predict", {"texts": ["dreadful soup", "flat soup", "lovely soup"]})[1]["results"]
    assert [one["prediction"] for one in answers] == ["bad", "so-so", "good"]
    assert [one["mean"] for one in answers] == pytest.approx([0, 1, 2], abs=0.3)


def test_only_the_readers_of_tables_ask_what_a_kind_is_like():
    asking = re.compile(
        r"""rules\.(has_labels|several_labels)|(==|!=|in) \(?"(classification|multilabel|regression)\""""
    )
    sources = [path for top in ("xltune", "modeling", "data") for path in (ROOT / top).rglob("*.py")]
    assert len(sources) > 100 and not [path for path in sources if asking.search(path.read_text(encoding="utf-8"))]
