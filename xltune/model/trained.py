"""A trained model with its decision rule. It is a value: every stage after training is handed one."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xltune.data.cache import featurizer_fingerprint
from xltune.model.text_model import TextModel
from xltune.modeling.checkpoints import Weights
from xltune.predictor.decision import Decider, Rule
from xltune.predictor.familiarity import Familiarity
from xltune.predictor.kinds import Threshold
from xltune.predictor.table_model import TableModel
from xltune.processors import UserError, files
from xltune.runs.run_record import answers_fingerprint
from xltune.runs.saved_steps import fingerprint_of, step_of


@dataclass(frozen=True)
class Trained:
    model: TextModel
    weights: Weights
    threshold: float = 0.0  # --predict_threshold
    rule: Rule = field(default=Rule())
    familiarity: Familiarity | None = None
    table: TableModel | None = None  # its feature columns and further targets
    copy_of: str | None = None  # if the weights are a copy, the fingerprint of the checkpoint that they are from
    chosen_on: str | None = None  # the fingerprint of the dev rows, if they picked this checkpoint among several

    @property
    def step(self) -> int:
        return step_of(self.weights)

    @cached_property
    def checkpoint_fingerprint(self) -> str:
        return self.copy_of or fingerprint_of(self.weights)

    @cached_property
    def logits_fingerprint(self) -> str:
        """Stands for all that decides a text's logits. A dump, its shards and its students go by this."""
        featurizer, config = featurizer_fingerprint(self.model.backbone.featurizer), self.model.describe()["config"]
        parts = [self.checkpoint_fingerprint, featurizer, config, self.model.task.labels]
        head = self.model.head
        if head.scale != 1 or head.offsets or head.thresholds:  # only then, as in stored dumps
            parts.append([head.scale, head.offsets, head.thresholds, head.ngrams])
        return files.fingerprint(*parts)

    @cached_property
    def fingerprint(self) -> str:
        """Stands for all that decides an answer."""
        return answers_fingerprint(self.logits_fingerprint, self.threshold, self.rule, self.familiarity, self.table)

    @property
    def thresholds(self) -> Threshold:
        return self.model.thresholds(self.threshold, self.rule)

    @cached_property
    def decider(self) -> Decider:
        task = self.model.task
        return Decider(
            kind=task.rules, labels=task.labels, threshold=self.thresholds, rule=self.rule, familiarity=self.familiarity
        )

    def with_min_confidence(self, least: float | None) -> "Trained":
        """None leaves the model's own cut-off."""
        if least is None:
            return self
        table = self.table and self.table.with_min_confidence(least)
        return dataclasses.replace(self, rule=dataclasses.replace(self.rule, min_confidence=least), table=table)

    def guesses(self, logits: np.ndarray) -> np.ndarray:
        """The best guess for each row, in the form of targets, before any cut-off."""
        return self.model.task.rules.decide(logits, self.thresholds)

    def check_finite(self, logits: np.ndarray) -> None:
        if not np.isfinite(logits).all():
            raise UserError(
                f"{self.weights.path} gives NaN or infinite logits. Use an earlier checkpoint, or train again."
            )
