"""A generated table, in any form that a tool writes, is read exactly or refused. It is never read as something else."""

import json
import random

import pytest

from tests.processors.tickets import annotation, chat, json_lines, studio_task, table
from xltune.processors import TableOptions, UserError, open_tables

TABLES_A_FORM = 20
OPENINGS = ("The", "Our", "I", "my", "Why", "Total", "2")
WORDS = (
    *("box", "fee", "was", "late", "again", "not", "here", "topic", "text", "café", "山水", "12", "NaN", "x"),
    *("well,", "so;", "@ann", "#bad", "a|b", "at 9:15", "it's", '"new"', "e-mail", "1,000", "{x}"),
)
LABEL_SETS = (("billing", "login", "shipping"), ("POS", "NEG"), ("0", "1"), ("late_fee", "card_lost", "question"))


def invent(rng, *, several):
    names = sorted(rng.choice([one for one in LABEL_SETS if not (several and one[0] == "0")]))
    labels = [(name,) for name in names] * rng.choice([2, 4, 12])
    if several:
        labels += [tuple(sorted(rng.sample(names, 2))) for _ in range(len(labels) // 2)]
    if rng.random() < 0.7:
        rng.shuffle(labels)
    openings, words = rng.sample(OPENINGS, rng.choice([2, 7])), rng.sample(WORDS, rng.choice([8, len(WORDS)]))
    texts = [" ".join([rng.choice(openings), *rng.choices(words, k=rng.randint(3, 9))]) for _ in labels]
    return names, list(zip(texts, labels, strict=True))


def saved_table(rng, header, rows, *, needs_header=False):
    """With an id or a date, in any order, under a title or not."""
    if extra := rng.choice([None, ("id", "k{}"), ("sent", "2024-03-01 10:{:02}")]):
        header, rows = [*header, extra[0]], [[*row, extra[1].format(number)] for number, row in enumerate(rows)]
    order = rng.sample(range(len(header)), len(header))
    rows = [header, *rows] if needs_header or rng.random() < 0.5 else rows
    title = rng.choice([[], [], [["Tickets of March"], []], [["# Exported by the desk"]]])
    return "a.csv", table([*title, *([row[i] for i in order] for row in rows)], delimiter=rng.choice(",;\t|"))


def plain(rng, names, rows):
    header = rng.choice([["text", "label"], ["Meldung", "Urteil"], ["v2", "v1"]])
    return saved_table(rng, header, [[text, *labels] for text, labels in rows])


def joined(rng, names, rows):
    mark = rng.choice(["#", "|", ",", "; ", "+", " "])
    return saved_table(rng, ["text", "tags"], [[text, mark.join(labels)] for text, labels in rows])


def label_columns(rng, names, rows):
    no, yes = rng.choice([(0, 1), (0.0, 1.0), (False, True), ("", "x")])
    cells = [[text, *(yes if name in labels else no for name in names)] for text, labels in rows]
    return saved_table(rng, ["comment_text", *names], cells, needs_header=True)


def marked_lines(rng, names, rows):
    form = rng.choice(["{1} {0}", "{0} {1}", "{0} @{1}", "{1}@{0}", "{0}\t{1}", "{1}: {0}", "{0} # {1}", "{0} => {1}"])
    return "a.txt", "".join(form.format(text, *labels) + "\n" for text, labels in rows)


def fasttext(rng, names, rows):
    mark, order = rng.choice(" \t,"), rng.choice([1, -1])
    fields = ([mark.join(f"__label__{label}" for label in labels), text][::order] for text, labels in rows)
    return "a.txt", "".join(mark.join(line) + "\n" for line in fields)


def categories(rng, names, rows):
    return "a.jsonl", json_lines({"text": t, "cats": {name: float(name in ls) for name in names}} for t, ls in rows)


def label_studio(rng, names, rows):
    return "a.json", json.dumps([studio_task(t, *[annotation(labels)] * rng.randint(1, 2)) for t, labels in rows])


def chats(rng, names, rows):
    return "a.jsonl", json_lines(chat(text, *labels, system=rng.random() < 0.5) for text, labels in rows)


# Each form, whether its rows have several labels, and the least share of its tables that must be read.
FORMS = [
    (plain, False, 0.7),
    (joined, True, 0),
    (label_columns, True, 0.9),
    (marked_lines, False, 0.1),
    (fasttext, False, 1),
    (fasttext, True, 1),
    (categories, False, 1),
    (categories, True, 1),
    (label_studio, True, 1),
    (chats, False, 1),
]


@pytest.mark.parametrize(("form", "several", "least_read"), FORMS)
def test_a_table_is_read_exactly_or_refused(write, form, several, least_read):
    read = 0
    for seed in range(TABLES_A_FORM):
        rng = random.Random(seed)
        names, rows = invent(rng, several=several)
        try:
            found = list(open_tables({"train": write(*form(rng, names, rows))}, TableOptions()).split("train")())
        except UserError:
            continue
        read += 1
        assert [(e.text_a, tuple(sorted(e.label)) if several else (e.label,)) for e in found] == rows, f"seed {seed}"
    assert read >= least_read * TABLES_A_FORM
