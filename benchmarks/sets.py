"""The public data sets that `benchmarks.accuracy` measures, each as a training table and a test table."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.measuring import imdb_rows
from xltune.processors import Example, TableOptions, open_tables, open_task

PANEL = ("banking77", "clinc150", "sst2", "trec", "ag_news", "imdb")
UNKNOWN = "OUT_OF_SCOPE"
_TEXT_COLUMNS = {
    "issues": {"text_column": "title,body"},
    "recalls": {"text_column": "title"},
    "question_pairs": {"text_column": "question1", "text_b_column": "question2"},
    "tweets_de": {},
    "tweets_ar": {},
    "chat": {},
    "screening": {"text_column": "Document Title,Abstract"},
    "pets": {"text_column": "Description"},
}
TABLES = tuple(_TEXT_COLUMNS)
OTHERS = ("banking77-full", "imdb-full", "stsb", "goemotions", "chnsenticorp", "tnews")
_GOALS: dict[str, dict[str, Any]] = {name: {"target_accuracy": 0.95} for name in PANEL} | {
    "chat": {"unknown_label": UNKNOWN},
    "screening": {"positive_label": "yes", "target_recall": 0.9},
}


@dataclass(frozen=True)
class DataSet:
    train: list[Example]
    test: list[Example]
    goal: dict[str, Any] = field(default_factory=dict)  # flags that are given to the finished run
    out_of_scope: list[str] = field(default_factory=list)  # texts that fit no class, besides any in `test`

    def write_training_file(self, path: Path) -> None:
        has_pairs = self.train[0].text_b is not None
        fields = ({"sentence1": "text_a", "sentence2": "text_b"} if has_pairs else {"text": "text_a"}) | {
            "label": "label"
        }
        rows = pd.DataFrame({name: [getattr(one, field) for one in self.train] for name, field in fields.items()})
        rows.to_json(path, orient="records", lines=True)


def open_set(data: Path, name: str, *, develop: bool) -> DataSet:
    """With `develop`, the test files stay unread, and other training rows are scored."""
    if name in OTHERS:
        return DataSet(*_other_set(data, name))
    folder, goal = data / ("panel" if name in PANEL else "tables") / name, _GOALS.get(name, {})
    columns = {"label_column": "label", **_TEXT_COLUMNS.get(name, {})}
    train = _table(folder / "train.csv", **columns)
    if not develop:
        strange = pd.read_csv(folder / "out_of_scope.csv").text if (folder / "out_of_scope.csv").exists() else []
        return DataSet(train, _table(folder / "test.csv", **columns), goal, list(strange))
    if (folder / "rest.csv").exists():
        return DataSet(train, _with_fifth_held_out(_table(folder / "rest.csv"))[1], goal)
    return DataSet(*_with_fifth_held_out(train), goal)


def _other_set(data: Path, name: str) -> tuple[list[Example], list[Example]]:
    def named(task: str, path: str, split: str) -> list[Example]:
        return list(open_task(task, str(data / path)).split(split)())

    banking, wild = data / "panel/banking77", data / "wild"
    if name == "banking77-full":
        return _table(banking / "train.csv") + _table(banking / "rest.csv"), _table(banking / "test.csv")
    if name == "imdb-full":
        train = [Example("", text, label=label) for text, label in imdb_rows()]
        return train, named("imdb", "imdb/aclImdb_slice.tar.gz", "dev")
    if name == "stsb":
        return named("sts-b", "glue/STS-B", "train"), named("sts-b", "glue/STS-B", "dev")
    path, options = {
        "goemotions": ("goemotions_dev.tsv", {"text_column": "0", "label_column": "1", "label_separator": ","}),
        "chnsenticorp": ("chnsenticorp_dev.tsv", {}),
        "tnews": ("tnews_test_public.json", {"label_column": "label_desc"}),
    }[name]
    return _with_fifth_held_out(_table(wild / path, **options))


def _table(path: Path, **options: Any) -> list[Example]:
    return list(open_tables({"train": path}, TableOptions(**options)).split("train")())


def _with_fifth_held_out(examples: list[Example]) -> tuple[list[Example], list[Example]]:
    shuffled = list(pd.Series(examples).sample(frac=1, random_state=0))
    return shuffled[len(examples) // 5 :], shuffled[: len(examples) // 5]
