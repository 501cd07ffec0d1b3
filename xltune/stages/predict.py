"""`--do_predict`."""

import logging
from collections.abc import Iterator

import numpy as np

from xltune.data.cache import Split
from xltune.findings.drift_file import write_drift
from xltune.model.trained import Trained
from xltune.predictor.table_model import TableModel
from xltune.processors import UserError, files
from xltune.processors.corpus import Cells, parts_of
from xltune.report.kept_columns import cells_of_examples, kept_cells
from xltune.report.prediction_files import PREDICTIONS, PredictionTable, check_flags_fit, write_predictions
from xltune.stages import Call

log = logging.getLogger("xltune")


def check_predict(call: Call) -> None:
    if call.settings.stages.do_predict:
        _rows_to_predict(call)


def predict(call: Call, trained: Trained | None) -> None:
    if not (call.settings.stages.do_predict and trained):
        return
    (split, kept), folder = _rows_to_predict(call), call.settings.predict_dir
    store, examples = split.store, split.examples
    log.info("Predicting %s examples of %s with %s", f"{len(store):,}", store.name, trained.weights.path)
    outputs = call.scorer.of_rows(trained, split)
    blank = np.array([parts_of(one).is_empty for one in examples()] if examples else [False] * len(store))
    answers = (trained.table or TableModel()).answers(trained.decider, outputs, blank)
    if blank.any():
        log.warning("%s of the rows have no text, so they get no prediction.", f"{blank.sum():,}")
    if trained.decider.hands_over:
        log.info("%s of them need review by a person.", f"{answers.columns['needs_review'].sum():,}")
    if call.is_chief:
        separator = call.texts.columns.get("label_separator", ",")
        table = PredictionTable(trained.decider, call.settings.prediction_columns, separator, table=trained.table)
        words: Iterator[list[str]] = call.scorer.words_behind(trained, examples()) if examples else iter(())
        write_predictions(folder, trained, table, kept, outputs["logits"], answers, words)
        model_folder = files.folder_of(trained.weights.path)
        write_drift(folder, model_folder, trained.decider, trained.table, answers, examples() if examples else ())
    call.summary.results["predictions"] = answers.predictions
    call.summary.results |= {f"{name}_predictions": own.predictions for name, own in answers.further.items()}
    call.summary.wrote("Predictions", files.join(folder, PREDICTIONS))


def _rows_to_predict(call: Call) -> tuple[Split, Cells]:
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
