import json

import pandas as pd
import pytest

from tests.processors.tickets import SEVERAL, SINGLE, TEXTS, annotation, chat, json_lines, studio_task
from xltune.processors import TableOptions, UserError, open_tables

CANCELLED = annotation(["wrong"], was_cancelled=True)


def test_label_studio_annotations_that_agree_are_one_and_cancelled_ones_are_none(read):
    tasks = [studio_task(text, CANCELLED, annotation(labels), annotation(labels[::-1])) for text, labels in SEVERAL]
    assert read("a.json", json.dumps(tasks, indent=1)) == SEVERAL


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ([], "the label is missing"),
        ([CANCELLED], "the label is missing"),
        ([annotation(["billing"]), annotation(["login"])], "leads to different values"),
    ],
)
def test_a_label_studio_task_without_one_answer_is_a_bad_row(read, annotations, message):
    tasks = [studio_task("An open ticket", *annotations), *(studio_task(t, annotation([label])) for t, label in SINGLE)]
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read("a.jsonl", json_lines(tasks), "dev")
    assert read("a.jsonl", json_lines(tasks), skip_bad_rows=True) == SINGLE


def test_one_of_two_label_studio_controls_is_picked_by_a_path(read):
    content = json.dumps([studio_task(t, annotation(["calm"], "mood"), annotation([label])) for t, label in SINGLE])
    with pytest.raises(UserError, match=r"different values.*result.from_name="):
        read("a.json", content)
    assert read("a.json", content, label_column="annotations.result.from_name=team.value.choices") == SINGLE


def test_label_studio_metadata_never_stands_in_for_missing_annotations(read):
    content = json.dumps([studio_task(text) | {"predictions": [annotation([label])]} for text, label in SINGLE])
    with pytest.raises(UserError, match="Label Studio export, but has no choices"):
        read("a.json", content)
    assert read("a.json", content, label_column="predictions.0.result.0.value.choices") == SINGLE


def parts(text):
    return [{"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": text}]


CHATS = {
    "no system message": lambda text, label: chat(text, label, system=False),
    "worked examples first": lambda text, label: chat("An example", "login", text, label + "\n"),
    "some in parts": lambda text, label: chat(parts(text), parts(label)) if len(text) % 2 else chat(text, label),
    "a JSON reply": lambda text, label: chat(text, json.dumps({"team": label})),
    "a reply with a reason": lambda text, label: chat(text, json.dumps({"reason": text, "Category": label})),
    "a label beside": lambda text, label: chat(text, "We will look into it.") | {"label": label},
    "rendered beside": lambda text, label: chat(text, label) | {"text": f"<user>{text}<assistant>{label}"},
    "plain columns beside": lambda text, label: chat("Hello", "Hi") | {"review": text, "category": label},
    "ShareGPT": lambda text, label: {
        "conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": label}]
    },
    "Gemini": lambda text, label: {
        "contents": [{"role": "user", "parts": [{"text": text}]}, {"role": "model", "parts": [{"text": label}]}]
    },
}


@pytest.mark.parametrize("form", CHATS)
def test_chats(read, form):
    assert read("a.jsonl", json_lines(CHATS[form](*row) for row in SINGLE)) == SINGLE


def test_chats_in_other_containers(read):
    frame = pd.DataFrame([chat(*row) for row in SINGLE])
    assert read("a.csv", frame.to_csv(index=False)) == read("a.parquet", frame.to_parquet()) == SINGLE
    assert [(e.text_a, e.label) for e in open_tables({"train": frame}, TableOptions()).split("train")()] == SINGLE


def test_a_chat_without_its_reply_does_not_borrow_an_earlier_one(read):
    with pytest.raises(UserError, match="line 25: the label is missing"):
        read(
            "a.jsonl",
            json_lines([*(chat(*row) for row in SINGLE), chat("An example", "login", "An open ticket")]),
            "dev",
        )


@pytest.mark.parametrize(
    "record",
    [chat, studio_task, lambda text: {"data": {"text": text}}, lambda text: {"text": text, "answer": "reject"}],
    ids=["chat", "export", "import", "rejected"],
)
@pytest.mark.parametrize("count", [1, 24])
def test_an_unlabelled_file_of_any_layout_is_predicted_whole(write, record, count):
    train = write("a.jsonl", json_lines(chat(*row) for row in SINGLE))
    sources = {"train": train, "test": write("b.jsonl", json_lines(map(record, TEXTS[:count])))}
    assert [e.text_a for e in open_tables(sources, TableOptions()).split("test")()] == TEXTS[:count]


@pytest.mark.parametrize("label", ["turns.-1.said", "turns[1].said", "Turns.who=B.said"])
def test_a_path_names_any_nested_field(read, label):
    content = json_lines({"turns": [{"who": "a", "said": t}, {"who": "b", "said": team}]} for t, team in SINGLE)
    assert read("a.jsonl", content, text_column="turns.0.said", label_column=label) == SINGLE
    assert read("a.jsonl", content, text_column="turns.*.said", label_column=label)[0][0] == "\n".join(SINGLE[0])
    with pytest.raises(UserError, match="leads to nothing in 'turns'"):
        read("a.jsonl", content, text_column="turns.5.said", label_column=label)


@pytest.mark.parametrize("key", ["label", "category", "accept"])
def test_only_accepted_prodigy_rows_carry_their_label(read, notices, key):
    rows = [(t, "wrong", answer) for t, answer in zip(TEXTS, ["reject", "Ignore", None, "skip"], strict=False)]
    rows += [(text, label, "accept") for text, label in SINGLE]
    content = json_lines({"text": t, key: [label] if key == "accept" else label, "answer": a} for t, label, a in rows)
    assert read("a.jsonl", content) == read("a.jsonl", content, "dev") == SINGLE
    assert "left out 4 row(s)" in notices.text


def test_an_answer_column_may_be_the_label_or_mean_something_else(read):
    rows = [(text, ["accept", "reject"][number % 2]) for number, text in enumerate(TEXTS)]
    assert read("a.jsonl", json_lines({"text": t, "answer": answer} for t, answer in rows)) == rows
    assert (
        read("a.jsonl", json_lines({"text": t, "label": "x", "answer": a} for t, a in rows), label_column="answer")
        == rows
    )
    assert read("a.jsonl", json_lines({"text": t, "label": label, "answer": "soon"} for t, label in SINGLE)) == SINGLE
