"""Runs `--auto` on public data sets, from the training file alone, and scores each model on rows that it never saw.

    python -m benchmarks.accuracy --data=DATA [--sets banking77 sst2] [--develop] [flags for xltune]

DATA is the folder of XLTUNE_TEST_DATA. Change a recipe only by what `--develop` shows: it scores the panel on other
training rows, and leaves the test files unread. The runs are timed, so run nothing else meanwhile.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import xltune
from benchmarks.measuring import imdb_rows, measure, print_table, xltune_command
from xltune.linear.tfidf import tfidf_logits
from xltune.processors import Example, TableOptions, open_tables, open_task
from xltune.runs.run_record import read_record

PANEL = ("banking77", "clinc150", "sst2", "trec", "ag_news", "imdb")
_BINS = 15
Split = tuple[list[Example], list[Example]]


def _table(path: Path, **options: str) -> list[Example]:
    return list(open_tables({"train": path}, TableOptions(**options)).split("train")())  # type: ignore[arg-type]


def _with_fifth_held_out(examples: list[Example]) -> Split:
    shuffled = [examples[row] for row in np.random.default_rng(0).permutation(len(examples))]
    return shuffled[len(examples) // 5 :], shuffled[: len(examples) // 5]


def _panel(folder: Path, develop: bool) -> Split:
    train = _table(folder / "train.csv")
    if not develop:
        return train, _table(folder / "test.csv")
    if not (folder / "rest.csv").exists():
        return _with_fifth_held_out(train)
    return train, _with_fifth_held_out(_table(folder / "rest.csv"))[1]


def _other_sets(data: Path) -> dict[str, Callable[[], Split]]:
    def named(task: str, path: str, split: str) -> list[Example]:
        return list(open_task(task, str(data / path)).split(split)())

    banking, wild = data / "panel/banking77", data / "wild"
    return {
        "banking77-full": lambda: (
            _table(banking / "train.csv") + _table(banking / "rest.csv"),
            _table(banking / "test.csv"),
        ),
        "imdb-full": lambda: (
            [Example("", text, label=label) for text, label in imdb_rows()],
            named("imdb", "imdb/aclImdb_slice.tar.gz", "dev"),
        ),
        "stsb": lambda: (named("sts-b", "glue/STS-B", "train"), named("sts-b", "glue/STS-B", "dev")),
        "goemotions": lambda: _with_fifth_held_out(
            _table(wild / "goemotions_dev.tsv", text_column="0", label_column="1", label_separator=",")
        ),
        "chnsenticorp": lambda: _with_fifth_held_out(_table(wild / "chnsenticorp_dev.tsv")),
        "tnews": lambda: _with_fifth_held_out(_table(wild / "tnews_test_public.json", label_column="label_desc")),
    }


def calibration_error(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """Of the likeliest class, in equally wide bins."""
    stated, is_right = probabilities.max(1), probabilities.argmax(1) == targets
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, stated - is_right)).sum() / len(targets))


def run_set(train: list[Example], test: list[Example], folder: Path, flags: list[str]) -> list[str]:
    has_pairs = train[0].text_b is not None
    columns = {"sentence1": "text_a", "sentence2": "text_b"} if has_pairs else {"text": "text_a"}
    rows = pd.DataFrame(
        {name: [getattr(e, field) for e in train] for name, field in (columns | {"label": "label"}).items()}
    )
    folder.mkdir(parents=True)
    rows.to_json(folder / "train.jsonl", orient="records", lines=True)
    done = measure([*xltune_command(train_file=folder / "train.jsonl", output_dir=folder / "out"), *flags])
    (folder / "log.txt").write_text(done.log, encoding="utf-8")

    record = read_record(str(folder / "out"))
    assert record and record.task
    task = record.task
    logits = xltune.load(folder / "out").logits([(e.text_a, e.text_b) if has_pairs else e.text_a for e in test])
    targets = task.rules.targets([example.label for example in test], task.labels)
    thresholds = np.array(record.calibration.get("head", {}).get("thresholds", 0.0))
    score, baseline = (
        task.rules.score(found, targets, threshold)[task.metric]
        for found, threshold in ((logits, thresholds), (tfidf_logits(train, test, task), 0.0))
    )
    has_classes = task.rules.has_labels and not task.rules.several_labels
    error = f"{calibration_error(task.rules.probabilities(logits), targets):.3f}" if has_classes else ""
    encoder = record.flags["init_checkpoint"].rpartition("/")[2]
    has_ngrams = record.calibration.get("head", {}).get("ngrams")
    model = encoder + (" and n-grams" if has_ngrams else "")
    return [f"{len(train):,} / {len(test):,}", f"{score:.3f}", f"{baseline:.3f}", error, f"{done.seconds:.0f}", model]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=[*PANEL, *_other_sets(Path())], default=PANEL)
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder to keep the runs and their logs in")
    options, flags = parser.parse_known_args()

    table = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.sets:
            is_panel = name in PANEL
            split = (
                _panel(options.data / "panel" / name, options.develop)
                if is_panel
                else _other_sets(options.data)[name]()
            )
            table.append([name, *run_set(*split, (options.keep or Path(scratch)) / name, flags)])
            print(json.dumps(table[-1]), file=sys.stderr, flush=True)
    print_table(["Set", "Rows: training / scored", "Score", "TF-IDF", "Calibration error", "Seconds", "Model"], table)
    print(f"Mean score: {np.mean([float(row[2]) for row in table]):.3f}")


if __name__ == "__main__":
    main()
