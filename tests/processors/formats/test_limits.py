import gzip
import io
import json
import pickle
import tracemalloc
import zipfile

import pandas as pd
import pytest

from xltune.processors import TableOptions, UserError, limits, open_tables


def test_a_very_long_field_is_read(read):
    text = "long, " * 200_000 + "end"
    assert read("a.csv", f'text,label\n"{text}",a\nshort,b\n') == [(text, "a"), ("short", "b")]


@pytest.mark.parametrize(
    ("limit", "name", "content"),
    [
        ("FIELD_CHARS", "a.csv", "text,label\n" + "x" * 200 + ",a\n"),
        ("ROW_CHARS", "a.csv", "text,label\n" + "x" * 200 + ",a\n"),
        ("ROW_CHARS", "a.json", json.dumps([{"text": "x" * 100_000, "label": "a"}])),
        ("COLUMNS", "a.csv", "text,label" + ",c" * 200 + "\nx,a" + ",1" * 200),
        ("LABELS", "a.csv", "text,label\n" + "".join(f"x,k{n}\n" * 2 for n in range(200))),
        ("LABEL_CHARS", "a.csv", "text,label\nx," + "a" * 200),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_is_read_under_its_limit_and_refused_over_it(read, monkeypatch, limit, name, content):
    assert read(name, content)
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(UserError, match="limit of 100"):
        read(name, content)


def test_a_parquet_row_group_over_the_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "ROW_GROUP_BYTES", 100)
    with pytest.raises(UserError, match="limit of 100"):
        read("a.parquet", pd.DataFrame({"text": ["x" * 200], "label": ["a"]}).to_parquet())


@pytest.mark.parametrize("depth", [150, 100_000])
@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_deep_json(read, depth, form):
    record = '{"text": "a", "label": "b", "extra": ' + "[" * depth + "]" * depth + "}"
    with pytest.raises(UserError, match="line 1: nested deeper"):
        read("a.json", form.format(record))


def aliases(levels, width):
    lines = (f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * width)}]\n" for n in range(1, levels))
    return "k0: &k0 [it is late]\n" + "".join(lines)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yml", "[" * 100_000, "nesting depth|nested deeper"),
        ("a.yml", "- " * 100_000 + "x", "nested deeper"),
        ("a.yml", aliases(150, 1), "nested deeper"),
        ("a.yml", aliases(30, 9), "expands past"),
        ("a.yml", "a: &a [*a]", "expands past"),
        ("a.yml", f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "expands past"),
        ("a.yml", "a: !!python/object/apply:len [[]]", "not valid YAML"),
        ("a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(20_000)), "would expand"),
        ("a.json", json.dumps([{"tag": "x" * 100_000, "patterns": ["a"] * 20_000}]), "would expand"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_document_past_its_depth_or_expansion_is_refused_in_little_memory(read, name, content, message):
    read("b.yml", "a: [it is late]\nb: [it is lost]")  # which imports the libraries
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            read(name, content)
        assert (
            tracemalloc.get_traced_memory()[1] < limits.ROW_CHARS + 10_000_000
        )  # the read buffer is as large as the limit
    finally:
        tracemalloc.stop()


def test_a_gzip_that_unpacks_too_far(read, monkeypatch):
    monkeypatch.setattr(limits, "GZIP_FREE_BYTES", 1 << 20)
    with pytest.raises(UserError, match="more than 200 times"):
        read("a.csv.gz", gzip.compress(b"\n" * (40 << 20)))


def test_a_workbook_that_unpacks_too_far(read):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (20 << 20))
    with pytest.raises(UserError, match="unpacks to 20,971,520 bytes"):
        read("a.xlsx", out.getvalue())


def test_a_pickle_is_not_loaded(read):
    with pytest.raises(UserError, match="is a pickle"):
        read("a.csv", pickle.dumps([("text", "label")], protocol=4))


@pytest.mark.parametrize(
    ("name", "line"), [("a.csv", '"{text}, {n}",{label}\n'), ("a.jsonl", '{{"text": "{text}", "label": {label}}}\n')]
)
def test_a_pass_does_not_hold_the_file(write, name, line):
    path = write(name, "".join(line.format(text="word " * 1000, n=n, label=n % 2) for n in range(2000)))
    stream = open_tables({"train": path}, TableOptions()).split("train")
    tracemalloc.start()
    try:
        assert sum(1 for _ in stream()) == 2000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
