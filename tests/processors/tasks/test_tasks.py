import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from xltune.processors import Example, UserError, open_task, register_processor
from xltune.processors.tasks import registry

GOLDEN = ["bert/cola", "bert/mnli", "bert/mrpc", "xlnet/imdb", "xlnet/mnli_matched", "xlnet/sts-b", "xlnet/yelp5"]


def examples(name, folder, split, **options):
    return list(open_task(name, str(folder), **options).split(split)())


@pytest.mark.parametrize("case", GOLDEN)
def test_reads_what_the_originals_read(golden, case):
    family, name = case.split("/")
    expected = json.loads((golden / family / "runs" / name / "expected.json").read_text(encoding="utf-8"))
    corpus = open_task(name.upper(), str(golden / family / "data" / name))
    assert list(corpus.task.labels) == (expected["labels"] or [])
    for split, rows in expected["examples"].items():
        found = list(corpus.split(split)())
        if name == "imdb":
            rows = sorted(rows, key=lambda row: row["key"])
            assert [example.id for example in found] == [row["key"] for row in rows]
        assert [(e.text_a, e.text_b, e.label) for e in found] == [
            (row["text_a"], row["text_b"], None if split == "test" else row["label"]) for row in rows
        ]


@pytest.mark.parametrize(
    ("name", "folder", "counts"),
    [
        ("sst-2", "glue/SST-2", (67_349, 872, 1_821)),
        ("cola", "glue/CoLA", (8_551, 1_043, 1_063)),
        ("mrpc", "glue/MRPC", (3_668, 408, 1_725)),
        ("sts-b", "glue/STS-B", (5_749, 1_500, 1_379)),
        ("rte", "glue/RTE", (2_490, 277, 3_000)),
        ("wnli", "glue/WNLI", (635, 71, 146)),
        ("qnli", "glue/QNLI", (1, 5_463, 5_463)),
        ("mnli", "glue/MNLI", (1, 1, 1)),
        ("mnli_mismatched", "glue/MNLI", (1, 1, 1)),
        ("qqp", "glue/QQP", (1, 1, 1)),
        ("ag_news", "zhang/ag_news_csv", (581, 7_600, 7_600)),
    ],
)
def test_public_sets_have_their_published_sizes(public_data, name, folder, counts):
    assert tuple(len(examples(name, public_data / folder, split)) for split in ("train", "dev", "test")) == counts


def test_public_imdb_slice(public_data):
    corpus = open_task("imdb", str(public_data / "imdb/aclImdb_slice.tar.gz"))
    assert {split: Counter(e.label for e in stream()) for split, stream in corpus.splits.items()} == {
        "train": {"neg": 250, "pos": 250},
        "dev": {"neg": 1000, "pos": 1000},
        "test": {"neg": 1000, "pos": 1000},
        "unlabeled": {None: 50},
    }


def test_short_training_lines_are_counted_once(golden, notices):
    stream = open_task("sts-b", str(golden / "xlnet/data/sts-b")).split("train")
    assert list(stream()) == list(stream())
    assert notices.text.count("Skipped 1 of 37 rows") == 1
    assert notices.text.count("Skipped 1 blank") == 1


@pytest.mark.parametrize("split", ["dev", "test"])
def test_a_short_line_outside_training_is_an_error(write, tmp_path, split):
    write(f"{split}.tsv", "index\ts1\ts2\tlabel\n0\ta\tb\t1\n1\tcut\n")
    with pytest.raises(UserError, match=rf"{split}\.tsv, line 3: 2 field"):
        examples("wnli", tmp_path, split, skip_bad_rows=True)


def test_an_unknown_label_is_named_or_skipped(write, tmp_path):
    write("train.tsv", "sentence\tlabel\ngood\t1\nodd\t2\nbad\t0\n")
    with pytest.raises(UserError, match=r"train\.tsv, line 3: the label '2' is not one of '0', '1'"):
        examples("sst2", tmp_path, "train")
    assert [e.text_a for e in examples("sst2", tmp_path, "train", skip_bad_rows=True)] == ["good", "bad"]


def test_a_glue_file_without_its_header_keeps_the_first_row(write, tmp_path):
    write("test.tsv", "\ufeff7\tfirst\n9\tsecond\n")
    assert examples("cola", tmp_path, "test") == [Example("7", "first"), Example("9", "second")]


def test_xnli_keeps_one_language_and_renames_a_label(write, tmp_path):
    write("multinli/multinli.train.zh.tsv", "premise\thypo\tlabel\n甲\t乙\tcontradictory\n")
    rows = ["language\tgold_label\t\t\t\t\ts1\ts2", "de\tneutral\t\t\t\t\tEins\tZwei", "zh\tentailment\t\t\t\t\t一\t二"]
    write("xnli.dev.tsv", "\n".join(rows))
    assert examples("xnli", tmp_path, "train") == [Example("0", "甲", "乙", "contradiction")]
    assert examples("xnli", tmp_path, "dev") == [Example("0", "一", "二", "entailment")]
    assert examples("xnli_de", tmp_path, "dev") == [Example("0", "Eins", "Zwei", "neutral")]


def test_a_title_leads_its_body(write, tmp_path):
    write("train.csv", '"14","A Novel"," It is a book."\n"2","Really?","Yes"\n')
    assert [e.text_a for e in examples("dbpedia", tmp_path, "train")] == ["A Novel. It is a book.", "Really? Yes"]


def test_missing_things_are_named(golden, tmp_path):
    shutil.copy(golden / "bert/data/mnli/train.tsv", tmp_path)
    with pytest.raises(UserError, match=r"dev_mismatched\.tsv does not exist"):
        examples("mnli_mismatched", tmp_path, "dev")
    with pytest.raises(UserError, match="Did you mean mrpc"):
        examples("mprc", tmp_path, "dev")
    with pytest.raises(UserError, match="needs --data_dir"):
        open_task("cola", None)


def test_a_registered_processor_is_read_and_checked(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    def read(data_dir, split):
        yield Example(1, f"{data_dir} {split}", label=1)
        if split == "dev":
            yield Example(2, "odd", label="maybe")

    register_processor("Mine", read, labels=["0", "1"], splits=["train", "dev"])
    assert examples("mine", "here", "train") == [Example("1", "here train", label="1")]
    with pytest.raises(UserError, match="mine, dev example 1: the label 'maybe'"):
        examples("mine", "here", "dev")
    with pytest.raises(UserError, match="has no test split"):
        examples("mine", "here", "test")
    with pytest.raises(UserError, match="not built in"):
        register_processor("IMDB", read, labels=["0", "1"])


def test_importing_loads_no_heavy_library(golden):
    heavy = {"pandas", "pyarrow", "openpyxl", "pooch", "tensorflow", "chardet", "arff"}
    code = f"import sys, xltune.processors; print(*{heavy} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code], cwd=golden.parents[1], capture_output=True, check=True)
    assert result.stdout.strip() == b""


def test_a_processor_may_choose_any_metric_that_its_labels_allow(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    for labels, metric in ((["a", "b", "c"], "eval_macro_f1"), (["a", "b"], "eval_f1")):
        register_processor("mine", list, labels=labels, metric=metric)
        assert registry.task_named("mine").metric == metric
    with pytest.raises(UserError, match="must be one of eval_accuracy, eval_macro_f1, eval_mcc"):
        register_processor("mine", list, labels=["a", "b", "c"], metric="eval_f1")
