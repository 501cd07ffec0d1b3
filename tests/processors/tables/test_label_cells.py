import json

import pandas as pd
import pytest

from tests.processors.tickets import SEVERAL, SINGLE, TEAMS, TEXTS, class_parquet, json_lines, table, ticks
from xltune.processors import TableOptions, Task, UserError, open_tables

NUMBERS = [TEAMS.index(label) for _, label in SINGLE]


def columns(rows=SEVERAL, header=("comment", *TEAMS), **marks):
    return table([*([header] if header else []), *([text, *ticks(labels, **marks)] for text, labels in rows)])


@pytest.mark.parametrize(
    ("yes", "no"),
    [(1, 0), (1.0, 0.0), ("1E+00", "0E+00"), (True, False), ("TRUE", "false"), ("Y", "N"), ("x", ""), (1, "")],
)
def test_a_column_for_each_label(read, yes, no):
    assert read("a.csv", columns(yes=yes, no=no)) == SEVERAL
    assert read("a.csv", columns([(text, [label]) for text, label in SINGLE], yes=yes, no=no)) == SINGLE


@pytest.mark.parametrize("no", [0, ""])
def test_label_columns_are_found_in_a_long_sorted_file(read, no):
    rows = [(f"ticket number {number}", TEAMS[:1]) for number in range(1100)] + SEVERAL
    assert read("a.csv", columns(rows, no=no)) == rows


def test_label_columns_beside_another_candidate_must_be_named(read):
    content = table([("text", "channel", *TEAMS), *([t, "ab"[len(t) % 2], *ticks(ls)] for t, ls in SEVERAL)])
    with pytest.raises(UserError, match="--label_columns=billing,login,shipping"):
        read("a.csv", content)
    assert read("a.csv", content, label_columns=("Billing", "3", "SHIPPING")) == SEVERAL
    assert read("a.csv", columns(header=None), label_columns=("1", "2", "3"), labels=TEAMS) == SEVERAL
    with pytest.raises(UserError, match="Name these 3 labels with --labels"):
        read("a.csv", columns(header=None), label_columns=("1", "2", "3"))


@pytest.mark.parametrize("cell", ["2", "", "maybe"])
def test_a_slip_in_a_label_column_is_named(read, cell):
    with pytest.raises(UserError, match=f"line 26: the label 'login' has the value '{cell}'"):
        read("a.csv", columns() + f"One more ticket,1,{cell},0\n")


def test_a_later_file_has_its_label_columns_matched_by_name(write):
    backwards = table([("comment", *TEAMS[::-1]), *([text, *ticks(labels)[::-1]] for text, labels in SEVERAL)])
    sources = {"train": write("a.csv", columns()), "dev": write("b.csv", backwards)}
    assert [(e.text_a, e.label) for e in open_tables(sources, TableOptions()).split("dev")()] == SEVERAL


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[{}. {}. {}.]", "({}.0, {}.0, {}.0)", "{} {} {}", "{},{},{}"])
def test_vectors_need_their_positions_named(read, form):
    content = table([("text", "labels"), *((text, form.format(*ticks(labels))) for text, labels in SEVERAL)])
    assert read("a.csv", content, labels=TEAMS) == SEVERAL
    with pytest.raises(UserError, match=r"holds vectors.*--labels="):
        read("a.csv", content)
    with pytest.raises(UserError, match="is not a vector of 2 entries"):
        read("a.csv", content, labels=TEAMS[:2])


@pytest.mark.parametrize(
    "cell",
    [
        lambda labels: {"choices": list(labels)} if len(labels) > 1 else labels[0],
        lambda labels: dict(zip(TEAMS, ticks(labels, True, False), strict=True)),
        lambda labels: dict(zip(TEAMS, ticks(labels, "1.0", "0.0"), strict=True)),
        lambda labels: dict.fromkeys(labels, 1.0),
    ],
    ids=["choices", "true-or-false", "quoted", "only-ones"],
)
@pytest.mark.parametrize("key", ["cats", "label"])
def test_labels_in_an_object(read, cell, key):
    records = [{"text": text, key: cell(labels)} for text, labels in SEVERAL]
    assert read("a.jsonl", json_lines(records)) == SEVERAL
    assert read("a.csv", pd.DataFrame(records).to_csv(index=False)) == SEVERAL


def test_an_object_that_is_no_label_is_refused(read):
    with pytest.raises(UserError, match=r"'billing' has the value '0.7'"):
        read("a.jsonl", json_lines({"text": text, "cats": {"billing": 0.7, "login": 0.3}} for text in TEXTS))
    content = table([("text", "label"), *((t, json.dumps({"team": label, "why": t})) for t, label in SINGLE)])
    with pytest.raises(UserError, match=r"is an object. Add the key"):
        read("a.csv", content)
    assert read("a.csv", content, label_column="label.team") == SINGLE


@pytest.mark.parametrize("mark", ["#", "+", "/", " & ", "::", " ", "_", "\n"])
def test_joined_labels_are_asked_about_whatever_the_mark(read, mark):
    content = table([("text", "label"), *((text, mark.join(labels)) for text, labels in SEVERAL)])
    with pytest.raises(UserError) as stop:
        read("a.csv", content)
    separator = mark.strip() or mark
    assert f"--label_separator={'$' if mark.isspace() and mark != ' ' else ''}{separator!r} " in str(stop.value)
    assert read("a.csv", content, label_separator=separator) == SEVERAL


@pytest.mark.parametrize(
    "labels",
    [["FOOD#PRICE", "FOOD#QUALITY", "DRINKS#PRICE"], ["Toys & Games", "Games"], ["very good", "good"], ["1", "-1"]],
    ids=str,
)
def test_a_mark_inside_a_name_joins_nothing(read, labels):
    rows = list(zip(TEXTS, labels * 2, strict=False))
    assert read("a.csv", table([("text", "label"), *rows])) == rows


def test_class_numbers_have_the_names_and_the_order_of_the_file(read, write):
    names = TEAMS[::-1]
    path = write("a.parquet", class_parquet(TEXTS, [2 - number for number in NUMBERS], names))
    corpus = open_tables({"train": path, "dev": write("b.parquet", class_parquet(TEXTS, NUMBERS))}, TableOptions())
    assert corpus.task.labels == names
    assert [[(e.text_a, e.label) for e in stream()] for stream in corpus.splits.values()] == [SINGLE, SINGLE]
    assert read("a.parquet", class_parquet(TEXTS, [[*map(TEAMS.index, labels)] for _, labels in SEVERAL])) == SEVERAL
    assert len(read("a.parquet", class_parquet(TEXTS, [-1] * 24), "test")) == 24


@pytest.mark.parametrize("options", [{}, {"labels": ("0", "1", "2")}, {"is_regression": True}], ids=str)
def test_minus_one_is_never_a_class_or_a_score(read, options):
    content = class_parquet(TEXTS, [-1, *NUMBERS[1:]])
    with pytest.raises(UserError, match="row 1: the label is -1"):
        read("a.parquet", content, **options)
    assert len(read("a.parquet", content, skip_bad_rows=True, **options)) == 23


def test_a_model_of_class_numbers_keeps_them(write):
    known = Task("custom", "classification", ("0", "1", "2"), "eval_accuracy", pairs=False)
    corpus = open_tables({"dev": write("a.parquet", class_parquet(TEXTS, NUMBERS))}, TableOptions(), known=known)
    assert [e.label for e in corpus.split("dev")()] == [*map(str, NUMBERS)]
