import pytest

from tests.processors.tickets import SEVERAL, SINGLE, TEXTS, lines
from xltune.processors import TableOptions, UserError, open_tables

WITH_COMMAS = [(text.replace(" ", ", ", number % 3), label) for number, (text, label) in enumerate(SINGLE)]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("rows", [SINGLE, WITH_COMMAS], ids=["plain", "commas"])
@pytest.mark.parametrize(
    "form",
    [
        *(f"__label__{{label}}{mark}{{text}}" for mark in (" ", "\t", ",", ", ", ";", "|")),
        *(f"{{text}}{mark}__label__{{label}}" for mark in (" ", "\t", ",", ";")),
        '__label__{label},"{text}"',
        '"{text}",__label__{label}',
        "__LABEL__{label} {text}",
        "7\t__label__{label}\t{text}",
    ],
)
def test_fasttext_labels_anywhere_in_a_line(read, name, form, rows):
    assert read(name, lines(form, rows)) == rows
    assert [text for text, _ in read(name, lines(form, rows), "test")] == [text for text, _ in rows]


@pytest.mark.parametrize("mark", [" ", "\t", ","])
@pytest.mark.parametrize("label_last", [False, True])
def test_fasttext_lines_with_any_number_of_labels(read, mark, label_last):
    rows = [("Nothing at all applies", ()), *SEVERAL]
    fields = [[*(f"__label__{label}" for label in labels), text] for text, labels in rows]
    assert read("a.txt", "\n".join(mark.join(line[::-1] if label_last else line) for line in fields)) == rows


def test_a_comma_in_every_text_makes_no_further_column(read):
    rows = [(f"Well, {text}", label) for text, label in SINGLE]
    assert read("a.txt", lines("__label__{label},{text}", rows)) == rows


def test_a_text_to_predict_may_end_in_a_label(write):
    sources = {"train": write("a.txt", lines("{text}\t{label}")), "test": write("b.txt", "Subject: billing\n")}
    assert [e.text_a for e in open_tables(sources, TableOptions()).split("test")()] == ["Subject: billing"]


def test_fasttext_labels_under_a_header_and_a_text_that_mentions_them(read):
    assert read("a.csv", "label,text\n" + lines("__label__{label},{text}")) == SINGLE
    texts = ["What does __label__x mean", *TEXTS]
    assert [text for text, _ in read("a.txt", "\n".join(texts), "test")] == texts


@pytest.mark.parametrize(
    ("form", "mark"),
    [
        *((f"{{text}} {mark}{{label}}", mark) for mark in "@#~=/"),
        ("{text}, sadly.@{label}", "@"),
        ("{text} :: {label}", ":"),
        ("{text} - {label}", "-"),
        ("{label}@{text}", "@"),
        ("{label}: {text}", ":"),
        ("{label} - {text}", "-"),
    ],
)
def test_an_unusual_separator_is_named_and_may_also_be_in_a_text(read, write, form, mark):
    rows = [(text.replace(" ", f" {mark}", number % 4 == 0), label) for number, (text, label) in enumerate(SINGLE)]
    expected = [(text + (", sadly." if "sadly" in form else ""), label) for text, label in rows]
    path = write("a.txt", lines(form, rows))
    with pytest.raises(UserError, match=f"--separator='?{mark}'?\\. "):
        open_tables({"train": path}, TableOptions())
    trained = open_tables({"train": path}, TableOptions(separator=mark))
    later = open_tables({"dev": path, "test": path}, TableOptions(), known=trained.task, remembered=trained.columns)
    for stream in (trained.split("train"), later.split("dev")):
        assert [(e.text_a, e.label) for e in stream()] == expected
    assert [e.text_a for e in later.split("test")()] == [text for text, _ in expected]


@pytest.mark.parametrize("content", [lines("{text}"), lines("{text} {label}"), lines("{text} {label}").lower()])
def test_the_first_words_of_sentences_are_not_labels(read, content):
    with pytest.raises(UserError, match=r"only one column.*--separator=space"):
        read("a.txt", content)
    assert len({label for _, label in read("a.txt", content, separator="space")}) == 6


@pytest.mark.parametrize("label", ["{label}", "TEAM:{label}", "{label}:x"])
def test_a_first_word_that_is_no_part_of_the_sentence_is_the_label(read, label):
    rows = [(text + " ?", label.format(label=team)) for text, team in SINGLE]
    assert read("a.txt", lines("{label} {text}", rows)) == rows
