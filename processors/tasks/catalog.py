"""The built-in tasks that come as TSV or CSV files, one row of data each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from xltune.processors.corpus import Task


@dataclass(frozen=True)
class SplitFile:
    """One split's file, and its columns from 0. TSV files have no quoting; CSV files have."""

    name: str
    text_a: int
    text_b: int | None = None
    label: int | None = None  # -1 is the last column
    id: int | None = None
    title: int | None = None  # put in front of text_a
    header: bool = True
    only: tuple[int, str] | None = None  # keep the rows that have this value in this column
    renamed: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FileTask:
    task: Task
    split_files: Mapping[str, SplitFile]


_BINARY = ("0", "1")
_NLI = ("contradiction", "entailment", "neutral")
_ENTAILMENT = ("entailment", "not_entailment")
_XNLI_LANGUAGES = ("ar", "bg", "de", "el", "en", "es", "fr", "hi", "ru", "sw", "th", "tr", "ur", "vi", "zh")


def _glue(
    name: str,
    labels: tuple[str, ...],
    metric: str,
    *,
    texts: tuple[int, int | None],
    label: int,
    test_texts: tuple[int, int | None] | None = None,
    header: bool = True,
    suffix: str = "",
) -> FileTask:
    task = Task(name, "classification" if labels else "regression", labels, metric, pairs=texts[1] is not None)
    split_files = {
        "train": SplitFile("train.tsv", *texts, label, header=header),
        "dev": SplitFile(f"dev{suffix}.tsv", *texts, label, header=header),
        "test": SplitFile(f"test{suffix}.tsv", *(test_texts or texts), id=0),
    }
    return FileTask(task, split_files)


def _xnli(name: str, language: str) -> FileTask:
    split_files = {
        "train": SplitFile(
            f"multinli/multinli.train.{language}.tsv", 0, 1, 2, renamed={"contradictory": "contradiction"}
        ),
        "dev": SplitFile("xnli.dev.tsv", 6, 7, 1, only=(0, language)),
        "test": SplitFile("xnli.test.tsv", 6, 7, 1, only=(0, language)),
    }
    return FileTask(Task(name, "classification", _NLI, "eval_accuracy", pairs=True), split_files)


def _zhang(name: str, classes: int, *, titled: bool) -> FileTask:
    task = Task(name, "classification", tuple(str(n + 1) for n in range(classes)), "eval_accuracy", pairs=False)
    split_files = {
        split: SplitFile(file, 2 if titled else 1, label=0, title=1 if titled else None, header=False)
        for split, file in [("train", "train.csv"), ("dev", "test.csv"), ("test", "test.csv")]
    }
    return FileTask(task, split_files)


FILE_TASKS = {
    entry.task.name: entry
    for entry in [
        _glue("cola", _BINARY, "eval_mcc", texts=(3, None), label=1, test_texts=(1, None), header=False),
        _glue("sst-2", _BINARY, "eval_accuracy", texts=(0, None), label=1, test_texts=(1, None)),
        _glue("mrpc", _BINARY, "eval_f1", texts=(3, 4), label=0),
        _glue("sts-b", (), "eval_pearsonr", texts=(7, 8), label=9),
        _glue("qqp", _BINARY, "eval_f1", texts=(3, 4), label=5, test_texts=(1, 2)),
        _glue("mnli", _NLI, "eval_accuracy", texts=(8, 9), label=-1, suffix="_matched"),
        _glue("mnli_matched", _NLI, "eval_accuracy", texts=(8, 9), label=-1, suffix="_matched"),
        _glue("mnli_mismatched", _NLI, "eval_accuracy", texts=(8, 9), label=-1, suffix="_mismatched"),
        _glue("qnli", _ENTAILMENT, "eval_accuracy", texts=(1, 2), label=-1),
        _glue("rte", _ENTAILMENT, "eval_accuracy", texts=(1, 2), label=-1),
        _glue("wnli", _BINARY, "eval_accuracy", texts=(1, 2), label=-1),
        _xnli("xnli", "zh"),
        *(_xnli(f"xnli_{language}", language) for language in _XNLI_LANGUAGES),
        _zhang("yelp2", 2, titled=False),
        _zhang("yelp5", 5, titled=False),
        _zhang("ag_news", 4, titled=True),
        _zhang("dbpedia", 14, titled=True),
        _zhang("amazon2", 2, titled=True),
        _zhang("amazon5", 5, titled=True),
    ]
}
