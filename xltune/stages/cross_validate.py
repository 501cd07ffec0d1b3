"""`--folds`: trains the run again without each part of its rows, and scores it on that part."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xltune import console
from xltune.linear.folds import fold_numbers
from xltune.predictor.kinds.task_kind import Threshold
from xltune.processors import Example, Task, UserError, files
from xltune.runs.clearing import clear_run
from xltune.runs.plan.call_plan import Plan
from xltune.runs.texts import Texts
from xltune.settings import groups
from xltune.settings.parsing import FLAGS, parse_flags

log = logging.getLogger("xltune")
FOLDS = "folds.json"
# Makes a call with these flags, and gives the logits of its --predict_file and the thresholds that they are judged by.
Call = Callable[[dict[str, Any]], tuple[np.ndarray, Threshold]]
_NOT_REPEATED = (groups.Folders, groups.DataFlags, groups.TableFlags, groups.PredictionColumnFlags)


def cross_validate(plan: Plan, call: Call) -> dict[str, Any]:
    """Writes `folds.json`, and returns its content. A fold's rows have no say in its checkpoint or its calibration."""
    settings, texts, count = plan.settings, Texts(plan.data), plan.settings.iterating.folds or 0
    if plan.run_flags.get("do_pretrain") or files.is_folder(settings.pretrained_dir):
        raise UserError(
            "This run was pretrained on its own texts, so --folds could not keep rows from it. Leave it out."
        )
    with console.quiet():  # the run itself says what it finds in the data
        examples, task = texts.all_labelled(), plan.task or texts.task
        needs_dev = settings.calibrates or settings.control.judges_checkpoints
        dev = list(texts.stream("dev")()) if needs_dev and not texts.held_out else None
    assert task
    numbers = fold_numbers(examples, count, settings.training.seed)
    if numbers.max() + 1 < count:
        raise UserError(f"--folds={count} is more than the {numbers.max() + 1} different texts. Give fewer.")
    flags = {
        name: value for name, value in parse_flags(plan.run_flags).items() if FLAGS[name].group not in _NOT_REPEATED
    }
    flags |= {"do_train": True, "do_predict": True, "top_k": 0, **_table_flags(task)}
    share = texts.source_of("train").valid_fraction if needs_dev else 0.0
    flags |= {"dev_file": _frame(dev, task)} if dev else {"valid_fraction": share}

    scores, folder = [], files.join(settings.output_dir, ".fold")
    for number in range(count):
        inside, outside = (
            [examples[row] for row in np.flatnonzero(side)] for side in (numbers == number, numbers != number)
        )
        clear_run(folder)
        try:
            with console.quiet():
                data = {"train_file": _frame(outside, task), "predict_file": _frame(inside, task)}
                logits, threshold = call(flags | data | {"output_dir": folder})
        finally:
            clear_run(folder)
        scores.append(
            task.rules.score(logits, task.rules.targets([one.label for one in inside], task.labels), threshold)
        )
        found = scores[-1].get(task.metric, np.nan)
        log.info("Fold %d of %d: %s %.4f", number + 1, count, task.metric.removeprefix("eval_"), found)
    columns = {name: [one[name] for one in scores] for name in scores[0] if all(name in one for one in scores)}
    results = {
        "metric": task.metric,
        "mean": {name: float(np.mean(values)) for name, values in columns.items()},
        "deviation": {name: float(np.std(values, ddof=1)) for name, values in columns.items()},
        "folds": scores,
    }
    files.write_json(files.join(settings.output_dir, FOLDS), results)
    return results


def _table_flags(task: Task) -> dict[str, Any]:
    columns = {"text_column": "text_a", "label_column": "label", "id_column": "id", "weight_column": "weight"}
    columns |= {"text_b_column": "text_b"} if task.pairs else {}
    return columns | {"is_regression": not task.labels} | ({"labels": task.labels} if task.labels else {})


def _frame(examples: Sequence[Example], task: Task) -> Any:
    import pandas

    frame = pandas.DataFrame(map(dataclasses.asdict, examples))
    return frame.fillna({"text_b": ""}) if task.pairs else frame.drop(columns="text_b")
