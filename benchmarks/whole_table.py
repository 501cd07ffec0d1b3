"""Feature columns, groups, leaks and several targets, with `--auto` and its default budget.

    python -m benchmarks.whole_table --data=DATA [--parts pets noise groups leaks targets single_targets scale]

DATA is the folder of XLTUNE_TEST_DATA. The runs are timed, so run nothing else meanwhile.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import xltune
from benchmarks.measuring import TINY, measure, xltune_command
from benchmarks.sets import PANEL
from tests.support.serving import ask, serving

_TARGETS = ["label", "hazard", "product-category"]


def _run(folder: Path, **flags: Any) -> tuple[dict[str, Any], pd.DataFrame | None, float]:
    """The scores, the predictions if there are any, and the seconds."""
    done = measure(xltune_command(output_dir=folder, **flags))
    (folder / "log.txt").write_text(done.log, encoding="utf-8")
    predictions = pd.read_csv(folder / "predictions.csv") if "predict_file" in flags else None
    return json.loads((folder / "eval_results.json").read_text()), predictions, done.seconds


def _leaks(table: Path | pd.DataFrame, **flags: Any) -> list[str]:
    with contextlib.redirect_stdout(io.StringIO()):
        return [one["message"] for one in xltune.run(train_file=table, do_inspect=True, **flags)["inspection"]["leaks"]]


def pets(data: Path, keep: Path) -> None:
    train, test, out = data / "tables/pets/train.csv", pd.read_csv(data / "tables/pets/test.csv"), keep / "pets"
    columns = [name for name in test.columns if name not in ("label", "Description", "PetID", "RescuerID")]
    scores, _, seconds = _run(out, train_file=train, feature_columns=",".join(columns))
    answers = np.array(xltune.load(out).predict(test), int)
    print(
        f"pets: {np.mean(answers == test.label):.3f} on the test rows, in {seconds:.0f} s. In folds: {scores['worth']}"
    )
    some = test[:200]
    some.to_csv(keep / "some.csv", index=False)
    _, found, _ = _run(out, predict_file=keep / "some.csv")
    _run(out, do_export=True)
    with serving(out / "export/portable") as address:
        results = ask(f"{address}/predict", {"texts": json.loads(some.to_json(orient="records"))})[1]["results"]
    of_server = [int(one["prediction"]) for one in results]
    same = (found.prediction == answers[:200]) & (found.prediction == of_server)
    print(f"The command, Python and the server agree on {same.sum()} of {len(same)} rows.")


def noise(data: Path, keep: Path) -> None:
    """The model without its columns' part is the one that the text alone gives."""
    rng = np.random.default_rng(0)

    def with_noise(path: Path) -> pd.DataFrame:
        rows = len(table := pd.read_csv(path))
        numbers = {f"number_{n}": rng.normal(size=rows).round(3) for n in range(10)}
        return table.assign(**numbers, **{f"kind_{n}": rng.choice([*"abcdefghijkl"[: n + 2]], rows) for n in range(10)})

    train, test = (with_noise(data / "panel/sst2" / name) for name in ("train.csv", "test.csv"))
    train.to_csv(keep / "noise.csv", index=False)
    scores, _, _ = _run(keep / "noise", train_file=keep / "noise.csv", feature_columns=",".join(train.columns[2:]))
    model = xltune.load(keep / "noise")
    both = np.mean(model.predict(test) == test.label)
    model.table = None
    print(f"sst2: {both:.4f} with noise, {np.mean(model.predict(test) == test.label):.4f} without. {scores['worth']}")


def groups(data: Path, keep: Path) -> None:
    """Each author signs their texts, and gives half of them their own favourite label."""
    rng, table = np.random.default_rng(0), pd.read_csv(data / "panel/trec/rest.csv").sample(2400, random_state=0)
    authors = np.arange(len(table)) // 10
    names = np.array(["".join(rng.choice([*"abcdefghijklmnopqrstuvwxyz"], 7)) for _ in range(authors.max() + 1)])
    favourites = rng.choice(table.label.unique(), len(names))
    table = table.assign(
        text=table.text + " Regards, " + names[authors],
        label=np.where(rng.random(len(table)) < 0.5, favourites[authors], table.label),
        author=names[authors],
    )
    train, test = table[:1000], table[1000:]
    train.to_csv(keep / "groups.csv", index=False)
    scores, _, _ = _run(keep / "groups", train_file=keep / "groups.csv", group_column="author")
    accuracy = np.mean(xltune.load(keep / "groups").predict(test) == test.label)
    print(f"groups: {scores['eval_accuracy']:.3f} reported, {accuracy:.3f} on new groups. Without: {_leaks(train)}")


def leaks(data: Path, keep: Path) -> None:
    print("issues:", _leaks(data / "tables/issues/train.csv", text_column="title,body"))
    table = pd.read_csv(data / "panel/sst2/train.csv")
    is_planted = np.random.default_rng(0).random(len(table)) < 0.5
    print("planted:", _leaks(table.assign(text=table.text.where(~is_planted, table.text + " " + table.label))))
    print("panel:", {name: _leaks(data / "panel" / name / "train.csv") for name in PANEL})


def targets(data: Path, keep: Path) -> None:
    _recalls(data, keep, [_TARGETS])


def single_targets(data: Path, keep: Path) -> None:
    _recalls(data, keep, [[name] for name in _TARGETS])


def _recalls(data: Path, keep: Path, runs: list[list[str]]) -> None:
    folder = data / "tables/recalls"
    test = pd.read_csv(folder / "test.csv")
    for given in runs:
        out = keep / "-".join(given)
        seconds = _run(out, train_file=folder / "train.csv", text_column="title", label_column=",".join(given))[2]
        found = pd.DataFrame(xltune.load(out).predict_records(test)).astype(object).fillna("")
        for name, column in zip(given, ["prediction", *(f"{name}_prediction" for name in given[1:])], strict=True):
            accuracy, f1 = np.mean(found[column] == test[name]), f1_score(test[name], found[column], average="macro")
            print(
                f"{','.join(given)} in {seconds:.0f} s. {name}: accuracy {accuracy:.3f}, macro F1 {f1:.3f}", flush=True
            )


def scale(data: Path, keep: Path) -> None:
    """A fixed recipe that reads each row, since `--auto` would keep to its budget. Texts are pairs of real ones."""
    rng, pool = np.random.default_rng(0), pd.read_csv(data / "panel/sst2/rest.csv")
    for rows in (200, 3000, 30_000):  # the first pays for the imports
        first, second = (pool.sample(rows, replace=True, random_state=seed).reset_index() for seed in (0, 1))
        table = first[["text", "label"]].assign(
            text=first.text + " " + second.text.str[:40],
            other=second.label,
            size=rng.normal(size=rows),
            day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900, size=rows), "D"),
            customer=rng.integers(rows // 3, size=rows),
        )
        table.to_csv(path := keep / f"{rows}.csv", index=False)
        flags = {"feature_columns": "size,day", "group_column": "customer", "label_column": "label,other"}
        began = time.monotonic()
        xltune.run(
            train_file=path,
            output_dir=keep / f"rows-{rows}",
            init_checkpoint=TINY,
            do_train=True,
            do_eval=True,
            num_train_epochs=0.2,
            **flags,
        )
        print(f"{rows:,} rows: {time.monotonic() - began:.1f} s", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (pets, noise, groups, leaks, targets, single_targets, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--keep", type=Path, help="a folder to keep the runs and their logs in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            parts[name](options.data, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
