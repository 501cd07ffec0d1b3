"""`--do_audit`: the training rows whose label is probably wrong."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from xltune import console
from xltune.auto import encoders
from xltune.auto.fetching import Opener
from xltune.explanation import parts_of
from xltune.linear.out_of_fold import doubts, out_of_fold_logits
from xltune.linear.probe import frozen_vectors
from xltune.model.in_process import store_of
from xltune.model.opening import Origin
from xltune.model.text_model import WORK_A_MINUTE
from xltune.model.warm_start import encoder_weights
from xltune.processors import Example, Task, UserError, files
from xltune.report import Suspect
from xltune.report.prediction_files import as_text, label_cell, write_table
from xltune.runs.plan.call_plan import Plan
from xltune.runs.texts import Texts
from xltune.settings.groups import ModelFlags
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")
SUSPECTS = "suspect_labels.csv"
_FEWEST_ROWS = 10
_MOST_WORK = 6 * WORK_A_MINUTE


def audit(plan: Plan, texts: Texts, scorer: Scorer) -> list[Suspect]:
    """Every row that the other rows would give another label, worst first."""
    examples, task = texts.all_labelled(), plan.task or texts.task or texts.corpus("train").task
    if len(examples) < _FEWEST_ROWS:
        raise UserError(f"--do_audit judges each row by the others, so it needs at least {_FEWEST_ROWS}. Label more.")
    log.info("Checking the labels of %s rows", f"{len(examples):,}")
    logits = out_of_fold_logits(examples, _vectors(plan, examples, task, scorer), task, plan.settings.training.seed)
    rows, scores = doubts(task, logits, task.rules.targets([example.label for example in examples], task.labels))
    suggestions, separator = (
        task.rules.answers(task.rules.decide(logits[rows]), task.labels),
        texts.columns.get("label_separator", ","),
    )

    def cell(answer: Any) -> str:
        return label_cell(list(answer) if isinstance(answer, tuple) else answer, task.labels, separator)

    suspects = [
        Suspect(id=one.id, text="\n\n".join(parts_of(one)), label=cell(one.label), suggested=cell(answer), score=score)
        for one, answer, score in zip((examples[row] for row in rows), suggestions, scores.tolist(), strict=True)
    ]
    if scorer.workers.is_chief:
        body = ((as_text(s.id), as_text(s.text), s.label, s.suggested, f"{s.score:.6f}") for s in suspects)
        header = ("id", "text", "label", "suggested", "score")
        write_table(files.join(plan.settings.output_dir, SUSPECTS), itertools.chain([header], body))
    log.info("The other rows speak against %s labels. The worst are listed first.", f"{len(suspects):,}")
    if texts.columns and "id" not in texts.columns:
        log.warning("The table has no id column, so each `id` counts the rows from 0. Name one with --id_column.")
    return suspects


def _vectors(plan: Plan, examples: Sequence[Example], task: Task, scorer: Scorer) -> np.ndarray | None:
    try:
        with console.quiet():
            origin = _untrained_encoder(plan, examples, task)
    except UserError as error:
        log.warning("The audit goes by words alone, since it has no encoder. %s", error)
        return None
    if not origin.weights:
        return None
    backbone, store = origin.backbone, store_of(map(parts_of, examples), origin.backbone)
    if backbone.token_work * backbone.read_lengths(store.lengths).sum(dtype=np.float64) > _MOST_WORK:
        log.info("The audit goes by words alone, since the encoder would take too long on this much text.")
        return None
    return frozen_vectors(
        backbone, encoder_weights(backbone.config.specs(), origin.weights), store, scorer, pairs=task.pairs
    )


def _untrained_encoder(plan: Plan, examples: Sequence[Example], task: Task) -> Origin:
    """The one that the run began with, since a fine-tuned encoder has learnt the wrong labels too."""
    flags, seen = {**plan.run_flags, **plan.settings.given}, set()
    if not {"init_checkpoint", "bert_config_file", "model_config_path"} & set(flags):
        texts = [example.text_a[:1000] for example in examples[:: 1 + len(examples) // 300]]
        opener, first = Opener(ModelFlags()), encoders.first_candidate(texts, 0, task)
        origin = opener.open(first.name)
        rivals = encoders.rivals_of(first, origin.backbone.tokenizer, texts, 0)
        return opener.open(rivals[0].name) if rivals else origin
    while True:
        names = (
            "model_revision",
            "bert_config_file",
            "vocab_file",
            "model_config_path",
            "spiece_model_file",
            "do_lower_case",
        )
        path = flags.get("init_checkpoint")
        origin = Opener(ModelFlags(**{name: flags[name] for name in names if name in flags})).open(path)
        if not (origin.record and origin.record.task):
            return origin
        if path in seen or origin.record.is_export:
            raise UserError(f"{path} is fine-tuned, and does not say what from.")
        seen.add(path)
        flags = origin.record.flags
