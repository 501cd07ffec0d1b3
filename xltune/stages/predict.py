"""`--do_predict`, on an engine or on ONNX Runtime. Only the former imports TensorFlow."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xltune.console import Progress
from xltune.data.batching import in_chunks
from xltune.findings.drift_file import write_drift
from xltune.predictor.decision import Decider
from xltune.predictor.explanation import leading_words
from xltune.predictor.reading import Batch
from xltune.predictor.table_model import TableModel
from xltune.processors import Task, UserError, files
from xltune.processors.corpus import Cells, Stream, parts_of
from xltune.report.kept_columns import cells_of_examples, kept_cells
from xltune.report.prediction_files import PREDICTIONS, PredictionTable, check_flags_fit, write_predictions
from xltune.runs.onnx_model import OnnxModel
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import MODEL
from xltune.runs.texts import Texts
from xltune.settings.parsing import Settings
from xltune.stages import Call, Summary

if TYPE_CHECKING:
    from xltune.data.cache import Split
    from xltune.model.trained import Trained
    from xltune.runs.plan.call_plan import Plan

log = logging.getLogger("xltune")
_EXPLAINED_ROWS = 64  # at a time


@dataclass(frozen=True, kw_only=True)
class Predicted:
    """A model's outputs on the rows to predict, whichever runtime computed them."""

    family: str
    task: Task
    decider: Decider
    table: TableModel | None
    fingerprint: str
    model_folder: str  # with its held-out outputs, if it has any
    examples: Stream | None  # ready records have no text
    kept: Cells  # the columns of the input that are to be copied
    outputs: Batch
    words: Iterator[list[str]]  # for --explain, computed as they are read


def check_predict(call: Call) -> None:
    if call.settings.stages.do_predict:
        _rows_to_predict(call)


def predict(call: Call, trained: "Trained | None") -> None:
    if not (call.settings.stages.do_predict and trained):
        return
    split, kept = _rows_to_predict(call)
    folder = RunFolder(files.folder_of(trained.weights.path))  # a call that has just trained reads the run's checkpoint
    log.info("Predicting %s examples of %s with %s", f"{len(split.store):,}", split.store.name, trained.weights.path)
    predicted = Predicted(
        family=trained.model.backbone.family.name,
        task=trained.model.task,
        decider=trained.decider,
        table=trained.table,
        fingerprint=trained.fingerprint,
        model_folder=(folder.finished or folder).path,
        examples=split.examples,
        kept=kept,
        outputs=call.scorer.of_rows(trained, split),
        words=call.scorer.words_behind(trained, split.examples()) if split.examples and call.is_chief else iter(()),
    )
    _answer(predicted, call.settings, call.texts, call.summary, is_chief=call.is_chief)


def predict_through_onnx(plan: "Plan", summary: Summary, model: OnnxModel, family: str, task: Task) -> None:
    """The rows of `--predict_file`. All are read once before the model starts, so that a fault shows early."""
    settings, texts = plan.settings, Texts(plan.data)
    examples, name = texts.stream("test"), texts.name("test")
    if not (count := sum(1 for _ in examples())):
        raise UserError(f"There are no examples in {name}.")
    check_flags_fit(settings.prediction_columns, task)
    cells = texts.cells("test") or cells_of_examples(examples, pairs=task.pairs)
    kept = kept_cells(settings.prediction_columns.keep_columns, cells, lambda: (one.id for one in examples()), name)
    log.info("Predicting %s examples of %s with the model of %s", f"{count:,}", name, settings.model_dir)

    parts = []
    with Progress(f"Running on {name}", count, unit="row") as progress:
        for chunk in in_chunks(map(parts_of, examples())):
            parts.append(model.outputs_for_answers(chunk))
            progress.advance(len(chunk))
    explained = (model.explain(chunk) for chunk in in_chunks(map(parts_of, examples()), _EXPLAINED_ROWS))
    predicted = Predicted(
        family=family,
        task=task,
        decider=model.decider,
        table=model.table,
        fingerprint=str(model.fingerprint),
        model_folder=files.join(settings.model_dir, MODEL),
        examples=examples,
        kept=kept,
        outputs={key: np.concatenate([part[key] for part in parts]) for key in parts[0]},
        words=(leading_words(words, task.rules) for chunk in explained for words in chunk),
    )
    _answer(predicted, settings, texts, summary, is_chief=True)


def _answer(predicted: Predicted, settings: Settings, texts: Texts, summary: Summary, *, is_chief: bool) -> None:
    """Decides each row, and writes the files. Every call that predicts a file ends here."""
    decider, examples, logits = predicted.decider, predicted.examples, predicted.outputs["logits"]
    blank = np.array([parts_of(one).is_empty for one in examples()] if examples else [False] * len(logits))
    answers = (predicted.table or TableModel()).answers(decider, predicted.outputs, blank)
    if blank.any():
        log.warning("%s of the rows have no text, so they get no prediction.", f"{blank.sum():,}")
    if decider.hands_over:
        log.info("%s of them need review by a person.", f"{answers.columns['needs_review'].sum():,}")
    if is_chief:
        separator = texts.columns.get("label_separator", ",")
        table = PredictionTable(decider, settings.prediction_columns, separator, table=predicted.table)
        family, task, kept, words = predicted.family, predicted.task, predicted.kept, predicted.words
        write_predictions(settings.predict_dir, family, task, table, kept, logits, answers, words)
        rows = examples() if examples else ()
        write_drift(settings.predict_dir, predicted.model_folder, decider, predicted.table, answers, rows)
    summary.results["predictions"] = answers.predictions
    summary.results |= {f"{name}_predictions": own.predictions for name, own in answers.further.items()}
    summary.wrote("Predictions", files.join(settings.predict_dir, PREDICTIONS))


def _rows_to_predict(call: Call) -> "tuple[Split, Cells]":
    """With the columns of the input that are to be copied."""
    assert call.model and call.splits
    flags, split = call.settings.prediction_columns, call.splits.for_prediction()
    check_flags_fit(flags, call.model.task)
    if split.examples:
        name = call.splits.predicted_split()
        table = call.texts.cells(name) or cells_of_examples(split.examples, pairs=call.model.task.pairs)
    elif flags.explain:
        raise UserError("--explain needs texts, and ready records hold none. Give --predict_file.")
    else:
        table = Cells(("id",), lambda: ([one] for one in split.ids()))
    return split, kept_cells(flags.keep_columns, table, split.ids, split.store.name)
