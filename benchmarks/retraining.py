"""Whether drift is reported only where there is some, and whether --fail_if_worse fails only a worse model.

    python -m benchmarks.retraining --data=DATA [--only=drift|release] [--keep=FOLDER]

Drift is judged by frozen all-MiniLM-L6-v2, on up to 128 tokens. For a release it is fine-tuned, so that seeds differ.
"""

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import xltune
from benchmarks.measuring import MINILM, print_table
from benchmarks.sets import PANEL

_FROZEN = {"auto": True, "learning_rate": 0, "train_steps": 1}
_TUNED = {"do_train": True, "pooling": "mean", "probe_rows": 1000, "learning_rate": 1e-4, "num_train_epochs": 2}
_TUNED |= {"train_batch_size": 16, "adam_bias_correction": True, "valid_fraction": 0}


def trained(folder: Path, table: Any, recipe: dict[str, Any], **flags: Any) -> Path:
    if not (folder / "model").exists():
        reading = {"init_checkpoint": MINILM, "max_seq_length": 128, "truncation": "head"}
        xltune.run(train_file=table, output_dir=folder, **reading | recipe | flags)
    return folder


def drift(data: Path, runs: Path) -> None:
    rows = []
    for folder in (*(data / "panel" / name for name in PANEL), data / "tables" / "chat"):
        out = trained(runs / folder.name, folder / "train.csv", _FROZEN)
        xltune.run(output_dir=out, predict_file=folder / "test.csv")
        found = json.loads((out / "drift.json").read_text("utf-8"))
        shares = [f"{found[sign]['share']:.1%} ({found[sign]['usual']:.1%})" for sign in ("unfamiliar", "needs_review")]
        rows.append([folder.name, str(found["drifted"]), *shares, str(len(found["moved_classes"]))])
    print_table(["test.csv of", "Drifted", "Unfamiliar (usual)", "Needs review (usual)", "Classes that moved"], rows)


def release(data: Path, runs: Path) -> None:
    """The spoilt model keeps every label, but nine in ten rows of a class of middling size went to the largest."""
    rows = []
    for name in ("trec", "banking77"):
        table, test = pd.read_csv(data / "panel" / name / "train.csv"), data / "panel" / name / "test.csv"
        sizes = table.label.sort_values().value_counts(sort=False).sort_values(kind="stable")
        moved = table[table.label == sizes.index[len(sizes) // 2]].sample(frac=0.9, random_state=0).index
        spoilt = table.assign(label=table.label.mask(table.index.isin(moved), sizes.index[-1]))
        first = trained(runs / f"{name}-first", table, _TUNED)
        for title, rows_to_learn in (("seed", table), ("class", spoilt)):
            last = trained(runs / f"{name}-{title}", rows_to_learn, _TUNED, seed=1)
            with contextlib.redirect_stdout(io.StringIO()):
                found = xltune.run(compare=[first, last], dev_file=test)["comparison"]
            changed, difference = len(pd.read_csv(last / "changed_rows.csv")), found["runs"][str(last)]["difference"]
            verdict = " ".join(["Fails.", *found["worse"]]) if found["worse"] else "Passes"
            rows.append(
                [
                    name,
                    f"Another {title}" if title == "seed" else "A lost class",
                    f"{difference:+.4f}",
                    str(changed),
                    verdict,
                ]
            )
    print_table(["Set", "Last model", "Accuracy", "Changed rows", "--fail_if_worse"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=("drift", "release"))
    parser.add_argument("--keep", type=Path, help="a folder for the runs; those that it has are used as they are")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in (drift, release):
            if options.only in (None, part.__name__):
                part(options.data, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
