"""What a call with names, a pool or filled-in sheets reads, and what it refuses."""

import csv
import random

import pandas as pd
import pytest

import xltune
from tests.support.pools import TOPICS, inputs_of, topic_rows
from xltune.labelling.class_names import read_classes
from xltune.labelling.label_sheets import own_cells, sheet_bytes, written_labels
from xltune.labelling.training_table import without_guesses
from xltune.processors import TableOptions, open_tables
from xltune.processors.sides import with_families
from xltune.runs.labelling_files import LABELLING

ROWS = topic_rows(90)
AWKWARD = [
    "=1+1 is my bill",
    "-- it's late",
    '@you, "quoted"\nand a break',
    "'tis fine",
    "مرحبا بالعالم",
    "+44 rang me",
]


def sheet(path, pool, labels, chosen_as="unsure"):
    last = ("guess", "label", "chosen_as")
    rows = [
        own_cells(one, pool.columns) | dict(zip(last, ("login", label, chosen_as), strict=True))
        for one, label in zip(pool.texts, labels, strict=False)
    ]
    path.write_bytes(sheet_bytes(rows, last))
    return path


@pytest.fixture
def flags(tmp_path):
    frame = pd.DataFrame({"ticket_id": range(6), "body": AWKWARD, "label": "old"})
    frame.to_csv(tmp_path / "pool.csv", index=False)
    return {"unlabeled_file": tmp_path / "pool.csv", "labels": TOPICS}


@pytest.mark.parametrize("saved_as", ["as written", "semicolons", "utf-16", "xlsx"])
def test_a_half_filled_sheet_comes_back_as_the_same_texts(tmp_path, flags, saved_as):
    pool = inputs_of(tmp_path, **flags).pool
    path = sheet(tmp_path / "to_label.csv", pool, ["Billing ", "login", "", "login; shipping", "", "shipping"])
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert [*frame] == ["ticket_id", "body", "label (input)", "guess", "label", "chosen_as"]
    assert not any(cell.startswith(tuple("=+-@")) for cell in frame.body)
    if saved_as == "xlsx":
        frame.to_excel(path := tmp_path / "to_label.xlsx", index=False)
    elif saved_as != "as written":
        frame = frame.rename(columns={"label": "Label", "chosen_as": "Chosen as"})
        frame.to_csv(path, index=False, sep=";", encoding="utf-16" if saved_as == "utf-16" else "utf-8-sig")
    back = inputs_of(tmp_path, **flags, train_file=path).pool
    assert back.digests == pool.digests
    assert {one.chosen_as for one in back.answers.values()} == {"unsure"}
    found = {one.example.text_a: one.labels for one in back.answers.values()}
    expected = {0: ("billing",), 1: ("login",), 3: ("login", "shipping"), 5: ("shipping",)}
    assert found == {pool.texts[row].text_a: labels for row, labels in expected.items()}


def test_any_text_survives_a_sheet(tmp_path):
    rng = random.Random(0)
    texts = {"".join(rng.choices("=+-@'\",;\n aé語", k=4)) + f" text {number}" for number in range(150)}
    flags = {"unlabeled_file": pd.DataFrame({"text": sorted(texts)}), "labels": TOPICS}
    pool = inputs_of(tmp_path, **flags).pool
    back = inputs_of(tmp_path, **flags, train_file=sheet(tmp_path / "a.csv", pool, ["login"] * 150)).pool
    assert back.answers.keys() == pool.digests


def test_a_sheet_alone_gives_its_blank_rows_as_the_pool(tmp_path, flags):
    path = sheet(tmp_path / "to_label.csv", inputs_of(tmp_path, **flags).pool, ["billing", "", "", "", "", ""])
    pool = inputs_of(tmp_path, train_file=path).pool
    assert ([*pool.classes], pool.open_texts) == (["billing", "login"], 5)


def test_the_answers_of_the_page_count_however_large_their_file_is(tmp_path, flags, monkeypatch):
    monkeypatch.setattr("xltune.labelling.label_sheets._LARGEST_SHEET", 10)
    sheet(tmp_path / "annotations.csv", inputs_of(tmp_path, **flags).pool, ["login"] * 6)
    assert inputs_of(tmp_path, **flags).annotated().counts == {"login": 6}


def test_a_mistyped_label_is_refused_with_its_row(tmp_path, flags):
    path = sheet(tmp_path / "to_label.csv", inputs_of(tmp_path, **flags).pool, ["login", "biling"])
    with pytest.raises(xltune.UserError, match=r"row 2 .*'biling'.* Did you mean 'billing'"):
        inputs_of(tmp_path, **flags, train_file=path)


def answered(path, labels, **saved_as):
    """The first rows, as the page saves them."""
    rows = ROWS[: len(labels)].assign(guess="login", label=labels, chosen_as="random", answered_at="noon")
    rows[["id", "text", "guess", "label", "chosen_as", "answered_at"]].to_csv(path, index=False, **saved_as)
    return path


@pytest.mark.parametrize(
    ("name", "kept"), [("mine.csv", ["text", "guess", "label"]), ("to_label.csv", ["text", "label"])]
)
def test_a_sheet_that_has_lost_its_marks_only_teaches(tmp_path, name, kept):
    (tmp_path / LABELLING).mkdir()
    ROWS.assign(guess="login")[kept].to_csv(tmp_path / name, index=False)
    pool = inputs_of(tmp_path, train_file=tmp_path / name, labels=TOPICS).pool
    assert pool.counts.total() == 90 and not any(one.tests for one in pool.answers.values())


def test_a_bad_row_of_a_sheet_is_skipped_if_asked_but_never_by_the_page(tmp_path):
    path = answered(tmp_path / "annotations.csv", ["login"] * 30)
    path.write_text(path.read_text() + "Checked on Monday\n")
    flags = {"unlabeled_file": ROWS[["text"]], "labels": TOPICS}
    with pytest.raises(xltune.UserError, match="add --skip_bad_rows"):
        inputs_of(tmp_path / "other", **flags, train_file=path)
    assert inputs_of(tmp_path / "other", **flags, train_file=path, skip_bad_rows=True).pool.counts == {"login": 30}
    with pytest.raises(xltune.UserError, match="skips no row"):
        inputs_of(tmp_path, **flags, do_annotate=True, skip_bad_rows=True)


@pytest.mark.parametrize(("encoding", "separator"), [("koi8-r", "~"), ("utf-8-sig", ",")])
def test_a_sheet_is_read_by_the_flags_unless_it_is_as_xltune_wrote_it(tmp_path, encoding, separator):
    rows = pd.DataFrame({"text": ["Где моя посылка", "Не могу войти"], "label": ["shipping", "login"]})
    rows.assign(chosen_as="unsure").to_csv(path := tmp_path / "a.csv", index=False, encoding=encoding, sep=separator)
    pool = inputs_of(tmp_path, train_file=path, labels=TOPICS, encoding="koi8-r", separator="~").pool
    assert [one.example.text_a for one in pool.answers.values()] == [*rows.text]


def test_an_emptied_file_of_answers_has_none_and_an_unreadable_one_says_why(tmp_path):
    flags = {"unlabeled_file": ROWS[["text"]], "labels": TOPICS, "do_annotate": True}
    for content in (b"", b"text,guess,label,chosen_as,answered_at\r\n,,,,\r\n"):
        (tmp_path / "annotations.csv").write_bytes(content)
        assert inputs_of(tmp_path, **flags).annotations.answers() == []
    (tmp_path / "annotations.csv").write_bytes(b"%PDF-1.7\n")
    with pytest.raises(xltune.UserError, match="a PDF document"):
        inputs_of(tmp_path, **flags)


def test_a_class_that_only_answers_have_is_pointed_out(tmp_path, caplog):
    answered(tmp_path / "annotations.csv", ["biling", "login", "biling"])
    inputs_of(tmp_path, unlabeled_file=ROWS[["text"]], labels=TOPICS, auto=True)
    [message] = [one for one in caplog.messages if "not from the names" in one]
    assert "'biling' comes from 2 answer" in message and "'billing'" in message


@pytest.mark.parametrize("label", ["billing, login", "billing|login", "['login']"])
def test_one_label_that_looks_like_several_stays_one(tmp_path, label):
    path = answered(tmp_path / "a.csv", [written_labels([label]), "login"])
    assert inputs_of(tmp_path, train_file=path, labels=TOPICS).pool.counts == {label: 1, "login": 1}


def test_the_plain_reader_lets_only_random_rows_test(tmp_path):
    marked = ROWS.assign(chosen_as=["random", "typical", "unsure"] * 30, labelled_by=["person"] * 60 + ["llm"] * 30)
    marked["text"] = [f"{'abcdefghi'[row // 10]}{'klmnopqrst'[row % 10]} word" for row in range(90)]
    rows = with_families(open_tables({"train": marked}, TableOptions())).split("train")()
    assert [one.id for one in rows if not one.row.only_teaches] == [f"t{row}" for row in range(0, 60, 3)]


def test_a_correction_replaces_a_label_and_its_row_still_tests(tmp_path):
    fixed = ROWS[:1].assign(label="shipping", chosen_as="suspect")
    table = without_guesses(inputs_of(tmp_path, train_file=[ROWS, fixed]).pool, None)
    assert [row.answer.labels[0] for row in table.rows] == ["shipping", *ROWS.label[1:]]
    assert table.testing_rows == 90


def test_rows_of_a_table_that_a_model_labelled_never_test(tmp_path):
    marked = ROWS.assign(labelled_by=["person"] * 30 + ["llm"] * 60)
    pool = inputs_of(tmp_path, train_file=marked, unlabeled_file=topic_rows(30, seed=1)[["text"]], labels=TOPICS).pool
    assert not {one.example.text_a for one in pool.answers.values() if one.tests} & set(ROWS.text[30:])
    assert without_guesses(pool, None).testing_rows == 30
    assert without_guesses(pool, None).sources == {"person": 30, "llm": 60, "names": 0}


def test_texts_of_a_dev_file_are_not_guessed(tmp_path):
    pool = inputs_of(tmp_path, unlabeled_file=ROWS[["text"]], dev_file=ROWS[:30], labels=TOPICS).pool
    assert {one.text_a for one in pool.texts} == set(ROWS.text[30:])


def test_an_ordinary_call_is_left_alone_unless_the_names_add_something(tmp_path):
    pool, many = topic_rows(30, seed=1)[["text"]], topic_rows(900)
    assert inputs_of(tmp_path, train_file=ROWS, labels=TOPICS) is None
    assert inputs_of(tmp_path, train_file=ROWS, unlabeled_file=pool) is None
    assert inputs_of(tmp_path, train_file=many, unlabeled_file=pool, labels=TOPICS) is None
    assert inputs_of(tmp_path, train_file=ROWS, unlabeled_file=pool, labels=TOPICS).pool.open_texts == 30
    table = without_guesses(inputs_of(tmp_path, train_file=many, labels=(*TOPICS, "job_offers")).pool, None)
    assert (table.rows[-1].answer.example.text_a, table.rows[-1].answer.labels) == ("job offers", ("job_offers",))


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_labels_file_gives_names_and_descriptions(tmp_path, separator):
    rows = [("Description", "Label"), ("Charges, refunds", "billing"), ("", "login"), ("Späte\nPakete", "3")]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    expected = {"billing": "Charges, refunds", "login": "", "3": "Späte Pakete"}
    assert read_classes(None, str(tmp_path / "a.csv")) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("billing\nlogin\n", 'a column "label"'),
        ("name,about\nbilling,Money\n", 'a column "label"'),
        ("label\nbilling\nBilling\n", "differ only in case"),
        ("label,description\nbilling,Money\n,Signing in\n", "empty or repeated"),
    ],
)
def test_a_bad_labels_file_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(xltune.UserError, match=message):
        read_classes(None, str(tmp_path / "a.csv"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"auto": True}, "the classes must be named"),
        ({"labels": "billing"}, "only one class"),
        ({"labels": "1,2,3"}, "say nothing of their texts"),
        ({"labels": TOPICS, "unlabeled_file": None, "suggest": 5}, "--suggest needs texts"),
        ({"labels": TOPICS, "llm_rows": 5}, "needs --llm_url"),
        ({"labels": TOPICS, "llm_url": "http://127.0.0.1:1/v1"}, "needs --llm_model"),
        ({"train_file": ROWS.assign(label=ROWS.index / 7), "suggest": 5}, "not for scores"),
    ],
)
def test_a_request_that_cannot_work_is_refused(tmp_path, flags, message):
    with pytest.raises(xltune.UserError, match=message):
        inputs_of(tmp_path, **{"unlabeled_file": ROWS[["text"]]} | flags)
