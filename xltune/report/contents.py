"""What a report is made from, and the figures that several of its parts share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from xltune.predictor.decision import Decider, Rule
from xltune.predictor.kinds import TaskKind
from xltune.report import classes
from xltune.report.commands import Commands
from xltune.scoring import bootstrap, offers
from xltune.scoring.cut_offs import Coverage
from xltune.scoring.guessing import best_guess
from xltune.scoring.offers import Shortlist
from xltune.scoring.outcome import Outcome, hits_of
from xltune.scoring.verdict import Baseline, Contender, Growth
from xltune.settings.metric_names import plain_metric


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A training row whose label is probably wrong."""

    id: str
    texts: Sequence[str]  # one, or the two of a pair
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
    without_rule: Outcome | None = None  # if its rule changes answers. Simpler models are then set against this
    decider: Decider
    results: Mapping[str, Any]  # as in eval_results.json
    method: str = ""  # how the score was got
    coverage: Coverage | None = None
    shortlist: Shortlist | None = None
    baselines: Sequence[Baseline] = ()
    growth: Growth | None = None
    lengths: np.ndarray  # [N], tokens before truncation
    max_seq_length: int  # the tokens that were kept
    length_flag: str = "--max_seq_length"  # what sets that
    texts: Callable[[Sequence[int]], Sequence[Sequence[str]]]  # of rows in ascending order: one each, or a pair
    words: Callable[[Sequence[int]], Mapping[int, Sequence[str]]] = lambda rows: {}  # that moved each one's prediction
    ids: Sequence[str]
    suspects: Sequence[Suspect] | None = None  # None: there was no audit
    findings: Mapping[str, Any] = field(default_factory=dict)  # as in table_findings.json
    labelling: Mapping[str, Any] = field(default_factory=dict)  # of a model from names: see `labelling_facts`
    feature_columns: Sequence[str] = ()
    is_split_from_table: bool = True  # or else the scored rows are from another file
    cross_validation: str = ""  # a sentence
    train_loss: Sequence[tuple[int, float]] = ()  # by step
    dev_history: Sequence[tuple[int, Mapping[str, float]]] = ()  # by step
    notes: Sequence[str] = ()
    comparison: Sequence[Contender] = ()  # empty, or the teacher and then its students
    commands: Commands
    seed: int

    @property
    def rules(self) -> TaskKind:
        return self.outcome.kind

    @property
    def metric(self) -> str:
        return self.outcome.task.metric

    @property
    def rule(self) -> Rule:
        return self.decider.rule

    @property
    def rows(self) -> int:
        return len(self.outcome.targets)

    @property
    def has_several_labels_a_row(self) -> bool:
        return self.outcome.targets.ndim == 2

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The model's, and after them the class of the texts that fit none, if that occurs."""
        labels, found = self.outcome.task.labels, self.rules.classes(self.outcome.decisions)
        has_unknown = found is not None and ((found == len(labels)).any() or not self.outcome.is_known.all())
        return (*labels, self.rule.unknown_label or "(unknown)") if has_unknown else labels

    @cached_property
    def spread(self) -> float:
        """Of labels that are numbers. It says how many digits are worth showing."""
        targets = self.outcome.targets.astype(np.float64)
        return float(targets.std() or np.abs(targets).max() or 1.0)

    @cached_property
    def class_scores(self) -> list[classes.ClassScore]:
        outcome = self.outcome
        return classes.class_scores(outcome.decisions, outcome.targets, len(self.labels)) if self.labels else []

    @cached_property
    def confusion(self) -> classes.Confusion:
        return classes.Confusion(hits_of(self.outcome.decisions, self.outcome.targets, len(self.labels)))

    @cached_property
    def rare_class(self) -> classes.ClassScore | None:
        """Set if the model is to be judged by how well it finds this class."""
        return None if (rare := offers.rare_class(self.outcome)) is None else self.class_scores[rare]

    @property
    def compared_by(self) -> str:
        """The metric by which the model is set against simpler ones."""
        return plain_metric(self.outcome.task)

    @cached_property
    def compared_score(self) -> float:
        """NaN if it is undefined."""
        return (self.without_rule.scores() if self.without_rule else self.results).get(self.compared_by, math.nan)

    @cached_property
    def guess(self) -> Baseline:
        """The best answer that ignores the text."""
        own = self.without_rule or self.outcome
        return Baseline.of(self.rules.guess_title, best_guess(own, self.compared_by), own, self.rows, self.rows)

    @cached_property
    def intervals(self) -> dict[str, Sequence[float]]:
        """By metric. The commands of the original scripts record none, so theirs are found here."""
        names = [
            name for name in dict.fromkeys((self.metric, self.compared_by, "eval_accuracy")) if name in self.results
        ]
        found = {
            name: self.results.get(f"{name}_interval") or bootstrap.interval(self.outcome, name, self.seed)
            for name in names
        }
        return {name: ends for name, ends in found.items() if ends}
