import re

import numpy as np
import pytest

from tests.support.browser import needs_browser, shown, words
from xltune.report import render
from xltune.scoring.verdict import Contender

pytestmark = pytest.mark.filterwarnings("error")


def test_the_page_states_the_run(report):
    logits, targets = [[0, 2]] * 14 + [[2, 0]] * 6, [1] * 12 + [0] * 8
    page = render(
        report(
            "classification",
            logits,
            targets,
            train_loss=[(10, 0.9), (30, 0.4)],
            dev_history=[(15, {"eval_accuracy": 0.7}), (30, {"eval_accuracy": 0.9})],
            notes=["Mind the split."],
            comparison=[
                Contender(name="Teacher", score=0.9, agreement=None, parameters=4000, texts_per_second=20),
                Contender(name="Student", score=0.85, agreement=0.95, parameters=1000, texts_per_second=300),
            ],
        )
    )
    for phrase in (
        "Mind the split.",
        "Accuracy 0.900 95% interval 0.699 to 0.972 This model 0.900 Majority class 0.600",
        "25.0% of the teacher's parameters and runs at 15.0 times its speed",
        "Step 10: 0.9",
        "Step 15: 0.7",
        "class0 8 1.000 0.750 0.857",
        "class0 6 2 class1 0 12",
        "30.0% of the texts (6) were truncated to 16 tokens",
        "on 2 of 20 examples",
        "Labelled class0 Predicted class1 88.1% sure id row12 text 12",
        "xltune --do_eval",
    ):
        assert phrase in words(page)


@pytest.mark.parametrize(
    ("kind", "logits", "targets", "changes", "phrase"),
    [
        ("classification", [[0, 1]], [1], {"metric": "eval_mcc"}, "undefined on these examples"),
        ("classification", np.eye(9), range(9), {}, "There are none"),
        ("classification", [[0, 1]], [0], {"title": "caf\udce9.csv"}, "caf?.csv"),
        ("multilabel", -np.ones((2, 12)), np.zeros((2, 12), int), {}, "Micro F1 is undefined"),
        ("multilabel", [[1], [-1]], [[0], [1]], {}, "Predicted no label"),
        ("regression", [[2]], [2.0], {}, "Pearson correlation is undefined"),
        ("regression", [[3e9], [1e9]], [1e9, 2e9], {"metric": "eval_mse"}, "lower is better 2.5e+18"),
    ],
)
def test_degenerate_runs_are_put_in_words(report, kind, logits, targets, changes, phrase):
    page = render(report(kind, logits, targets, **changes))
    assert phrase in words(page)
    assert not re.search(r"\b(nan|inf|None)\b", page.split("</style>")[1])


@pytest.mark.parametrize(("kind", "rows", "n"), [("classification", 1500, 1000), ("regression", 250_000, 1)])
def test_the_page_stays_small(report, outputs, kind, rows, n):
    large = report(
        kind,
        *outputs(kind, rows, n),
        metric="eval_loss",
        labels=tuple(f"{'long ' * 200}{i}" for i in range(n)),
        texts=lambda rows: ["word " * 50_000] * len(rows),
        train_loss=[(step, 1 / step) for step in range(1, 50_000)],
    )
    assert len(render(large)) < 250_000


@needs_browser
@pytest.mark.parametrize("n", [2, 9], ids=["table", "heatmap"])
def test_markup_stays_text_in_a_browser(report, outputs, tmp_path, n):
    markup = '"></title><script>1</script><img>'
    page = render(
        report(
            "classification",
            *outputs("classification", 60, n),
            labels=("<script>0</script>", '"><img>_<script>', *"abcdefg")[:n],
            texts=lambda rows: [f"text {markup}"] * len(rows),
            ids=[markup] * 60,
            notes=[markup],
            comparison=[Contender(name=markup, score=1, agreement=None, parameters=1, texts_per_second=None)] * 2,
            **dict.fromkeys(("title", "model", "command"), markup),
        )
    )
    path = tmp_path / "report.html"
    path.write_text(page, encoding="utf-8")
    elements = shown(path.as_uri(), tmp_path / "profile")
    assert not re.search("<script|<img", elements)
    assert f"text {markup}" in words(elements)
    assert "Labelled <script>0</script>" in words(elements)
    assert "default-src 'none'" in elements
