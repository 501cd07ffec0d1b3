"""The report's estimate of what twice the labels would gain, against what they do gain.

    XLTUNE_TEST_DATA=... python -m benchmarks.twice_the_labels [SET ...]

Each panel set is learnt from train.csv, and again with as many rows of rest.csv. Other rows of rest.csv score both.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

import xltune
from benchmarks.measuring import MINILM

SETS = ("banking77", "clinc150", "sst2", "trec", "ag_news")


FROZEN = {"init_checkpoint": MINILM, "learning_rate": 0, "train_steps": 1}


def trained(train: pd.DataFrame, dev: pd.DataFrame) -> dict:
    """The model's accuracy `now`, and the estimate for twice its rows, `then`."""
    flags = FROZEN | {
        "probe_rows": len(train),
        "pooling": "mean",
        "frozen_layers": 6,
        "ngrams": True,
        "engine": "strategy",
    }
    with tempfile.TemporaryDirectory() as folder:
        xltune.run(
            train_file=train, dev_file=dev, output_dir=folder, do_train=True, do_eval=True, eval_batch_size=32, **flags
        )
        return json.loads(Path(folder, "baselines.json").read_text(encoding="utf-8"))["twice_the_labels"]


def main() -> None:
    print("| Set | Rows | Accuracy | Estimated gain | True gain |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or SETS:
        folder = Path(os.environ["XLTUNE_TEST_DATA"], "panel", name)
        train, rest = (pd.read_csv(folder / file, dtype=str) for file in ("train.csv", "rest.csv"))
        rest = rest.sample(frac=1, random_state=1)
        # Each class in the same number as in train.csv: once to be added, and up to twice to be scored.
        turn = rest.groupby("label").cumcount() // rest.label.map(train.label.value_counts())
        dev = rest[turn.between(1, 2)]
        first, second = (trained(rows, dev) for rows in (train, pd.concat([train, rest[turn == 0]], ignore_index=True)))
        gains = f"{first['then'] - first['now']:.3f} | {second['now'] - first['now']:.3f}"
        print(f"| {name} | {len(train):,} | {first['now']:.3f} | {gains} |", flush=True)


if __name__ == "__main__":
    main()
