import json

import pandas as pd
import pytest

from xltune.processors import Example, TableOptions, Task, UserError, open_tables

TRAIN = "text,label\nthe soup was cold,neg\na lovely quiet room,pos\nrude staff all day,neg\nwould come again,pos\n"


@pytest.fixture
def corpus(write):
    def open_files(known=None, remembered=None, options=None, **contents):
        sources = {split: write(f"{split}.csv", content) for split, content in contents.items()}
        options = TableOptions(**options or {})
        return open_tables(sources, options, known=known, remembered=remembered)

    return open_files


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("fine,maybe", "the label 'maybe' is not one of 'neg', 'pos'"),
        ("no label here", "1 field.* where the table has 2: 'no label here'"),
        ("fine, really,pos", "3 field.* where the table has 2"),
        ('"open, and never closed,pos', "the quotes do not pair up"),
    ],
)
def test_a_bad_row_is_named_and_skipped_only_in_training(read, notices, row, message):
    content = f"{TRAIN}{row}\nlast one,pos\n"
    with pytest.raises(UserError, match=rf"a\.csv, line 6: {message}.*--skip_bad_rows"):
        read("a.csv", content, labels=("neg", "pos"))
    assert read("a.csv", content, labels=("neg", "pos"), skip_bad_rows=True) == read("b.csv", TRAIN + "last one,pos")
    assert "Skipped 1 of 6 rows" in notices.text
    with pytest.raises(UserError, match="line 6"):
        read("a.csv", content, "dev", labels=("neg", "pos"), skip_bad_rows=True)


def test_a_blank_label_is_unlabelled_in_training_and_a_fault_in_dev(read):
    assert read("a.csv", f"{TRAIN}fine,\n") == read("b.csv", TRAIN)
    with pytest.raises(UserError, match="line 6: the label is missing"):
        read("a.csv", f"{TRAIN}fine,\n", "dev")


@pytest.mark.parametrize("filler", [0, 1500])
@pytest.mark.parametrize("texts", [['"so good', "plain", "more"], ['"so good', "plain", 'a 12"'], ['"a" b', '"c', "d"]])
def test_stray_quotes_in_a_tsv_merge_no_rows(read, texts, filler):
    rows = [("filler", "0")] * filler + [(text, "1") for text in texts]
    assert read("a.tsv", "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)) == rows


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.txt", "Great\nnot at all good\n", ["Great", "not at all good"]),
        ("a.txt", "Well, yes\nNo, thanks\nFine, then\n", ["Well, yes", "No, thanks", "Fine, then"]),
        ("a.txt", '\n"one\n\ntwo"\n\n', ["", '"one', "", 'two"']),
        ("a.txt", "pos it is\nneg it is not\n", ["pos it is", "neg it is not"]),
        ("a.txt", "a stray\rreturn\nsecond\nthird\n", ["a stray return", "second", "third"]),
        ("a.csv", "Great\nnot at all good\n", ["Great", "not at all good"]),
        ("a.csv", 'Text\none, two\n"three, four"\n""\n', ["one, two", "three, four", ""]),
        ("a.csv", '"in Tokyo,Ltd was the agent"\n', ["in Tokyo,Ltd was the agent"]),
        ("a.csv", "loud&#34;, but fine; cheap too\n", ["loud&#34;, but fine; cheap too"]),
        ("a.csv", '"well, yes",pos\n', ["well, yes"]),
        ("a.txt", "It costs 1,000\n", ["It costs 1,000"]),
        ("a.csv", "7,first of them\n8,second of them\n", ["first of them", "second of them"]),
        ("a.csv", "Great,pos\nnot at all good,neg\n", ["Great", "not at all good"]),
        ("a.csv", "id,text\n1,one\n2,\n3,three\n", ["one", "", "three"]),
        ("a.csv", "text,label\none,\n,\nthree,unheard of\nfour\n", ["one", "", "three", "four"]),
        ("a.csv", "Nr;Inhalt\n1;erster Satz hier\n2;zweiter Satz hier\n", ["erster Satz hier", "zweiter Satz hier"]),
        ("a.jsonl", '{"text": "one"}\n{"text": null}\n{}\n', ["one", "", ""]),
        ("a.json", '["one", "", "three"]', ["one", "", "three"]),
    ],
)
def test_every_row_to_predict_comes_out(corpus, write, name, content, texts):
    trained = corpus(train=TRAIN)
    later = open_tables(
        {"test": write(name, content)},
        TableOptions(skip_bad_rows=True),
        known=trained.task,
        remembered=json.loads(json.dumps(trained.columns)),
    )
    assert [example.text_a for example in later.split("test")()] == texts


def test_flags_for_the_training_file_leave_plain_lines_whole(write):
    sources = {"train": write("a.csv", TRAIN.replace(",", ";")), "test": write("b.txt", "one\ntwo; three\nfour\n")}
    options = TableOptions(text_column="text", separator=";", header=True)
    found = open_tables(sources, options).split("test")()
    assert [example.text_a for example in found] == ["one", "two; three", "four"]


def test_a_first_row_that_could_be_either_is_refused(read):
    content = "hello,greet\nbye,leave\nciao,leave\nthanks,thank\ncheers,thank\n"
    with pytest.raises(UserError, match="Set --header or --noheader"):
        read("a.csv", content, text_column="0")
    assert len(read("a.csv", content, text_column="0", header=False)) == 5
    assert len(read("a.csv", content, text_column="0", header=True)) == 4


def test_a_class_named_like_a_column_is_not_a_header(read):
    assert len(read("a.csv", "Why not,question\nI loved the room,review\nIs it open today,question\n")) == 3


def test_label_order_is_independent_of_row_order_and_fixed_by_the_model(corpus):
    rows = [f"text number {n},{label}\n" for n, label in enumerate(["10", "9", "-1", "9.0", "10"])]
    forward, backward = (corpus(train="text,label\n" + "".join(order)).task for order in (rows, rows[::-1]))
    assert forward.labels == backward.labels == ("-1", "9", "10")

    known = Task("custom", "classification", ("pos", "other", "neg"), "eval_accuracy", pairs=False)
    assert corpus(known, train=TRAIN).task == known
    with pytest.raises(UserError, match="--labels does not fit"):
        corpus(known, train=TRAIN, options={"labels": ("neg", "other", "pos")})


def test_a_sorted_file_shows_all_its_classes_and_its_label_column(corpus):
    rows = (f"k{n},review number {n},{'a' if n < 1500 else 'b'},web\n" for n in range(1600))
    found = corpus(train="key,words,verdict,origin\n" + "".join(rows))
    assert (found.task.labels, found.columns["label"]) == (("a", "b"), "verdict")


def test_spellings_of_a_label_are_merged_with_one_notice(corpus, notices):
    stream = corpus(train=TRAIN + "superb all round, POS \n").split("train")
    assert [e.label for e in stream()] == [e.label for e in stream()] == ["neg", "pos", "neg", "pos", "pos"]
    assert notices.text.count("merged with 'pos'") == 1


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b,label\none two,six five,x\nsix ten,ten two,x", {"header": True}, "'a' .*'b' .*--text_column"),
        ("text,x,z\n" + "one,a,b\ntwo,b,a\n" * 3, {}, "'x' .*'z' .*--label_column"),
        (TRAIN, {"text_column": "body"}, "--text_column=body is not a column.*'text' .*'label'"),
        (TRAIN, {"text_column": "0", "label_column": "text"}, "named by another flag"),
        ("text,label\n" + 'a b,1\nc d,2\ne f,"1,2"\n', {}, "--label_separator=','.*--is_regression"),
        ("text,label\n" + "a b,0.5\nc d,1\n" * 5, {}, "--is_regression or --nois_regression"),
        ("text,label\n" + "".join(f"a b,k{n}\n" for n in range(30)), {}, "30 different values in 30 rows"),
        ("text,label\na b,0\nc d,1\ne f,NaN\n", {}, "line 4: the label 'NaN'"),
        ('text,label\na b,"[0, 1, 0]"\n', {}, "holds vectors"),
        ("text;label\na b;1,250\nc d;2\n", {"is_regression": True}, "line 2.*a decimal or a thousand"),
        ("text,label\na b,inf\n", {"is_regression": True}, "line 2: the score 'inf'"),
        ("id,text,label\n1,a b,2\nTotal,,2\n", {"is_regression": True}, "line 3.*row of totals"),
        ("text,label,w\na b,x,-1\n", {"weight_column": "w"}, "line 2: the weight '-1'"),
        ("text,label\n,x\n,z\n", {}, "has no text"),
        ("text,label\n", {}, "no rows"),
        ("", {}, "is empty"),
        (TRAIN, {"separator": "||"}, "--separator"),
        (TRAIN, {"encoding": "hex"}, "--encoding"),
    ],
)
def test_refusals_name_the_cause(read, content, options, message):
    with pytest.raises(UserError, match=message):
        read("a.csv", content, **options)


def test_scores_with_decimal_commas(read):
    written = {"0,25": 0.25, "1,250": 1.25, "−3,5": -3.5, "1.234,5": 1234.5, "7": 7.0, "2,5e-1": 0.25}
    content = "text;score\n" + "".join(f"some text;{score}\n" for score in written)
    assert [score for _, score in read("a.csv", content)] == list(written.values())


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "text,label\none,b | a\ntwo,\nthree,b\n", {"label_separator": "|"}),
        ("a.csv", "text,label\none,\"['b', 'a']\"\ntwo,[]\nthree,['b']\n", {}),
        ("a.json", '{"text": ["one", "two", "three"], "labels": [["b", "a"], [], ["b"]]}', {}),
    ],
)
def test_several_labels(read, name, content, options):
    assert read(name, content, **options) == [("one", ("a", "b")), ("two", ()), ("three", ("b",))]


def test_pairs_ids_and_weights_from_a_frame():
    table = pd.DataFrame(
        {"hypothesis": ["b", None], "premise": ["a", "c"], "label": [1.0, 0.0], "w": [0.5, 2]},
        index=pd.Index(["x", "z"], name="id"),
    )
    found = open_tables({"train": table}, TableOptions(weight_column="w"))
    assert found.task.pairs
    assert list(found.split("train")()) == [Example("x", "a", "b", "1", 0.5), Example("z", "c", "", "0", 2.0)]


def test_the_training_columns_are_found_again_by_name_or_position(corpus):
    train = "title,text,label\nshort title one,long body one,a\nshort title two,long body two,b\n"
    trained = corpus(train=train, options={"text_column": "Title"})
    for content in ["TEXT,Title\nnew body here,new title here\n", "new title here,new body here,a\n"]:
        later = corpus(trained.task, trained.columns, test=content)
        assert [example.text_a for example in later.split("test")()] == ["new title here"]


def test_a_model_of_pairs_refuses_single_texts(corpus):
    with pytest.raises(UserError, match="takes pairs"):
        corpus(Task("rte", "classification", ("a", "b"), "eval_accuracy", pairs=True), test="text\none two three\n")


TEXTS = [f"the soup was cold on day {number}" for number in range(12)]


def texts_of(corpus):
    return [example.text_a for example in corpus.split("test")()]


@pytest.mark.parametrize("name", ["text", "Customer message", 0])
@pytest.mark.parametrize("header", [None, True])
def test_a_column_saved_with_its_pandas_index_keeps_its_rows(read, tmp_path, name, header):
    frame = pd.DataFrame({name: TEXTS}).sample(frac=1, random_state=0)
    frame.to_excel(tmp_path / "saved.xlsx")
    for file, content in (("a.csv", frame.to_csv()), ("a.xlsx", (tmp_path / "saved.xlsx").read_bytes())):
        assert [text for text, _ in read(file, content, "test", header=header)] == list(frame[name])


def test_a_short_first_row_of_one_column_is_kept_with_a_warning(read, notices):
    assert len(read("a.csv", "\n".join(["Customer message", *TEXTS]), "test")) == 13
    assert "If it is a header, set --header" in notices.text


def test_a_header_flag_does_not_silently_shift_a_later_file(corpus, notices):
    rows = "".join(f"{100 + number},{text}\n" for number, text in enumerate(TEXTS))
    assert texts_of(corpus(train=TRAIN.split("\n", 1)[1], test="id,text\n" + rows, options={"header": False})) == TEXTS
    assert "If that is wrong" not in notices.text
    corpus(train=TRAIN, test=rows, options={"header": True})
    assert "--header makes the first row ('100'" in notices.text


def test_a_later_file_that_is_not_unicode_has_the_training_files_encoding(corpus):
    trained = corpus(train=(TRAIN + "příliš žluťoučký,pos\n").encode("cp1250"), options={"encoding": "cp1250"})
    for encoding in ("cp1250", "utf-8"):
        later = corpus(trained.task, trained.columns, test="text\npříliš žluťoučký\n".encode(encoding))
        assert texts_of(later) == ["příliš žluťoučký"]


@pytest.mark.parametrize("kind", [list, tuple, set])
@pytest.mark.parametrize("labels", [[("a",), ("a", "b"), ()], [("a", "b"), ("b",)], [("0", "1"), ("1",)]], ids=str)
def test_python_collections_in_a_csv_are_several_labels(read, kind, labels):
    frame = pd.DataFrame({"text": TEXTS[: len(labels)], "label": list(map(kind, labels))})
    assert [label for _, label in read("a.csv", frame.to_csv(index=False))] == labels


@pytest.mark.parametrize(
    "vectors", [[[0, 1], [1, 0]], [[0, 1], [1, 1]], [[True, False, True]], [[0.0, 1.0, 0.0]], [[0.2, 0.8]]]
)
def test_label_vectors_are_not_taken_for_two_labels(read, vectors):
    frame = pd.DataFrame({"text": TEXTS[: len(vectors)], "label": vectors})
    for name, content in (
        ("a.csv", frame.to_csv(index=False)),
        ("a.jsonl", frame.to_json(orient="records", lines=True)),
    ):
        with pytest.raises(UserError, match="holds vectors"):
            read(name, content)


def test_a_single_column_that_pandas_numbered_has_a_header(read, notices):
    assert [text for text, _ in read("a.csv", pd.DataFrame(TEXTS).to_csv(index=False), "test")] == TEXTS
    assert "is read as a header" in notices.text


def test_an_encoding_flag_does_not_silently_garble_utf8(corpus, notices):
    found = corpus(train=(TRAIN + "café,pos\n").encode("cp1252"), test="text\ncafé\n", options={"encoding": "cp1252"})
    assert texts_of(found) == ["café"]
    assert texts_of(corpus(test="text\ncafé\n", options={"encoding": "cp1252"})) == ["cafÃ©"]
    assert "looks like UTF-8, unlike what --encoding says, and is read as cp1252" in notices.text


def test_lists_without_quotes_need_the_separator(read):
    content = 'text,label\none,[a]\ntwo,[b]\nboth,"[a, b]"\nnone,[]\n'
    with pytest.raises(UserError, match="Set --label_separator=','"):
        read("a.csv", content)
    assert [label for _, label in read("a.csv", content, label_separator=",")] == [("a",), ("b",), ("a", "b"), ()]


def test_empty_lists_beside_single_labels_are_not_labelled_yet(read, notices):
    assert read("a.csv", TRAIN + "odd,()\n") == read("b.csv", TRAIN)
    content = "text,label\none,['a']\ntwo,['b']\nnone,[]\n"
    assert read("a.csv", content) == [("one", "a"), ("two", "b")]
    assert "1 empty list(s) count as not labelled yet" in notices.text
    assert read("a.csv", content, label_separator=",") == [("one", ("a",)), ("two", ("b",)), ("none", ())]


MAILS = "subject,body,label\nLate box,it never came at all,a\n ,no subject was given here,b\nOnly a subject,,a\n"
JOINED = ["Late box\nit never came at all", "no subject was given here", "Only a subject"]


@pytest.mark.parametrize("wanted", ["subject,body", "Subject, BODY", "0,1"])
def test_several_columns_are_joined_and_remembered(corpus, wanted):
    trained = corpus(train=MAILS, test=MAILS, options={"text_column": wanted})
    assert [example.text_a for example in trained.split("train")()] == texts_of(trained) == JOINED
    remembered = json.loads(json.dumps(trained.columns))
    assert texts_of(corpus(trained.task, remembered, test="body,subject\nsecond,first\n")) == ["first\nsecond"]
    assert texts_of(corpus(trained.task, remembered, test=MAILS.split("\n", 1)[1])) == JOINED
    with pytest.raises(UserError, match="no column 'subject'"):
        corpus(trained.task, remembered, test="id,body\n1,only the second part\n")


def test_a_second_text_is_joined_too_and_a_name_may_hold_a_comma(corpus):
    content = 'a,b,"a,b",label\none,two,three,x\n'
    found = corpus(train=content, options={"text_column": "a,b", "text_b_column": "1,0"})
    assert list(found.split("train")()) == [Example("0", "three", "two\none", "x")]


def test_a_subject_that_is_not_read_is_mentioned(tmp_path, caplog):
    (path := tmp_path / "mail.csv").write_text("Subject,Text,label\nlate,my parcel is late,a\nbill,I paid it twice,b\n")
    (other := tmp_path / "new.csv").write_text("Heading,Body\n1,my parcel has still not come at all\n")
    with caplog.at_level("INFO", "xltune"):
        open_tables({"train": str(path)}, TableOptions())
        both = open_tables({"train": str(path)}, TableOptions(text_column="subject,text"))
    with pytest.raises(UserError, match="no column 'Subject', 'Text'"):
        open_tables({"test": str(other)}, TableOptions(), known=both.task, remembered=both.columns)
    assert caplog.text.count("give --text_column=Subject,Text") == 1


def test_unseen_labels_are_kept_only_in_the_dev_rows_of_a_single_label_task(corpus):
    dev = "text,label\nnot sure at all, Off  topic\nvery good,POS\nwhat is this,off topic\n"
    keeping = {"unseen_labels": True}
    found = corpus(train=TRAIN, dev=dev, options=keeping)
    assert found.task.labels == ("neg", "pos")
    assert [example.label for example in found.split("dev")()] == ["Off topic", "pos", "Off topic"]
    for refusing, split in (
        (corpus(train=TRAIN, dev=dev), "dev"),
        (corpus(train=TRAIN, dev=dev, options=keeping | {"label_separator": "|"}), "dev"),
        (corpus(found.task, train=dev, options=keeping), "train"),
    ):
        with pytest.raises(UserError, match="is not one of 'neg', 'pos'"):
            list(refusing.split(split)())
