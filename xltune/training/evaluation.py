"""The scores of a model on a labelled split, with what a reader should know about them."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.data.store import Batch, Store
from xltune.model.legibility import vocabulary_warnings
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.predictor.decision import Rule
from xltune.scoring.goals import decisions_without_own_part
from xltune.scoring.guessing import guessing_notes
from xltune.scoring.held_out import HeldOut
from xltune.scoring.outcome import Outcome
from xltune.scoring.verdict import Baseline, Growth
from xltune.training.finishing import tested_on
from xltune.training.scorer import CLASSIFIER_OUTPUTS, Evaluation, Scorer

CHOSEN_ON_DEV = "This dev split also chose the checkpoint, so the score is a little optimistic."


@dataclass(kw_only=True)
class Scored:
    trained: Trained
    split: Split  # the rows that were scored
    held: HeldOut
    outcome: Outcome
    results: dict[str, Any]
    notes: list[str]
    baselines: list[Baseline] = field(default_factory=list)
    growth: Growth | None = None
    method: str = ""  # how the score was got
    cross_validation: str = ""  # a sentence on the folds, if other rows give the score

    @property
    def without_rule(self) -> Outcome | None:
        """A rule may give up right answers on purpose, and simpler models have none. None if it changes no answer."""
        rule = self.trained.rule
        if rule.review_label is not None:
            plain = dataclasses.replace(self.trained, rule=Rule())
            return dataclasses.replace(self.outcome, decisions=plain.guesses(self.held.logits))
        return None if rule.unknown_label is None else dataclasses.replace(self.outcome, decisions=self.held.guesses)


def evaluation_of(model: TextModel, store: Store, threshold: float, scorer: Scorer) -> Evaluation:
    """For the checkpoints of a run."""
    targets = store.columns()["label_ids"]

    def scores(outputs: Batch) -> dict[str, float]:
        logits, loss = outputs["logits"], {"eval_loss": float(outputs["loss"].mean(dtype=np.float64))}
        if not np.isfinite(logits).all():
            return loss
        decisions = model.task.rules.decide(logits, model.thresholds(threshold))
        return loss | Outcome(model.task, logits, decisions, targets).scores()

    return Evaluation(scorer.batches(store, model.backbone, "eval_batch_size"), CLASSIFIER_OUTPUTS, scores)


def score(trained: Trained, split: Split, stored: HeldOut | None, scorer: Scorer, positive_label: str | None) -> Scored:
    """`stored` has the outputs on these rows if the model, or its calibration, has learnt from them."""
    task, decider = trained.model.task, trained.decider
    held = stored or tested_on(trained, split, None, scorer).held
    held = held.under(decider)
    if stored and trained.rule.unknown_label is not None:
        decisions = decisions_without_own_part(decider, task, held)
    else:
        decisions = decider.judged(held.logits, held.guesses, held.familiarity)[0]
    outcome = Outcome(task, held.logits, decisions, held.targets, positive_label)
    loss = outcome.loss()
    if (
        not (stored or trained.table) and outcome.is_known.all()
    ):  # as the original scripts compute it, to the last digit
        loss = float(scorer.of_model(trained, split.store, "eval_batch_size")["loss"].mean(dtype=np.float64))
    rows = split.where(np.isin(np.arange(len(split.store)), held.rows))
    notes = [CHOSEN_ON_DEV] if trained.chosen_on == split.store.fingerprint else []
    notes += vocabulary_warnings(trained.model.backbone, rows.store, "scored") + guessing_notes(outcome)
    results = {"eval_loss": loss, **outcome.scores(), "global_step": trained.step}
    return Scored(trained=trained, split=rows, held=held, outcome=outcome, results=results, notes=notes)
