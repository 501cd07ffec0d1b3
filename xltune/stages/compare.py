"""`--compare`: runs side by side. Each is scored afresh, on the rows that all of them hold out."""

import dataclasses
import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune import console
from xltune.model.in_process import TensorFlowPredictor
from xltune.model.model_folder import classifier_of, open_folder
from xltune.model.trained import Trained
from xltune.modeling.specs import parameter_count
from xltune.processors import Example, Task, UserError, files
from xltune.processors.corpus import parts_of
from xltune.processors.duplicates import text_digest
from xltune.runs.plan.data_sources import plan_data
from xltune.runs.portable_files import description_in
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord, read_record
from xltune.runs.score_files import SCORES
from xltune.runs.texts import Texts
from xltune.runs.trained_rows import row_digests_of, rows_trained_on
from xltune.scoring.bootstrap import difference_interval
from xltune.scoring.held_out import HeldOut
from xltune.scoring.outcome import Outcome
from xltune.settings.groups import Folders
from xltune.settings.parsing import FLAGS, Settings

log = logging.getLogger("xltune")
_NEED_PROBABILITIES = ("eval_auc", "eval_average_precision")
_TIMED_ROWS = 200
_CELL = 44  # characters


@dataclass(frozen=True)
class _Run:
    folder: str
    record: RunRecord
    trained: Trained
    dev: Sequence[Example] = ()  # empty if its rows cannot be read
    out_of_fold: Mapping[bytes, Any] = dataclasses.field(default_factory=dict)  # its answers, if it learnt those rows


def compare(settings: Settings) -> dict[str, Any]:
    """Prints the table, and returns its figures."""
    runs = [_open(os.path.expanduser(folder)) for folder in settings.iterating.compare or ()]
    tasks = [run.trained.model.task for run in runs]
    if len({(task.kind, task.pairs) for task in tasks}) > 1:
        raise UserError("These runs are of different kinds of task, so no score compares them. Choose others.")
    task = dataclasses.replace(tasks[0], labels=tuple(dict.fromkeys(label for one in tasks for label in one.labels)))
    runs = [_with_rows(run, task, settings) for run in runs]
    shared, notes = _shared_rows(runs), []
    results = [_sizes(run) for run in runs]
    if shared:
        outcomes = [_outcome(run, shared, task, result) for run, result in zip(runs, results, strict=True)]
        for outcome, result in zip(outcomes, results, strict=True):
            result |= {name: value for name, value in outcome.scores().items() if name not in _NEED_PROBABILITIES}
        notes.append(
            f"Scores are on the {len(shared):,} held-out rows that the runs share, with the last run's labels."
        )
        for run, result, outcome in list(zip(runs, results, outcomes, strict=True))[1:]:
            result["difference"], *result["interval"] = difference_interval(outcomes[0], outcome, task.metric)
            notes.append(_verdict(f"{run.folder} minus {runs[0].folder}", task.metric, result))
    else:
        for run, result in zip(runs, results, strict=True):
            result |= {
                k: v
                for k, v in files.read_stamp(files.join(run.folder, SCORES)).items()
                if k.startswith("eval_") and isinstance(v, float)
            }
            if run.dev:
                result["texts_per_second"] = _answers(run.trained, run.dev)[1]
        notes.append(
            "The runs share no dev rows, so each score is on other rows. For a fair comparison, add --dev_file."
        )
    flags = _differing_flags(runs)
    print(_table(runs, flags, results), "", *notes, sep="\n", flush=True)
    return {"rows": len(shared), "flags": flags, "runs": {r.folder: one for r, one in zip(runs, results, strict=True)}}


def _open(folder: str) -> _Run:
    record = read_record(folder)
    if not record or not (trained := classifier_of(open_folder(folder))):
        raise UserError(
            f"--compare: {folder} holds no trained run. Give the --output_dir of one, or a student's folder."
        )
    return _Run(folder, record, trained)


def _with_rows(run: _Run, task: Task, settings: Settings) -> _Run:
    """With the rows that can test it. `task` has the labels of all runs."""
    texts, model = Texts(plan_data(settings, run.record, task, run.record.columns)), RunFolder(run.folder).finished
    held = HeldOut.stored_in(model.path).get("train") if model else None
    try:
        with console.quiet():
            if held and not texts.has("dev"):
                return _with_folds(run, list(texts.stream("train")()), held)
            dev = list(texts.stream("dev")())
    except UserError as error:
        if settings.data.dev_file is not None:
            raise
        log.warning("The held-out rows of %s cannot be read. %s", run.folder, error)
        return run
    is_seen = np.isin(row_digests_of(dev), rows_trained_on(run.trained.weights))
    if is_seen.any():
        log.warning("%s was trained on %s of the dev rows, so those are left out.", run.folder, f"{is_seen.sum():,}")
    return dataclasses.replace(run, dev=[example for example, seen in zip(dev, is_seen, strict=True) if not seen])


def _with_folds(run: _Run, train: Sequence[Example], held: HeldOut) -> _Run:
    """Its answers are found by the texts, since the file may have been corrected or sorted."""
    assert held.digests is not None
    task, digests = run.trained.model.task, held.digests.tobytes()
    keys = (digests[start : start + 8] for start in range(0, len(digests), 8))
    answers = dict(zip(keys, task.rules.answers(held.guesses, task.labels), strict=True))
    return dataclasses.replace(run, dev=[one for one in train if text_digest(one) in answers], out_of_fold=answers)


def _shared_rows(runs: Sequence[_Run]) -> list[Example]:
    everywhere = set.intersection(*(set(map(text_digest, run.dev)) for run in runs))
    return [example for example in runs[-1].dev if text_digest(example) in everywhere]


def _outcome(run: _Run, shared: Sequence[Example], task: Task, result: dict[str, Any]) -> Outcome:
    """Over the labels of all runs, and without probabilities. The run's speed is added to `result`."""
    own = {text_digest(one): one for one in run.dev} if run.trained.table else {}  # with its own feature columns
    rows = [own.get(text_digest(one), one) for one in shared]
    answers, result["texts_per_second"] = _answers(run.trained, rows[: _TIMED_ROWS if run.out_of_fold else None])
    answers = [run.out_of_fold[text_digest(one)] for one in shared] if run.out_of_fold else answers
    decisions, targets = (task.rules.targets(found, task.labels) for found in (answers, [one.label for one in shared]))
    return Outcome(task, np.zeros((len(shared), max(1, len(task.labels)))), decisions, targets)


def _answers(trained: Trained, examples: Sequence[Example]) -> tuple[list[Any], float]:
    """The model's best guesses, and its texts a second."""
    predictor, items, task = (
        TensorFlowPredictor.of(trained, knows_pairs=False),
        [*map(parts_of, examples)],
        trained.model.task,
    )
    predictor.logits(items[:1])  # builds the graph
    began = time.perf_counter()
    logits = predictor.logits(items)
    return task.rules.answers(trained.guesses(logits), task.labels), len(items) / (time.perf_counter() - began)


def _sizes(run: _Run) -> dict[str, Any]:
    parameters = parameter_count(run.trained.model.network.specs.values())
    export = description_in(files.join(run.folder, "export"), run.trained.logits_fingerprint)
    portable = {"portable_megabytes": export["megabytes"]} if export else {}
    return {"parameters": parameters, "megabytes": 4 * parameters / 1e6, **portable}


def _differing_flags(runs: Sequence[_Run]) -> dict[str, list[Any]]:
    def flags_of(record: RunRecord) -> dict[str, Any]:
        own = {name[2:]: value for name, value in record.identity.items() if record.is_distilled and name[:2] == "--"}
        return record.flags | own

    every = [flags_of(run.record) for run in runs]
    values = {name: [flags.get(name) for flags in every] for name, flag in FLAGS.items() if flag.group is not Folders}
    return {name: row for name, row in values.items() if any(value != row[0] for value in row)}


def _verdict(title: str, metric: str, result: Mapping[str, Any]) -> str:
    (low, high), name = result["interval"], metric.removeprefix("eval_")
    if not math.isfinite(result["difference"] + low + high):
        return f"{title}: {name} is undefined on these rows."
    verdict = "That could be chance" if low <= 0 <= high else "That is more than chance in the choice of rows"
    return f"{title}: {name} {result['difference']:+.4f}, with a 95% interval of {low:+.4f} to {high:+.4f}. {verdict}."


def _table(runs: Sequence[_Run], flags: Mapping[str, list[Any]], results: Sequence[Mapping[str, Any]]) -> str:
    def cell(value: Any, form: str = "") -> str:
        text = "-" if value is None else ",".join(map(str, value)) if isinstance(value, list) else format(value, form)
        return text if len(text) <= _CELL else "..." + text[3 - _CELL :]

    forms = {name: ".4f" for result in results for name in result if name.startswith("eval_")}
    forms |= {"parameters": ",", "megabytes": ",.1f", "portable_megabytes": ",.1f", "texts_per_second": ",.0f"}
    rows = [["", *(cell(run.folder) for run in runs)], *([f"--{name}", *map(cell, row)] for name, row in flags.items())]
    for name, form in forms.items():
        if any(name in result for result in results):
            rows.append([name.removeprefix("eval_").replace("_", " "), *(cell(one.get(name), form) for one in results)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
