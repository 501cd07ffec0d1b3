"""`--do_audit`: the training rows whose label is probably wrong."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xltune import console
from xltune.auto import encoders
from xltune.auto.fetching import Opener, for_trials
from xltune.data.cache import store_of
from xltune.linear.blocks import Block, Vectors, tfidf
from xltune.linear.doubts import doubtful_rows
from xltune.model.opening import Origin
from xltune.model.text_model import WORK_A_MINUTE
from xltune.model.untrained import untrained_encoder
from xltune.processors import Example, Task, UserError, files
from xltune.processors.corpus import parts_of
from xltune.report import Suspect
from xltune.report.prediction_files import as_text, label_cell, write_table
from xltune.runs.kept_arrays import KEPT, kept_path, read_arrays, write_arrays
from xltune.runs.run_folder import RunFolder
from xltune.scoring.held_out import HeldOut
from xltune.settings.groups import ModelFlags
from xltune.stages import Call

log = logging.getLogger("xltune")

SUSPECTS = "suspect_labels.csv"
_DOUBTS = "audit"
_FEWEST_ROWS = 10
_MOST_WORK = 6 * WORK_A_MINUTE


def check_audit(call: Call) -> None:
    if call.settings.stages.do_audit and len(call.texts.all_labelled()) < _FEWEST_ROWS:
        raise UserError(f"--do_audit judges each row by the others, so it needs at least {_FEWEST_ROWS}. Label more.")


def audit(call: Call) -> list[Suspect] | None:
    """Every row that the other rows would give another label, worst first. A later evaluation finds them kept."""
    if not call.settings.stages.do_audit:
        return _kept_suspects(call) if call.settings.stages.do_eval else None
    examples, task = _rows_and_task(call)
    log.info("Checking the labels of %s rows", f"{len(examples):,}")
    blocks: list[Block | None] = [_vectors(call, examples, task), tfidf(examples, [], task)]
    rows, scores, guesses = doubtful_rows(
        examples, [block for block in blocks if block], task, call.settings.training.seed, _of_run(call, examples, task)
    )
    doubts = {"rows": rows, "scores": scores, "guesses": guesses}
    suspects, path = _suspects(call, examples, task, doubts), files.join(call.settings.output_dir, SUSPECTS)
    if call.is_chief:
        body = (
            (*map(as_text, (one.id, "\n\n".join(one.texts), one.label, one.suggested)), f"{one.score:.6f}")
            for one in suspects
        )
        write_table(path, itertools.chain([("id", "text", "label", "suggested", "score")], body))
        write_arrays(_path_of_doubts(call, examples, task), doubts)
    log.info("The other rows speak against %s labels. The worst are listed first.", f"{len(suspects):,}")
    if call.texts.columns and "id" not in call.texts.columns:
        log.warning("The table has no id column, so each `id` counts the rows from 0. Name one with --id_column.")
    call.summary.wrote("Labels to check", path, of_model=False)
    if suspects and call.is_chief:
        call.summary.what_next = ["Next: read that list from the top, and correct the wrong labels in your own table."]
    return suspects


def _kept_suspects(call: Call) -> list[Suspect] | None:
    """Those of an earlier audit, if the table is still as it was then."""
    if not any(name.startswith(_DOUBTS) for name in files.names_in(files.join(call.settings.output_dir, KEPT))):
        return None
    try:
        examples, task = _rows_and_task(call)
    except UserError:  # the table is gone, and a dev file is scored without it
        return None
    doubts = read_arrays(_path_of_doubts(call, examples, task))
    return _suspects(call, examples, task, doubts) if doubts else None


def _rows_and_task(call: Call) -> tuple[list[Example], Task]:
    texts = call.texts
    return texts.all_labelled(), call.plan.task or texts.task or texts.corpus("train").task


def _path_of_doubts(call: Call, examples: Sequence[Example], task: Task) -> str:
    rows = [(one.text_a, one.text_b, one.label) for one in examples]
    return kept_path(call.settings.output_dir, _DOUBTS, task.labels, rows)


def _suspects(call: Call, examples: Sequence[Example], task: Task, doubts: Mapping[str, np.ndarray]) -> list[Suspect]:
    answers, separator = (
        task.rules.answers(doubts["guesses"], task.labels),
        call.texts.columns.get("label_separator", ","),
    )

    def cell(answer: Any) -> str:
        return label_cell(list(answer) if isinstance(answer, tuple) else answer, task.labels, separator)

    doubted = (examples[row] for row in doubts["rows"])
    return [
        Suspect(id=one.id, texts=parts_of(one), label=cell(one.label), suggested=cell(answer), score=score)
        for one, answer, score in zip(doubted, answers, doubts["scores"].tolist(), strict=True)
    ]


def _of_run(call: Call, examples: Sequence[Example], task: Task) -> np.ndarray | None:
    """The logits of the run's own folds, if they are of these very rows."""
    model = RunFolder(call.settings.model_dir).finished
    held = HeldOut.stored_in(model.path).get("train") if model and call.splits else None
    if not (held and call.splits and len(held.rows) == len(examples)):
        return None
    return held.logits if held.data == call.splits.for_training().store.fingerprint else None


def _vectors(call: Call, examples: Sequence[Example], task: Task) -> Vectors | None:
    try:
        with console.quiet():
            origin = _encoder(call, examples, task)
    except UserError as error:
        log.warning("The audit goes by words alone, since it has no encoder. %s", error)
        return None
    if not origin.weights:
        return None
    backbone, store = origin.backbone, store_of(examples, origin.backbone.featurizer)
    if backbone.token_work * backbone.read_lengths(store.lengths).sum(dtype=np.float64) > _MOST_WORK:
        log.info("The audit goes by words alone, since the encoder would take too long on this much text.")
        return None
    return Vectors(call.vectors.of(origin, store, pairs=task.pairs))


def _encoder(call: Call, examples: Sequence[Example], task: Task) -> Origin:
    """The one that the run began with, since a fine-tuned encoder has learnt the wrong labels too."""
    flags = {**call.plan.run_flags, **call.settings.given}
    if {"init_checkpoint", "bert_config_file", "model_config_path"} & set(flags):
        return for_trials(untrained_encoder(flags), ModelFlags())
    texts = [example.text_a[:1000] for example in examples[:: 1 + len(examples) // 300]]
    return Opener(ModelFlags()).for_language(texts, encoders.first_english(task, 0))[1]
