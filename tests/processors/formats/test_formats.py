import csv
import gzip
import io
import json
import random
import re
import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from xltune.processors import TableOptions, UserError, files, open_tables
from xltune.processors.formats.columnar import read_parquet

ROWS = [
    ("Great café, would go again", "pos"),
    ('He said "never"; and left', "neg"),
    ("NA", "pos"),
    ("It’s cold,\nand wet", "neg"),
    ("null", "neg"),
    ("Arrived on time as promised", "pos"),
]


def delimited(rows, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return out.getvalue()


def frame(rows):
    return pd.DataFrame(rows, columns=["text", "label"])


def workbook(**sheets):
    out = io.BytesIO()
    with pd.ExcelWriter(out, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False)
    return out.getvalue()


CLEAN = delimited(ROWS)
SAVINGS = {
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": delimited(ROWS, delimiter="\t").encode("utf-16"),
    "utf16-unmarked.csv": CLEAN.encode("utf-16-be"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "excel-hint.csv": "sep=;\n" + delimited(ROWS, delimiter=";"),
    "pipes.psv": delimited(ROWS, delimiter="|"),
    "apostrophes.csv": delimited(ROWS, None, delimiter=";", quotechar="'", quoting=csv.QUOTE_ALL),
    "backslashes.csv": delimited(ROWS, doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "title.csv": "Survey of March\nExported by,Ann\n\n" + CLEAN,
    "names.csv": delimited(ROWS, (" Review Text ", "LABEL")),
    "other-names.csv": delimited(ROWS * 3, ("Rückmeldung", "Urteil")),
    "gaps.csv": delimited([("", a, "", b, "") for a, b in ROWS], ("", "text", "", "label", "")) + "\n,,,,\n  \n",
    "joined.csv": delimited(ROWS[:3]) + "\ufeff" + delimited(ROWS[3:]),
    "pandas-index.csv": frame(ROWS).to_csv(),
    "pandas-unnamed.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "pandas-default.json": frame(ROWS).to_json(),
    "pandas-split.json": frame(ROWS).to_json(orient="split", indent=2),
    "pandas-by-index.json": frame(ROWS).to_json(orient="index"),
    "wrapped.json": json.dumps({"version": 1, "data": [{"text": a, "label": b} for a, b in ROWS]}, indent=1),
    "fenced.json": "```json\n// made [today]\n" + frame(ROWS).to_json(orient="records", indent=1) + "\n```\n",
    "fenced-object.json": "```\n" + frame(ROWS).to_json(indent=1) + "\n```",
    "nested.txt": "\n".join(json.dumps({"text": a, "label": b, "meta": {"by": None}}) for a, b in ROWS),
    "notes-first.xlsx": workbook(notes=pd.DataFrame({"About": ["Made in March"]}), data=frame(ROWS)),
}


@pytest.mark.parametrize("name", SAVINGS)
def test_files_as_people_save_them(read, name):
    assert read(name, SAVINGS[name]) == ROWS * (3 if name == "other-names.csv" else 1)


WRITERS = {
    "a.csv": delimited,
    "a.tsv": lambda rows: delimited(rows, delimiter="\t", lineterminator="\r\n"),
    "semicolons.csv": lambda rows: delimited(rows, delimiter=";").encode("utf-16"),
    "a.csv.gz": lambda rows: gzip.compress(delimited(rows, quoting=csv.QUOTE_ALL).encode()),
    "a.jsonl": lambda rows: "".join(json.dumps({"label": b, "text": a}, ensure_ascii=False) + "\n" for a, b in rows),
    "a.json": lambda rows: json.dumps([{"text": a, "label": b} for a, b in rows], indent=2),
    "a.parquet": lambda rows: frame(rows).to_parquet(),
    "a.xlsx": lambda rows: workbook(data=frame(rows)),
}
PIECES = [*"\"',;|\\{[", " ", "\n", "word", "NA", "null", "é", "山水", "😀", "12", "\u2028", "text", ", "]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map(lambda parts: "".join(parts).strip()).filter(bool)
TABLES = st.lists(st.tuples(TEXTS, st.sampled_from(["0", "1", "not sure", "été"])), min_size=1, max_size=8)


@settings(max_examples=40)
@given(TABLES)
@example([("text", "0")])
def test_random_tables_survive_every_format(rows):
    with tempfile.TemporaryDirectory() as folder:
        sources = {"frame": frame(rows)}
        for name, writer in WRITERS.items():
            content = writer(rows)
            sources[name] = Path(folder, name)
            sources[name].write_bytes(content.encode() if isinstance(content, str) else content)
        for name, source in sources.items():
            corpus = open_tables({"train": source, "test": source}, TableOptions())
            assert [(e.text_a, e.label) for e in corpus.split("train")()] == rows, name
            assert [e.text_a for e in corpus.split("test")()] == [text for text, _ in rows], name


# A pair of quotes around nothing is how a writer spells an empty text, and such a row makes no class.
ONE_LINE_TEXTS = TEXTS.map(lambda text: " ".join(text.split())).filter(lambda t: not re.fullmatch(r"([\"']) ?\1", t))


@given(st.lists(ONE_LINE_TEXTS, min_size=2, max_size=8))
def test_unquoted_tsv_never_loses_a_row(texts):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.tsv")
        path.write_bytes("".join(["text\tlabel\n", *(f"{t}\t{i % 2}\n" for i, t in enumerate(texts))]).encode())
        found = list(open_tables({"train": path}, TableOptions()).split("train")())
    assert [e.label for e in found] == [str(i % 2) for i in range(len(texts))]


def test_wild_files(public_data):
    for name, expected in json.loads((public_data / "wild/expected.json").read_text(encoding="utf-8")).items():
        options = TableOptions(
            text_column=str(expected["text_columns"][0]),
            label_column=str(expected["label_columns"][0]),
            label_separator=expected.get("label_separator"),
        )
        found = list(open_tables({"train": public_data / "wild" / name}, options).split("train")())
        labels = Counter(label for e in found for label in (e.label if expected["multi_label"] else [e.label]))
        assert (len(found), labels) == (expected["records"], expected["label_counts"]), name
        assert sum(not e.text_a for e in found) == expected["blank_texts"], name
        assert found[0].text_a.startswith(expected["first_text"].strip()), name
        assert found[-1].text_a.startswith(expected["last_text"].strip()), name


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gb18030", "这家酒店的房间很干净，服务也非常好"),
        ("cp932", "荷物がまだ届いていません。確認をお願いします"),
        ("cp1251", "Очень хороший фильм, всем советую посмотреть"),
        ("cp1250", "Zásilka přišla pozdě a balíček byl úplně zničený, žádám vrácení peněz, děkuji za šťastný konec"),
    ],
)
def test_another_encoding_is_detected_and_shown(read, notices, encoding, text):
    assert read("a.tsv", f"text\tlabel\n{text}\t0\n".encode(encoding)) == [(text, "0")]
    assert text.split()[0] in notices.text and "set --encoding" in notices.text


def test_a_wrong_encoding_names_the_line(read):
    with pytest.raises(UserError, match="line 2: not valid utf-8"):
        read("a.csv", CLEAN.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("review,sentiment\nreview,pos\nnot for me,neg\n", [("review", "pos"), ("not for me", "neg")]),
        ("input,question\nis it open,question\n", [("input", "question"), ("is it open", "question")]),
    ],
)
def test_a_text_may_be_a_column_name(read, content, rows):
    assert read("a.csv", content, text_column="0") == rows


@pytest.mark.parametrize(
    "rows",
    [
        [("Slow, cold, and far too salty", "neg")],
        [("it cost 1,000 euros", "neg"), ("over 2,000,000 sold", "pos"), ("only 1,5 stars", "neg")],
    ],
)
def test_commas_in_texts_do_not_hide_the_separator(read, rows):
    assert read("a.csv", delimited(rows, None, delimiter=";")) == rows


def test_label_first_lines(read):
    assert read("a.txt", "pos Fine, thanks\nneg No, never\n" * 2)[:2] == [("Fine, thanks", "pos"), ("No, never", "neg")]
    assert read("a.txt", "__label__a __label__b one two\n__label__b three") == [
        ("one two", ("a", "b")),
        ("three", ("b",)),
    ]
    with pytest.raises(UserError, match="only one column"):
        read("a.txt", "The film was long\nThe cast was good\nI liked it\nNobody came\n")


def test_a_folder_per_class(write, tmp_path):
    for name, text in {"b/2.txt": "two", "b/deep/1": "one", "a/9.txt": "nine", "a/.hidden": "", "README": ""}.items():
        write(f"data/{name}", text)
    corpus = open_tables({"train": tmp_path / "data"}, TableOptions())
    assert [(e.id, e.text_a, e.label) for e in corpus.split("train")()] == [
        ("a/9.txt", "nine", "a"),
        ("b/2.txt", "two", "b"),
        ("b/deep/1", "one", "b"),
    ]


def test_a_json_array_longer_than_the_read_buffer(read):
    rows = [(f"text {n} " + "é" * (n * 37 % 9000), str(n % 2)) for n in range(1, 100)]
    content = WRITERS["a.json"](rows)
    assert read("a.json", content) == rows
    with pytest.raises(UserError, match=f"line {content.count(chr(10)) + 1}: not valid JSON"):
        read("a.json", content[:-1])


def test_half_an_emoji_does_not_reach_the_tokenizer(read):
    assert read("a.jsonl", '{"text": "cut \\ud83d", "label": true}') == [("cut ?", "True")]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx"])
def test_cut_off_files_are_refused(read, name):
    with pytest.raises(UserError, match=rf"{name} is (damaged|not a readable)"):
        read(name, WRITERS[name](ROWS)[:-30])


@pytest.mark.parametrize("name", WRITERS)
def test_remote_paths_go_through_tensorflows_file_system(write, name):
    files.copy(str(write(name, WRITERS[name](ROWS))), url := f"ram://formats/{name}")
    corpus = open_tables({"train": url}, TableOptions())
    assert [(e.text_a, e.label) for e in corpus.split("train")()] == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_in_a_large_file(read, encoding):
    rows = [("plain " * 200 + "words", "a")] * 300 + [("Größe für “alle”", "b")]
    assert read("a.csv", delimited(rows).encode(encoding)) == rows


def test_bytes_that_belie_the_guess_are_an_error(read):
    content = delimited([("café " * 200, "a")] * 300).encode() + b"caf\xe9,b\n"
    with pytest.raises(UserError, match=r"line 302: not valid utf-8.*--encoding"):
        read("a.csv", content)


def test_a_folders_files_may_differ_in_encoding(write, tmp_path, notices):
    text = "Die Größe war für uns völlig ungünstig"
    for encoding in ("cp1252", "utf-16", "utf-8"):
        write(f"data/{encoding}/1.txt", text.encode(encoding))
    corpus = open_tables({"train": tmp_path / "data"}, TableOptions())
    assert [example.text_a for example in corpus.split("train")()] == [text] * 3
    assert "read as Windows-1252" in notices.text


@pytest.mark.parametrize("row_group_size", [200, 4000])
def test_parquet_is_streamed(tmp_path, row_group_size):
    rng = random.Random(0)
    texts = pyarrow.table({"text": [rng.randbytes(2000).hex() for _ in range(4000)]})
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(texts, path, row_group_size=row_group_size, use_dictionary=False, write_batch_size=64)
    tracemalloc.start()  # a Python file hands pyarrow its bytes as Python objects
    try:
        before = pyarrow.total_allocated_bytes()
        rows = read_parquet(str(path)).rows()
        next(rows)
        held = tracemalloc.get_traced_memory()[1] + pyarrow.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()
    assert held < path.stat().st_size / 2
