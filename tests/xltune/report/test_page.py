import re

import numpy as np
import pytest

from tests.support.browser import needs_browser, shown, words
from xltune.report import Suspect, render, render_unmeasured
from xltune.report.commands import Commands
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
        "On 90.0% of 20 rows kept aside for testing. On new texts like these, expect 69.9% to 97.2%.",
        "The bracket shows the range to expect on new texts.",
        "This model 90.0% Always answering “class1” 60.0%",
        "25.0% of the teacher's parameters and runs at 15.0 times its speed",
        "Step 10: 0.9",
        "Step 15: 70.0%",
        "class0 8 75% 100% 86%",
        "class0 6 2 class1 0 12",
        "30.0% of the texts (6) were truncated to 16 tokens",
        "on 2 of 20 rows",
        "Labelled class0 Predicted class1 88.1% sure id row12 text 12",
        "xltune --do_eval",
    ):
        assert phrase in words(page)


def test_a_model_from_names_shows_its_classes_and_no_accuracy_until_it_is_scored(report):
    groups = [
        {"label": "billing", "share": 0.4, "texts": ["<b>Paid twice"]},
        {"label": None, "share": 0.1, "texts": ["Hi"]},
    ]
    facts = {"labels_by_source": {"person": 0, "llm": 30, "names": 970}, "classes": groups}
    unmeasured = words(render_unmeasured("inbox.csv", facts, Commands.of([], {"output_dir": "out"})))
    scored = words(render(report("classification", [[0, 2], [2, 0]], [1, 0], labelling=facts)))
    for phrase in ("A language model 30 rows", "billing 40% <b>Paid twice", "No name 10% Hi", "out --do_annotate"):
        assert phrase in unmeasured and phrase in scored
    assert re.findall(r"\d+%", unmeasured) == ["40%", "10%"]


def test_curves_of_a_checkpoint_are_left_out_where_the_finished_model_scores_otherwise(report):
    def page(last_loss):
        history = [(15, {"eval_loss": 0.8}), (30, {"eval_loss": last_loss})]
        return render(report("classification", [[0, 2]], [1], train_loss=[(10, 0.9), (30, 0.3)], dev_history=history))

    assert "Step 15: 0.800" in page(0.5)
    assert "Step 15" not in page(0.61) and "Step 10: 0.900" in page(0.61)


def test_many_classes_get_their_most_confused_pairs_with_whole_names_and_examples(report):
    labels = tuple(f"card_payment_not_recognised_by_the_merchant_{number}" for number in range(77))
    targets, guesses = [*range(77), 5, 5, 5, 9], [*range(77), 6, 6, 6, 8]
    page = words(render(report("classification", np.eye(77)[guesses], targets, labels))).replace("_ ", "_")
    assert f"{labels[5]} taken for {labels[6]} 3 times text 77 text 78 {labels[9]} taken for {labels[8]} 1 time" in page


def test_what_the_rest_of_the_table_adds_is_shown_only_where_it_applies(report):
    rows = ("classification", [[0, 2], [2, 0]], [1, 0])
    worth = {"metric": "eval_accuracy", "text": 0.7, "columns": 0.6, "both": 1.0, "parts": ["trees"]}
    targets = {"urgency": {"metric": "eval_pearsonr", "rows": 2, "eval_mae": 0.25, "eval_mae_interval": [0.2, 0.3]}}
    leaks = [{"kind": "column", "column": "status", "message": "The column gives the label away."}]
    more = {"more_results": {"worth": worth, "targets": targets}, "findings": {"leaks": leaks}, "suspects": []}
    page, plain = (words(render(report(*rows, feature_columns=["Age"], **changes))) for changes in (more, {}))
    for phrase in (
        "The text alone 70.0% The columns alone 60.0% Both 100.0%",
        "urgency 2 off by 0.250 0.200 to 0.300",
        "The column gives the label away.",
    ):
        assert phrase in page
    for heading in ("Your other columns", "The other targets", "What may flatter the score", "labels to check"):
        assert heading in page and heading not in plain


@pytest.mark.parametrize(
    ("kind", "logits", "targets", "changes", "phrase"),
    [
        ("classification", [[0, 1]], [1], {"metric": "eval_mcc"}, "undefined on these rows"),
        ("classification", np.eye(9), range(9), {}, "There are none"),
        ("classification", [[0, 1]], [0], {"title": "caf\udce9.csv"}, "caf?.csv"),
        ("multilabel", -np.ones((2, 12)), np.zeros((2, 12), int), {}, "Micro F1 is undefined"),
        ("multilabel", [[1], [-1]], [[0], [1]], {}, "Predicted no label"),
        ("regression", [[2]], [2.0], {}, "Pearson correlation is undefined"),
        ("regression", [[3e9], [1e9]], [1e9, 2e9], {"metric": "eval_mse"}, "Mean squared error 2.5e+18"),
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
        texts=lambda rows: [["word " * 50_000]] * len(rows),
        train_loss=[(step, 1 / step) for step in range(1, 50_000)],
    )
    assert len(render(large)) < 250_000


@needs_browser
@pytest.mark.parametrize("n", [2, 9], ids=["matrix", "pairs"])
def test_markup_stays_text_in_a_browser(report, outputs, tmp_path, n):
    markup = '"></title><script>1</script><img>'
    page = render(
        report(
            "classification",
            *outputs("classification", 60, n),
            labels=("<script>0</script>", '"><img>_<script>', *"abcdefg")[:n],
            texts=lambda rows: [[f"text {markup}", markup]] * len(rows),
            ids=[markup] * 60,
            notes=[markup],
            comparison=[Contender(name=markup, score=1, agreement=None, parameters=1, texts_per_second=None)] * 2,
            suspects=[Suspect(id=markup, texts=[markup], label=markup, suggested=markup, score=1)],
            findings={
                "leaks": [{"kind": "group", "column": markup, "score": 1, "score_without": 0, "message": markup}]
            },
            commands=Commands.of([{"train_file": markup}], {"output_dir": markup}, {"train_file": markup}),
            **dict.fromkeys(("title", "model", "method"), markup),
        )
    )
    path = tmp_path / "report.html"
    path.write_text(page, encoding="utf-8")
    elements = shown(path.as_uri(), tmp_path / "profile")
    assert not re.search("<script|<img", elements)
    assert f"text {markup}" in words(elements)
    assert "Labelled <script>0</script>" in words(elements)
    assert "default-src 'none'" in elements
