"""Runs `--auto` on public data sets, from the training file alone, and scores each model on rows that it never saw.

    python -m benchmarks.accuracy --data=DATA [--sets banking77 sst2] [--develop] [flags for xltune]

DATA is the folder of XLTUNE_TEST_DATA. Change a recipe only by what `--develop` shows: it scores other training rows,
and leaves the test files unread. The runs are timed, so run nothing else meanwhile.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import xltune
from benchmarks.measuring import measure, print_table, xltune_command
from benchmarks.sets import OTHERS, PANEL, TABLES, UNKNOWN, DataSet, open_set
from xltune.linear.blocks import tfidf
from xltune.linear.out_of_fold import out_of_fold, with_dev
from xltune.linear.solver import Labelled
from xltune.predictor.decision import Answers
from xltune.processors import Task
from xltune.processors.corpus import parts_of
from xltune.runs.run_record import read_record
from xltune.scoring.outcome import Outcome

_BINS = 15
_TRUSTED = (*PANEL, "issues", "recalls", "question_pairs")  # the sets over which the reported scores are judged
Figures = dict[str, Any]


def calibration_error(stated: np.ndarray, is_true: np.ndarray) -> float:
    """In equally wide bins."""
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, stated - is_true)).sum() / len(stated))


def run_set(rows: DataSet, folder: Path, flags: list[str]) -> Figures:
    folder.mkdir(parents=True)
    rows.write_training_file(folder / "train.jsonl")
    done = measure([*xltune_command(train_file=folder / "train.jsonl", output_dir=(out := folder / "out")), *flags])
    (folder / "log.txt").write_text(done.log, encoding="utf-8")
    record, reported = read_record(str(out / "model")), json.loads((out / "eval_results.json").read_text())
    assert record and record.task
    task, chosen, model = record.task, record.flags, xltune.load(out)
    way = f"{chosen['train_steps']} steps" if chosen["learning_rate"] else "frozen"
    figures: Figures = {
        "rows": f"{len(rows.train):,} / {len(rows.test):,}",
        "metric": task.metric.removeprefix("eval_"),
        "reported": reported[task.metric],
        "interval": reported.get(f"{task.metric}_interval"),
        "reported_accuracy": [reported.get("eval_accuracy"), reported.get("eval_accuracy_interval")],
        "seconds": done.seconds,
        "model": f"{chosen['init_checkpoint'].rpartition('/')[2]}, {way}",
    }
    # The texts are encoded once. A goal changes only the rule that turns those outputs into answers.
    outputs = model.outputs([*map(parts_of, rows.test), *([text] for text in rows.out_of_scope)])
    logits, labels = outputs["logits"][: len(rows.test)], [example.label for example in rows.test]
    decisions = task.rules.decide(logits, model.decider.threshold)
    outcome = Outcome(task, logits, decisions, task.rules.targets(labels, task.labels))
    in_scope = np.array([label != UNKNOWN for label in labels])
    figures |= {"test": outcome.at(in_scope).scores(), "tfidf": _of_tfidf(rows, task, outcome).at(in_scope).scores()}
    if task.labels:
        known = outcome.at(outcome.is_known)
        figures["calibration"] = calibration_error(*task.rules.stated_and_true(known.logits, known.targets))
    try:
        if rows.goal:
            xltune.run(output_dir=out, **rows.goal)
    except xltune.UserError as error:
        return figures | {"refused": str(error)}
    blank = np.zeros(len(outputs["logits"]), bool)
    answers = xltune.load(out).decider.answers(outputs["logits"], outputs["embedding"], blank)
    return figures | _of_goal(rows, answers, outcome)


def _of_tfidf(rows: DataSet, task: Task, outcome: Outcome) -> Outcome:
    block = tfidf(rows.train, rows.test, task)
    labelled = Labelled(task, task.rules.targets([example.label for example in rows.train], task.labels))
    assert block
    return outcome.with_logits(out_of_fold(block, labelled, with_dev(len(rows.train), len(rows.test))))


def _of_goal(rows: DataSet, answers: Answers, outcome: Outcome) -> Figures:
    count, labels, found = len(rows.test), np.array([str(example.label) for example in rows.test]), Figures()
    is_right = np.array(answers.predictions[:count], object) == labels if rows.goal else None
    needs_review = answers.columns["needs_review"][:count]
    if is_right is not None and (target := rows.goal.get("target_accuracy")):
        order = np.argsort(-answers.columns["confidence"][:count])
        accuracies = np.cumsum((outcome.decisions == outcome.targets)[order]) / np.arange(1, count + 1)
        found["answered"], found["answered_accuracy"] = np.mean(~needs_review), is_right[~needs_review].mean()
        found["hindsight"] = np.flatnonzero(np.append(True, accuracies >= target))[-1] / count
    if is_right is not None and "target_recall" in rows.goal:
        found["recall"], found["flagged"] = is_right[labels == rows.goal["positive_label"]].mean(), needs_review.mean()
    if is_right is not None and "unknown_label" in rows.goal:
        found["accuracy_with_unknown"] = is_right.mean()
    if not (in_scope := np.append(labels != UNKNOWN, np.zeros(len(rows.out_of_scope), bool))).all():
        found["auc_of_familiarity"] = roc_auc_score(in_scope, answers.columns["familiarity"])
    return found


def print_figures(found: dict[str, Figures]) -> None:
    def score(one: Figures, of: str = "test") -> float:
        return one[of][f"eval_{one['metric']}"]

    def row(name: str, one: Figures) -> list[str]:
        ends = " ({:.3f} to {:.3f})".format(*one["interval"]) if one["interval"] else ""
        scores = [score(one), score(one, "tfidf"), one["test"].get("eval_macro_f1"), one.get("calibration")]
        cells = [f"{one['reported']:.3f}{ends}", *("" if value is None else f"{value:.3f}" for value in scores)]
        return [name, one["rows"], one["metric"], *cells, f"{one['seconds']:.0f}", one["model"]]

    header = ["Set", "Rows: training / test", "Metric", "Reported", "Test", "TF-IDF", "Macro F1", "Calibration error"]
    print_table([*header, "Seconds", "Model"], [row(*item) for item in found.items()])
    names = ["answered", "answered_accuracy", "hindsight", "recall", "flagged"]
    for name, one in found.items():
        of_goal = [
            f"{key} {one[key]:.3f}" for key in (*names, "accuracy_with_unknown", "auc_of_familiarity") if key in one
        ]
        if of_goal or "refused" in one:
            print(f"{name}: {one.get('refused') or ', '.join(of_goal)}")
    if panel := [found[name] for name in PANEL if name in found]:
        print(f"Mean of the panel: {np.mean([one['test']['eval_accuracy'] for one in panel]):.3f}")
    if trusted := [found[name] for name in _TRUSTED if name in found]:
        miss = np.mean([abs(one["reported"] - score(one)) for one in trusted])
        held = sum(one["interval"][0] <= score(one) <= one["interval"][1] for one in trusted)
        print(f"The reported score misses by {miss:.4f} on average. {held} of {len(trusted)} intervals hold.")
        stated = [(one["test"]["eval_accuracy"], *one["reported_accuracy"]) for one in trusted]
        miss, held = np.mean([abs(a - b) for a, b, _ in stated]), sum(low <= a <= high for a, _, (low, high) in stated)
        print(f"The reported accuracy misses by {miss:.4f} on average. {held} of {len(trusted)} intervals hold.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=[*PANEL, *TABLES, *OTHERS], default=[*PANEL, *TABLES])
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder to keep the runs and their logs in")
    options, flags = parser.parse_known_args()
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.sets:
            rows = open_set(options.data, name, develop=options.develop)
            found[name] = run_set(rows, (options.keep or Path(scratch)) / name, flags)
            print(json.dumps({name: found[name]}), file=sys.stderr, flush=True)
    print_figures(found)


if __name__ == "__main__":
    main()
