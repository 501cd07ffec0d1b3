"""What tools export is read exactly, however it is saved, or gets a question whose advice works."""

import json
import random
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.processors.tickets import SINGLE, json_lines, table
from xltune.processors import TableOptions, UserError, open_tables

EXPORTS = Path(__file__).parent / "exports"
EXPECTED = json.loads((EXPORTS / "expected.json").read_text())
ANSWERS = {
    "column_named_like_a_class.tsv": {"header": True},
    "imported_label_beside_annotation.csv": {"label_column": "topic"},
    "section_codes.csv": {"is_regression": False},
}
SAVINGS = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")]


def labels_of(example):
    return example.label if isinstance(example.label, tuple) else (example.label,)


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"references.ris"}))
@pytest.mark.parametrize(("encoding", "line_end"), SAVINGS[:3])
def test_an_export_is_read_rightly_and_again_by_its_run(write, name, encoding, line_end):
    expected = EXPECTED[name]
    path = write(name, (EXPORTS / name).read_text().replace("\n", line_end).encode(encoding))
    if name in ANSWERS:
        with pytest.raises(UserError, match=expected["may_ask"]):
            open_tables({"train": path}, TableOptions(**expected["flags"]))
    corpus = open_tables({"train": path}, TableOptions(**expected["flags"], **ANSWERS.get(name, {})))
    examples = list(corpus.split("train")())
    counts = Counter(label for example in examples for label in labels_of(example))
    assert len(examples) == expected["examples"]
    assert expected["labels"] in (counts, sorted(counts.values()))
    assert corpus.task.kind == ("multilabel" if name == "repeated_label_columns.csv" else "classification")

    run = {"known": corpus.task, "remembered": json.loads(json.dumps(corpus.columns))}
    later = open_tables({"train": path, "test": path}, TableOptions(), **run)
    assert list(later.split("train")()) == examples
    assert len(list(later.split("test")())) == len(list(later.cells["test"].rows()))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ((EXPORTS / "references.ris").read_text(), "RIS"),
        ("Provider: a library\n\nTY  - BOOK\nTI  - Late\nER  -\n", "RIS"),
        ("@article{late2020,\n  title = {Late}\n}\n", "BibTeX"),
    ],
)
@pytest.mark.parametrize(("encoding", "line_end"), SAVINGS)
def test_a_list_of_references_is_named(read, content, name, encoding, line_end):
    with pytest.raises(UserError, match=f"in the {name} format"):
        read("a.txt", content.replace("\n", line_end).encode(encoding))


WORDS = ("box", "fee", "was", "late", "again", "not", "here", "topic", "well,", "so;", "it's", '"new"', "no:", "#5")
CLASSES = (("billing", "login", "shipping"), ("no", "yes"), ("Late fee", "Card lost"), ("bus", "question", "train"))


def invent(rng):
    names, size = rng.choice(CLASSES), rng.choice([8, 15])
    texts = (" ".join([rng.choice(["The", "My"]), *rng.choices(WORDS, k=rng.randint(4, 9)), str(n)]) for n in range(99))
    return [(next(texts), name) for name in names for _ in range(size + rng.choice([0, 0, 0, 1]))]


def grouped(rows):
    return {label: [text for text, own in rows if own == label] for _, label in rows}


def document(rng, content):
    for key in rng.sample(["result", "payload", "body"], rng.randrange(3)):
        content = {"ok": True, key: content, "page": 1}
    if rng.random() < 0.3:
        return "a.yaml", yaml.safe_dump(content, sort_keys=False), {}
    return "a.json", json.dumps(content, indent=rng.choice([None, 2])), {}


def sheet(rng, rows, **flags):
    return "a.csv", table(rows, delimiter=rng.choice(",;\t")), flags


def label_to_texts(rng, rows):
    return document(rng, grouped(rows))


def intents(rng, rows):
    label, key = rng.choice(["tag", "intent", "name"]), rng.choice(["patterns", "utterances", "said_by_users"])
    groups = [
        {label: name, key: texts, "responses": ["One moment, please."] * 20} for name, texts in grouped(rows).items()
    ]
    return document(rng, rng.choice([groups, {"intents": groups}]))


def splits(rng, rows):
    form = rng.choice([list, lambda row: {"text": row[0], "label": row[1]}])
    return document(rng, {"test": [*map(form, rows[::-1] * 2)], "train": [*map(form, rows)]})


def records(rng, rows):
    text, label = rng.choice([("text", "label"), ("Meldung", "Urteil")])
    return document(rng, {"names": ["a", "b"], "hits": [{text: a, label: b} for a, b in rows]})


def rasa(rng, rows):
    blocks = (
        f"- intent: {name}\n  examples: |\n" + "".join(f"    - {t}\n" for t in ts) for name, ts in grouped(rows).items()
    )
    return "nlu.yml", 'version: "3.1"\nnlu:\n' + "".join(blocks), {}


def survey(rng, rows):
    ids = [json.dumps({"ImportId": f"QID{n}"}) for n in range(2)]
    return sheet(rng, [("Q4", "Q7"), ("What went wrong?", "Topic"), ids, *rows], text_column="Q4", label_column="Q7")


def form(rng, rows):
    return sheet(rng, [("What would you like to tell us?", rng.choice(["Which team is this for?", "Team"])), *rows])


def jira(rng, rows):
    cells = [(text, *rng.sample([label, ""], 2)) for text, label in rows]
    return sheet(rng, [("Summary", "Component", "Component"), *cells], label_column="Component")


def argilla(rng, rows):
    field, question = rng.choice(["text", "ticket"]), rng.choice(["label", "team"])
    guess = {question: {"value": rows[0][1]}}
    found = [{"fields": {field: a}, "suggestions": guess, "responses": {question: [{"value": b}] * 2}} for a, b in rows]
    return document(rng, found)


def taxonomy(rng, rows):
    def task(text, label):
        return {"data": {"text": text}, "annotations": [{"result": [{"value": {"taxonomy": [[label]]}}]}]}

    return document(
        rng, [{"data": {"text": "Skipped"}, "annotations": [{"result": []}]}, *(task(*row) for row in rows)]
    )


def doccano(rng, rows):
    return "a.jsonl", json_lines([{"text": "Open", "label": []}, *({"text": a, "label": [b]} for a, b in rows)]), {}


def label_keys(rng, rows):
    return "a.jsonl", json_lines({"text": text, "labels": {label: True}} for text, label in rows), {}


@pytest.mark.parametrize(
    "layout",
    [label_to_texts, intents, splits, records, rasa, survey, form, jira, argilla, taxonomy, doccano, label_keys],
)
def test_a_random_table_is_read_back_from_each_layout(read, layout):
    for seed in range(12):
        rng = random.Random(seed)
        name, content, flags = layout(rng, rows := invent(rng))
        encoding, line_end = rng.choice(SAVINGS)
        assert read(name, content.replace("\n", line_end).encode(encoding), **flags) == rows, f"seed {seed}"


DOUBTS = {
    "a class only in the first row": [("Call me back about the box", "callback"), *SINGLE],
    "a slip in the first row": [(SINGLE[0][0], "billing."), *SINGLE],
    "a second header": [("text", "label"), ("Open-Ended Response", "Response"), *SINGLE],
    "a sentence among classes": [("text", "label"), *SINGLE, ("It came", "and then it broke in two at once")],
    "a header with a class's name": [("comment", SINGLE[0][1]), *SINGLE],
    "a corrected label": [
        ("text", "label", "checked"),
        *((*a, b[1]) for a, b in zip(SINGLE, SINGLE[::-1], strict=True)),
    ],
    "codes": [("text", "label"), *((text, f"{1 + n % 6}.{1 + n % 5}") for n, (text, _) in enumerate(SINGLE * 5))],
    "no classes but one": [
        ("text", "ref", "same", "team"),
        *((t, f"k{n}", "x", "") for n, (t, _) in enumerate(SINGLE)),
    ],
    "a class for each row": [("text", "label"), *((text, f"k{n}") for n, (text, _) in enumerate(SINGLE * 2))],
    "plain lines": [(f"{n}k {text}".replace(",", ""),) for n, (text, _) in enumerate(SINGLE)],
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubt_is_a_question_and_all_its_advice_works(read, doubt):
    content = table(DOUBTS[doubt])
    with pytest.raises(UserError) as question:
        read("a.csv", content)
    advice = re.findall(r"(?:Set|or) --(?!predict_file)(no)?(\w+)(?:=([^\s,.]+))?", str(question.value))
    assert len(advice) == (0 if doubt in ("no classes but one", "a class for each row", "plain lines") else 2)
    for negated, flag, value in advice:
        labels = [
            label for _, label in read("a.csv", content, **{flag: shlex.split(value)[0] if value else not negated})
        ]
        assert 1 < len(set(labels)) < len(labels) / 2


def test_skipping_is_not_advised_when_every_row_is_bad(read):
    with pytest.raises(UserError, match="Every row is bad") as refusal:
        read("a.csv", table([("text", "label"), *SINGLE]), is_regression=True)
    assert "--skip_bad_rows" not in str(refusal.value)


def test_what_first_shows_late_in_a_file_counts(read):
    early = [(f"ticket number {number} is late", "a") for number in range(1100)]
    late = [(f"ticket number {number} is lost", "b") for number in range(300)]
    unlabelled = [{"text": text} for text, _ in early]
    assert read("a.jsonl", json_lines([*unlabelled, *({"text": t, "team": label} for t, label in SINGLE)])) == SINGLE
    assert read("a.txt", "".join(f"{text} @{label}\n" for text, label in early + late), separator="@") == early + late
    quoted = table([("text", "label"), *early]) + '"say \\"hi\\", twice",b\n'
    assert read("a.csv", quoted)[-1] == ('say "hi", twice', "b")


def test_a_label_that_a_record_lacks_does_not_apply(read):
    early = [{"text": text, "labels": {"a": n % 2 == 0, "b": n % 2 == 1}} for n, (text, _) in enumerate(SINGLE)]
    late = [{"text": "Not reached yet"}, {"text": "Call me", "labels": {"c": True}}]
    assert [label for _, label in read("a.jsonl", json_lines(early + late))] == [*("ab" * 99)[: len(SINGLE)], "c"]


def test_a_name_that_label_columns_share_is_advised_first():
    with pytest.raises(UserError, match="Set --label_column=Labels, or --label_column=2"):
        open_tables({"train": EXPORTS / "repeated_label_columns.csv"}, TableOptions(text_column="Summary"))


def test_a_rejection_of_the_only_label_is_the_other_class(write):
    rows = [{"text": text, "label": "URGENT", "answer": "reject"} for text, _ in SINGLE]
    sources = {
        "train": write(
            "a.jsonl", json_lines([rows[0] | {"answer": "accept"}] * 2 + rows + [rows[0] | {"label": "urgent "}])
        )
    }
    corpus = open_tables(sources | {"dev": write("b.jsonl", json_lines(rows))}, TableOptions())
    assert corpus.task.labels == ("URGENT", "not URGENT")
    assert [example.label for example in corpus.split("dev")()] == ["not URGENT"] * len(SINGLE)


@pytest.mark.parametrize(("kind", "value", "label"), [("number", 3, "3"), ("taxonomy", [["a", "b"]], "a > b")])
def test_label_studios_other_results_in_both_of_its_exports(read, kind, value, label):
    task = {"data": {"text": "It is late"}, "annotations": [{"result": [{"value": {kind: value}}]}]}
    flat = [("annotation_id", "annotator", "text", "answered"), (1, 1, "It is late", json.dumps([{kind: value}]))]
    assert read("a.json", json.dumps([task])) == read("a.csv", table(flat)) == [("It is late", label)]


def test_the_reading_is_said_with_an_example(read, notices):
    read("a.csv", "body,team,urgency\n,a,low\nit is late,b,high\nit is lost,a,low\n", label_column="team,urgency")
    assert (
        "a.csv: reading the text from column 'body', the label from column 'team', the other targets from column "
        "'urgency'. For example, 'it is late' has the label 'b'."
    ) in notices.text
