"""Each kind of report, in light and dark, on a phone and on a desk."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from tests.support.browser import needs_browser
from tests.support.devtools import driven
from tests.support.reports import classifier, report_of
from xltune.report import Suspect, render, render_unmeasured
from xltune.report.commands import Commands
from xltune.scoring.verdict import Contender, Growth

pytestmark = [needs_browser, pytest.mark.slow]
KINDS = ("classes", "many classes", "rare class", "pairs", "several labels", "numbers", "whole table", "names")
VIEWS = [*itertools.product(KINDS, ("light", "dark"), (390, 1280))]
LONG = "Where is the card that I ordered? " * 20 + "https://example.com/" + "x" * 150
LABELLING = {
    "labels_by_source": {"person": 5, "llm": 300, "names": 2000},
    "classes": [{"label": label, "share": 0.05, "texts": [LONG, "Short"]} for label in (*"abcdefghijklmn", None)],
}


def reports():
    random = np.random.default_rng(0)

    def of_classes(shares, skill, labels=None, **changes):
        rivals = {
            name: classifier(400, shares, less * skill, 1)[0] for name, less in (("TF-IDF", 0.6), ("Frozen encoder", 1))
        }
        growth = Growth(rows=400, metric="eval_accuracy", now=0.8, then=0.83)
        return report_of(
            "classification", *classifier(400, shares, skill), labels, rivals=rivals, growth=growth, **changes
        )

    several, prices = (random.random((300, 12)) < 0.15).astype(int), random.normal(2e5, 5e4, 300)
    leak = {"kind": "group", "column": "customer", "score": 0.9, "score_without": 0.7, "message": LONG}
    target = {"metric": "eval_macro_f1", "rows": 400, "eval_accuracy": 0.8, "eval_macro_f1": 0.6}
    model = {"score": 0.9, "agreement": 0.9, "parameters": 22_000_000, "texts_per_second": 120}
    return {
        "classes": of_classes(
            [1] * 7, 3, tuple(f"a_long_name_of_class_{n}" for n in range(7)), texts=lambda rows: [[LONG]] * len(rows)
        ),
        "many classes": of_classes(
            [1] * 77, 3, tuple(f"balance_not_updated_after_cheque_or_cash_{n}" for n in range(77))
        ),
        "rare class": of_classes([15, 1], 1.4, ("no", "yes"), metric="eval_f1"),
        "pairs": of_classes([1, 1], 1, texts=lambda rows: [["The first text", "النص الثاني"]] * len(rows)),
        "several labels": report_of("multilabel", 2 * (4 * several - 2 + random.normal(size=several.shape)), several),
        "numbers": report_of(
            "regression",
            prices[:, None] + random.normal(0, 2e4, (300, 1)),
            prices,
            rivals={"TF-IDF": prices[:, None] + random.normal(0, 4e4, (300, 1))},
        ),
        "whole table": of_classes(
            [1] * 4,
            2,
            findings={"leaks": [leak]},
            feature_columns=["Age", "Fee"],
            more_results={
                "worth": {"metric": "eval_accuracy", "text": 0.7, "columns": 0.5, "both": 0.8, "parts": ["trees"]},
                "targets": {"hazard": target | {"eval_accuracy_interval": [0.75, 0.85]}},
            },
            suspects=[Suspect(id="7", texts=[LONG], label="class0", suggested="class1", score=0.99)] * 8,
            comparison=[Contender(name=name, **model) for name in ("BERT teacher", "N-gram student", "CNN student")],
            train_loss=[(step, 1 / step) for step in range(1, 31)],
        ),
    }


@pytest.fixture(scope="module")
def measure(tmp_path_factory):
    folder, pages = tmp_path_factory.mktemp("browser"), {kind: render(one) for kind, one in reports().items()}
    pages["names"] = render_unmeasured("inbox.csv", LABELLING, Commands.of([], {"output_dir": "out"}))
    script = Path(__file__).with_name("measure_page.js").read_text(encoding="utf-8")
    with driven(folder / "profile") as browser:

        def of(kind, scheme, width):
            (path := folder / f"{kind}.html").write_text(pages[kind], encoding="utf-8")
            tab = browser.open(path.as_uri(), width, 800, scheme)
            tab.wait_for(lambda: tab.text("h1") and tab.value("document.readyState") == "complete")
            found = tab.value(script) | {"complaints": browser.complaints}
            tab.call("Page.close")
            return found

        yield of


@pytest.mark.parametrize(("kind", "scheme", "width"), VIEWS)
def test_a_report_can_be_read(measure, kind, scheme, width):
    found = measure(kind, scheme, width)
    assert found["isDark"] == (scheme == "dark") and found["requests"] == 0 and not found["complaints"]
    assert found["tooWide"] == []
    assert found["textContrast"] >= 4.5 and found["barContrast"] >= 3  # what WCAG asks of text and of graphics
    assert found["stepEnds"] <= 800 and (width == 390 or found["answersEnd"] <= 800)
    assert found["pairsApart"] == ([True] if kind == "pairs" else [])
