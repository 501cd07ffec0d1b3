"""What a report is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xltune.predictor.kinds import TaskKind, Threshold
from xltune.scoring.cut_offs import Coverage
from xltune.scoring.outcome import Outcome
from xltune.scoring.verdict import Baseline, Contender


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A training row whose label is probably wrong."""

    id: str
    text: str
    label: str
    suggested: str
    score: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Report:
    """One model's outputs on N rows that it did not learn from, and the run that made it."""

    title: str
    model: str
    fingerprint: str
    outcome: Outcome
    unknown_label: str | None = None
    results: Mapping[str, Any]
    sentences: Sequence[str] = ()  # how the score was got, and what follows from it
    coverage: Coverage | None = None
    threshold: Threshold = 0.0
    baselines: Sequence[Baseline] = ()
    lengths: np.ndarray  # [N], tokens before truncation
    max_seq_length: int  # the tokens that were kept
    length_flag: str = "--max_seq_length"  # what sets that
    texts: Callable[[Sequence[int]], Sequence[str]]  # called at most once, with rows in ascending order
    words: Callable[[Sequence[int]], Mapping[int, Sequence[str]]] = lambda rows: {}  # that moved each one's prediction
    ids: Sequence[str]
    suspects: Sequence[Suspect] | None = None  # None: there was no audit
    cross_validation: str = ""  # a sentence
    train_loss: Sequence[tuple[int, float]] = ()  # by step
    dev_history: Sequence[tuple[int, Mapping[str, float]]] = ()  # by step
    notes: Sequence[str] = ()
    comparison: Sequence[Contender] = ()  # empty, or the teacher and then its students
    command: str
    seed: int

    @property
    def rules(self) -> TaskKind:
        return self.outcome.kind

    @property
    def metric(self) -> str:
        return self.outcome.task.metric

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The model's, and after them the class of the texts that fit none, if that occurs."""
        labels, found = self.outcome.task.labels, self.rules.classes(self.outcome.decisions)
        has_unknown = found is not None and ((found == len(labels)).any() or not self.outcome.is_known.all())
        return (*labels, self.unknown_label or "(unknown)") if has_unknown else labels
