"""Invented tickets, and the forms in which tools write them."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet

TEAMS = ("billing", "login", "shipping")
_SUBJECTS = ("My invoice", "The reset link", "Our parcel", "That order", "A refund", "Your courier")
_FAULTS = ("came far too late", "never arrived at all", "was wrong once more", "is still missing today")
TEXTS = [f"{subject} {fault}" for fault in _FAULTS for subject in _SUBJECTS]
SINGLE = [(text, TEAMS[number // 2 % 3]) for number, text in enumerate(TEXTS)]
_SETS = [TEAMS[:1], TEAMS[1:2], TEAMS[2:], TEAMS[::2], TEAMS[1:]]
SEVERAL = [(text, _SETS[number % 5]) for number, text in enumerate(TEXTS)]


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def lines(form, rows=SINGLE):
    return "".join(form.format(text=text, label=label) + "\n" for text, label in rows)


def ticks(labels, yes=1, no=0):
    return [yes if team in labels else no for team in TEAMS]


def annotation(labels, control="team", **more):
    return {"result": [{"from_name": control, "type": "choices", "value": {"choices": list(labels)}}], **more}


def studio_task(text, *annotations):
    return {"annotations": list(annotations), "data": {"text": text, "channel": "ab"[len(text) % 2]}}


def chat(*contents, system=True):
    turns = [{"role": ("user", "assistant")[number % 2], "content": one} for number, one in enumerate(contents)]
    return {"messages": [{"role": "system", "content": "Name the team."}, *turns] if system else turns}


def class_parquet(texts, numbers, names=TEAMS):
    feature = {"names": list(names), "_type": "ClassLabel"}
    if isinstance(numbers[0], list):
        feature = {"feature": feature, "_type": "Sequence"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": texts, "label": numbers}, metadata=metadata), out)
    return out.getvalue()
