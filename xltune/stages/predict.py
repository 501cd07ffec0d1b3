"""`--do_predict`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.processors import UserError, files
from xltune.processors.corpus import Cells
from xltune.report.kept_columns import cells_of_examples, kept_cells
from xltune.report.prediction_files import PREDICTIONS, PredictionTable, check_flags_fit, write_predictions
from xltune.settings.groups import PredictionColumnFlags
from xltune.training.explaining import words_behind
from xltune.training.scorer import Scorer
from xltune.training.splits import Splits

log = logging.getLogger("xltune")


@dataclass(frozen=True)
class ToPredict:
    split: Split
    kept: Cells
    label_separator: str


@dataclass(frozen=True)
class Predicted:
    path: str
    trained: Trained
    logits: np.ndarray
    answers: list[Any]  # None where the row is left for a person


def prepare_prediction(flags: PredictionColumnFlags, model: TextModel, splits: Splits) -> ToPredict:
    check_flags_fit(flags, model.task)
    split, name, texts = splits.for_prediction(), splits.predicted_split(), splits.texts
    if split.examples:
        table = texts.cells(name) or cells_of_examples(split.examples, pairs=model.task.pairs)
    elif flags.explain:
        raise UserError("--explain needs texts, and ready records hold none. Give --predict_file.")
    else:
        table = Cells(("id",), lambda: ([one] for one in split.ids()))
    kept = kept_cells(flags.keep_columns, table, split.ids, split.store.name)
    return ToPredict(split, kept, texts.columns.get("label_separator", ","))


def predict(
    trained: Trained, work: ToPredict, flags: PredictionColumnFlags, scorer: Scorer, *, folder: str
) -> Predicted:
    store, examples = work.split.store, work.split.examples
    log.info("Predicting %s examples of %s with %s", f"{len(store):,}", store.name, trained.weights.path)
    logits, table = scorer.logits(trained, store), PredictionTable(trained, flags, work.label_separator)
    answers = table.answers(logits)
    if empty := int((store.lengths <= len(trained.model.backbone.tokenizer.single.special_ids)).sum()):
        log.warning("%s of the rows have no text, so their predictions mean nothing.", f"{empty:,}")
    if flags.min_confidence is not None:
        unsure = sum(answer is None for answer in answers)
        log.info(
            "%s of them are below --min_confidence=%g, and left for a person.", f"{unsure:,}", flags.min_confidence
        )
    if scorer.workers.is_chief:
        words: Iterator[list[str]] = words_behind(trained, examples(), scorer) if examples else iter(())
        write_predictions(folder, table, work.kept, logits, words)
    return Predicted(files.join(folder, PREDICTIONS), trained, logits, answers)
