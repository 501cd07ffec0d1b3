import random

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support.wide_tables import LABELS, WORDS, tickets

ROWS = 300


def findings(table, **flags):
    return xltune.run(train_file=table, text_column="body", label_column="label", do_inspect=True, **flags)[
        "inspection"
    ]


def noise():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=ROWS), "D")
    return {"size": rng.normal(size=ROWS), "customer_id": rng.integers(80, size=ROWS), "day": days, "no": range(ROWS)}


def test_a_clean_table_has_no_findings():
    found = findings(tickets(ROWS).assign(**noise()).sort_values("label").assign(no=range(ROWS)))
    assert found["leaks"] == [] and "helpful_columns" not in found


def test_a_column_that_is_filled_in_after_the_label():
    table = tickets(ROWS).assign(queue=lambda own: "team " + own.label.str[0])
    (leak,) = findings(table)["leaks"]
    assert (leak["column"], leak["flag"], leak["score"]) == ("queue", "--feature_columns", 1.0)
    assert leak["score_without"] == pytest.approx(2 / 3, abs=0.08)


def test_labels_that_change_with_time():
    rng, table = np.random.default_rng(1), tickets(ROWS)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        table.index % 3 * 60 + rng.integers(120, size=ROWS), "D"
    )
    assert [leak["flag"] for leak in findings(table)["leaks"]] == ["--time_column=day"]
    assert findings(table, time_column="day")["leaks"] == []


def test_groups_whose_texts_and_labels_are_alike():
    table = tickets(ROWS).assign(shop=np.arange(ROWS) % 60)
    table["body"] += [f" {WORDS[10 + shop]} {WORDS[2000 + shop]}" for shop in table.shop]
    table["shop"] = [WORDS[500 + shop] for shop in table.shop]
    (leak,) = findings(table)["leaks"]
    assert leak["flag"] == "--group_column=shop" and leak["score"] > 0.9 > 0.75 > leak["score_without"]
    assert findings(table, group_column="shop")["leaks"] == []


@pytest.mark.parametrize(("form", "labels"), [("{body} {label}", LABELS), ("[{label}] {body}", LABELS[:1])])
def test_a_label_in_the_text(form, labels):
    rng, table = random.Random(0), tickets(ROWS)
    table["body"] = [
        form.format(body=body, label=label.upper()) if label in labels and rng.random() < 0.8 else body
        for body, label in zip(table.body, table.label, strict=True)
    ]
    (leak,) = findings(table)["leaks"]
    assert leak["column"] == "body" and leak["score"] > leak["score_without"] == pytest.approx(2 / 3, abs=0.08)


def test_a_column_that_would_help_is_named():
    table = tickets(ROWS).assign(**noise())
    table["amount"] = table.index % 3 + np.random.default_rng(2).normal(0, 0.7, ROWS)
    found = findings(table)
    assert found["leaks"] == [] and "amount" in found["helpful_columns"]["columns"]


def test_a_finer_label_is_not_taken_for_a_group():
    table = tickets(ROWS).assign(detail=[WORDS[10 + row % 30] for row in range(ROWS)])
    (leak,) = findings(table.assign(body=table.body + " " + table.detail))["leaks"]
    assert leak["kind"] == "column" and "--group_column=detail" in leak["message"]
