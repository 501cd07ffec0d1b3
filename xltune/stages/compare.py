"""`--compare`: runs side by side. Each is scored afresh, on the dev rows that all of them have."""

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
from xltune.explanation import parts_of
from xltune.loaded import classifier_of, open_folder
from xltune.model.in_process import Runner
from xltune.model.trained import Trained
from xltune.modeling.specs import parameter_count
from xltune.processors import Example, Task, UserError, files
from xltune.processors.duplicates import text_digest
from xltune.runs.plan.data_sources import plan_data
from xltune.runs.portable_files import description_in
from xltune.runs.run_record import RunRecord, read_record
from xltune.runs.score_files import SCORES
from xltune.runs.seen_rows import rows_trained_on
from xltune.runs.texts import Texts
from xltune.runs.trained_rows import row_digests_of
from xltune.scoring.bootstrap import difference_interval, weighted_metric
from xltune.settings.groups import Folders
from xltune.settings.parsing import FLAGS, Settings

log = logging.getLogger("xltune")
_CELL = 44  # characters


@dataclass(frozen=True)
class _Run:
    folder: str
    record: RunRecord
    trained: Trained
    dev: Sequence[Example] = ()  # empty if its rows cannot be read


def compare(settings: Settings) -> dict[str, Any]:
    """Prints the table, and returns its figures."""
    runs = [_open(os.path.expanduser(folder)) for folder in settings.iterating.compare or ()]
    tasks = [run.trained.model.task for run in runs]
    if len({(task.kind, task.pairs) for task in tasks}) > 1:
        raise UserError("These runs are of different kinds of task, so no score compares them. Choose others.")
    task = dataclasses.replace(tasks[0], labels=tuple(dict.fromkeys(label for one in tasks for label in one.labels)))
    runs = [dataclasses.replace(run, dev=_dev_rows(run, task, settings)) for run in runs]
    shared, notes = _shared_rows(runs), []
    results = [_sizes(run) for run in runs]
    if shared:
        targets, statistics = task.rules.targets([example.label for example in shared], task.labels), []
        for run, result in zip(runs, results, strict=True):
            logits, result["texts_per_second"] = _answers_as_logits(run.trained, shared, task)
            result |= {name: value for name, value in task.rules.score(logits, targets).items() if name != "eval_auc"}
            statistics.append(weighted_metric(task.rules, task.metric, logits, targets, 0.0))
        notes.append(f"Scores are on the {len(shared):,} dev rows that the runs share, with the last run's labels.")
        for run, result, statistic in list(zip(runs, results, statistics, strict=True))[1:]:
            result["difference"], *result["interval"] = difference_interval(statistics[0], statistic, len(shared))
            notes.append(_verdict(f"{run.folder} minus {runs[0].folder}", task.metric, result))
        notes += _leak_notes(runs, shared)
    else:
        for run, result in zip(runs, results, strict=True):
            result |= {
                k: v for k, v in files.read_stamp(files.join(run.folder, SCORES)).items() if k.startswith("eval_")
            }
            if run.dev:
                result["texts_per_second"] = _answers_as_logits(run.trained, run.dev, task)[1]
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


def _dev_rows(run: _Run, task: Task, settings: Settings) -> list[Example]:
    """`task` has the labels of all runs."""
    texts = Texts(plan_data(settings, run.record, task, run.record.columns))
    try:
        with console.quiet():
            if run.record.held_out and texts.held_out not in (None, run.record.held_out):
                raise UserError("Its training file has changed since, and other rows would now be held out.")
            return list(texts.stream("dev")())
    except UserError as error:
        if settings.data.dev_file is not None:
            raise
        log.warning("The dev rows of %s cannot be read. %s", run.folder, error)
        return []


def _shared_rows(runs: Sequence[_Run]) -> list[Example]:
    everywhere = set.intersection(*(set(map(text_digest, run.dev)) for run in runs))
    return [example for example in runs[-1].dev if text_digest(example) in everywhere]


def _leak_notes(runs: Sequence[_Run], shared: Sequence[Example]) -> list[str]:
    digests = row_digests_of(shared)
    seen = {run.folder: int(np.isin(digests, rows_trained_on(run.trained.weights)).sum()) for run in runs}
    return [
        f"{folder} was trained on {count:,} of these rows, which flatters it."
        for folder, count in seen.items()
        if count
    ]


def _answers_as_logits(trained: Trained, examples: Sequence[Example], task: Task) -> tuple[np.ndarray, float]:
    """The run's answers in the form of logits over the labels of all runs, and its texts a second."""
    runner, items = Runner(trained.model.backbone, trained.model.network, trained.weights), [*map(parts_of, examples)]
    runner.logits(items[:1])  # builds the graph
    began = time.perf_counter()
    logits = runner.logits(items)
    speed = len(items) / (time.perf_counter() - began)
    if not task.labels:
        return logits, speed
    chosen = task.rules.targets(trained.answers(logits), task.labels)
    return (chosen if task.rules.several_labels else chosen[:, None] == np.arange(len(task.labels))) - 0.5, speed


def _sizes(run: _Run) -> dict[str, Any]:
    parameters = parameter_count(run.trained.model.network.specs.values())
    export = description_in(files.join(run.folder, "export"), run.trained.fingerprint)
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
