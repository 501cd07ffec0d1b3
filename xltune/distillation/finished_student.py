"""A student's finished model. It gets its teacher's goals, with cut-offs of its own."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.distillation.teacher import Teacher
from xltune.distillation.unlearning import without_learnt_part
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.predictor.decision import Rule
from xltune.runs.run_folder import RunFolder
from xltune.scoring.goals import GOALS
from xltune.scoring.held_out import HeldOut
from xltune.settings.groups import DecisionFlags
from xltune.training import finishing
from xltune.training.scorer import Scorer


def finished_student(
    folder: RunFolder,
    flags: Mapping[str, Any],
    teacher: Teacher,
    train: Store,
    dev: Store,
    learnt: np.ndarray | None,
    scorer: Scorer,
    *,
    stores: bool,
) -> tuple[Trained, HeldOut | None]:
    """The student, and its outputs on the dev rows if anything was fitted to those.

    `learnt` has the teacher's logits on the dev rows, if it has learnt them.
    """
    run, weights = folder.record, folder.selected()
    assert run and weights
    goals, held = DecisionFlags(**{name: flags[name] for name in GOALS if name in flags}), None
    student = Trained(
        TextModel.read(folder.path, run.model),
        weights,
        flags["predict_threshold"],
        Rule(min_confidence=goals.min_confidence),
        chosen_on=run.dev_fingerprint if run.select_checkpoint == "best" and len(run.history) > 1 else None,
    )
    is_solved = not run.steps  # by a ridge, which draws the logits towards their mean
    if is_solved or goals.needs_held_out_rows or learnt is not None:
        rows = finishing.known_rows(student, train.columns()["label_ids"], goals)
        region = finishing.region_of(student, train, rows, scorer) if goals.needs_held_out_rows else None
        tested = finishing.tested_on(student, Split(dev, dev.lengths), region, scorer)
        if learnt is not None:
            logits = without_learnt_part(student.model.task.rules, tested.held.logits, dev.columns()["logit"], learnt)
            held = dataclasses.replace(tested.held, logits=logits, guesses=student.guesses(logits))
            tested = dataclasses.replace(tested, held=held)
        if is_solved:
            has_thresholds = bool(teacher.model.head.thresholds)
            student, tested, _ = finishing.calibrated(student, tested, None, fits_thresholds=has_thresholds)
        held = tested.held
        if region:
            student, held = finishing.familiar(student, tested, region, goals)
            student = finishing.with_goals(student, {"dev": held}, goals, must_be_met=False)
    if stores and scorer.workers.is_chief:
        record = finishing.model_record(dataclasses.replace(run, flags=dict(flags)))
        finishing.store_model(folder.path, student, record, {"dev": held} if held else {}, teacher.trained_rows())
    return student, held
