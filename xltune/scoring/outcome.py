"""A model's decisions on rows that it did not learn from, beside their labels. Every score is computed from one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.predictor.kinds import TaskKind
from xltune.processors import Task


@dataclass(frozen=True, eq=False)
class Outcome:
    """A target or a decision that is the number after the last label's stands for a text that fits no label."""

    task: Task
    logits: np.ndarray
    decisions: np.ndarray
    targets: np.ndarray
    positive_label: str | None = None

    @property
    def kind(self) -> TaskKind:
        return self.task.rules

    @property
    def positive(self) -> int:
        """Which of two classes F1 is about. A named task keeps its second, and a user's own table takes the rarer."""
        if self.positive_label in self.task.labels:
            return self.task.labels.index(self.positive_label)
        classes = self.kind.classes(self.targets)
        is_first_rarer = classes is not None and (classes == 0).sum() < (classes == 1).sum()
        return 0 if is_first_rarer and self.task.name == "custom" else 1

    @property
    def is_known(self) -> np.ndarray:
        """Which rows have a label that the model was trained on."""
        classes = self.kind.classes(self.targets)
        return np.ones(len(self.targets), bool) if classes is None else classes < len(self.task.labels)

    def scores(self) -> dict[str, float]:
        return self.kind.score(self.logits, self.targets, self.decisions, self.positive)

    def loss(self) -> float:
        return self.kind.mean_loss(self.logits[self.is_known].astype(np.float64), self.targets[self.is_known])

    def with_logits(self, logits: np.ndarray) -> "Outcome":
        """That of another model on the same rows."""
        return Outcome(self.task, logits, self.kind.decide(logits), self.targets, self.positive_label)

    def at(self, rows: np.ndarray) -> "Outcome":
        positive = self.task.labels[self.positive] if len(self.task.labels) == 2 else None
        return Outcome(self.task, self.logits[rows], self.decisions[rows], self.targets[rows], positive)


@dataclass(frozen=True, kw_only=True)
class Hits:
    """Sparse 0/1 matrices [N, n], so that memory does not grow with the number of classes."""

    hits: Any
    missed: Any
    spurious: Any


def hits_of(predictions: np.ndarray, targets: np.ndarray, n_labels: int) -> Hits:
    from scipy.sparse import csr_matrix

    def indicator(answers: np.ndarray) -> Any:
        rows, columns = np.nonzero(answers) if answers.ndim == 2 else (np.arange(len(answers)), answers)
        return csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(len(answers), n_labels))

    labelled, predicted = indicator(targets), indicator(predictions)
    hits = labelled.multiply(predicted)
    return Hits(hits=hits, missed=labelled - hits, spurious=predicted - hits)
