"""A trained model with its decision rule. Every stage after training is handed one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xltune.data.cache import featurizer_fingerprint
from xltune.model.text_model import TextModel
from xltune.modeling.checkpoints import Weights
from xltune.predictor.kinds.task_kind import Threshold
from xltune.processors import UserError, files
from xltune.runs.saved_steps import fingerprint_of, step_of


@dataclass(frozen=True)
class Trained:
    model: TextModel
    weights: Weights
    threshold: float = 0.0  # --predict_threshold
    chosen_on: str | None = None  # the fingerprint of the dev rows, if this call picked the checkpoint by them

    @property
    def step(self) -> int:
        return step_of(self.weights)

    @cached_property
    def fingerprint(self) -> str:
        """Stands for all that decides a text's logits."""
        featurizer, config = featurizer_fingerprint(self.model.backbone.featurizer), self.model.describe()["config"]
        parts = [fingerprint_of(self.weights), featurizer, config, self.model.task.labels]
        head = self.model.head
        if head.scale != 1 or head.offsets or head.thresholds:  # only then, so that other models keep theirs
            parts.append([head.scale, head.offsets, head.thresholds, head.ngrams])
        return files.fingerprint(*parts)

    @property
    def thresholds(self) -> Threshold:
        return self.model.thresholds(self.threshold)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return self.model.task.rules.decide(logits, self.thresholds)

    def answers(self, logits: np.ndarray) -> list[Any]:
        """For each row a label, a score, or a list of labels."""
        return self.model.task.rules.answers(self.decide(logits), self.model.task.labels)

    def check_finite(self, logits: np.ndarray) -> None:
        if not np.isfinite(logits).all():
            raise UserError(
                f"{self.weights.path} gives NaN or infinite logits. Use an earlier checkpoint, or train again."
            )
