"""What a report is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xltune.predictor.kinds import KINDS, TaskKind
from xltune.predictor.kinds.task_kind import Threshold


@dataclass(frozen=True, kw_only=True)
class Contender:
    """A teacher or its student."""

    name: str
    score: float  # in the report's headline metric
    agreement: float | None  # with the teacher: a share of the examples, or a correlation for regression
    parameters: int
    texts_per_second: float | None  # on the run's engine
    portable_megabytes: float | None = None  # these two are of its portable export, if it has one
    portable_texts_per_second: float | None = None


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A simple model, scored on the same dev examples."""

    name: str
    rows: int  # that it was fitted on
    of_rows: int
    scores: Mapping[str, float]

    @property
    def title(self) -> str:
        return self.name if self.rows == self.of_rows else f"{self.name} on {self.rows:,} of {self.of_rows:,} rows"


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
    """One model's outputs on the N dev examples, and the run that made it."""

    title: str
    model: str
    kind: str  # a key of `KINDS`
    labels: tuple[str, ...]
    metric: str  # the key of `results` to put in the headline
    results: Mapping[str, float]
    logits: np.ndarray  # [N, n]
    targets: np.ndarray  # [N], or [N, n] for multilabel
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
        return KINDS[self.kind]

    def __post_init__(self) -> None:
        sizes = {name: len(getattr(self, name)) for name in ("logits", "targets", "lengths", "ids")}
        if len(set(sizes.values())) > 1 or not sizes["logits"]:
            raise ValueError(f"A report needs at least one example and a row for each, but the row counts are {sizes}.")
        if self.rules.has_labels and self.logits.shape[1] != len(self.labels):
            raise ValueError(f"There are {len(self.labels)} labels for {self.logits.shape[1]} columns of logits.")
