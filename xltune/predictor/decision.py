"""The decision rule: from a model's outputs to what it answers, and which rows it hands over to a person."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .familiarity import Familiarity
from .kinds import TaskKind, Threshold

# With no cut-off, a row is still marked for review if it is less familiar than all but this share of the known rows.
_STRANGE = 0.01


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The cut-offs of a model."""

    min_confidence: float | None = None  # below either of these two, a row gets no prediction
    min_familiarity: float | None = None
    unknown_label: str | None = None  # the answer below `unknown_below` of familiarity
    unknown_below: float = 0.0
    review_label: str | None = None  # a person reads each row that is given this label
    review_threshold: float = 0.0  # that label's threshold, in place of its usual one

    def thresholds(self, usual: Sequence[float], labels: Sequence[str]) -> Sequence[float]:
        """Each label's own threshold. Empty if there are none."""
        if self.review_label is None:
            return usual
        pairs = zip(labels, usual or [0.0] * len(labels), strict=True)
        return [self.review_threshold if label == self.review_label else own for label, own in pairs]

    def describe(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in dataclasses.asdict(self).items() if value != getattr(Rule, name)}


@dataclass(frozen=True)
class Answers:
    predictions: list[Any]  # None for a row that has no text, or is below a cut-off
    columns: dict[str, np.ndarray]  # the kind's own, such as `confidence`; `familiarity`; `needs_review`
    probabilities: np.ndarray  # [rows, labels]. These and the columns are NaN for a row that has no text.
    guesses: np.ndarray  # the best ones, in the form of targets, before any cut-off
    further: Mapping[str, "Answers"] = dataclasses.field(default_factory=dict)  # of the other targets, by name
    truncated: np.ndarray | None = None  # which texts were longer than the model reads. A predictor sets it.

    def records(self) -> list[dict[str, Any]]:
        """One for each row, ready for JSON. A number that a row without text lacks is None."""
        columns = {"prediction": self.predictions} | {name: one.tolist() for name, one in self.columns.items()}
        for target, own in self.further.items():
            columns[f"{target}_prediction"] = own.predictions
            columns |= {f"{target}_{name}": one.tolist() for name, one in own.columns.items()}
        rows = zip(*columns.values(), strict=True)
        return [{name: v if v == v else None for name, v in zip(columns, row, strict=True)} for row in rows]


@dataclass(frozen=True, kw_only=True)
class Decider:
    kind: TaskKind
    labels: tuple[str, ...]
    threshold: Threshold = 0.0
    rule: Rule = Rule()
    familiarity: Familiarity | None = None

    @property
    def answer_labels(self) -> tuple[str, ...]:
        """The labels, and after them the unknown label if the model was not trained on it."""
        unknown = self.rule.unknown_label
        return self.labels if unknown is None or unknown in self.labels else (*self.labels, unknown)

    @property
    def hands_over(self) -> bool:
        """Whether a row with a text can need review."""
        return self.familiarity is not None or self.rule != Rule()

    def answers(self, logits: np.ndarray, vectors: np.ndarray | None, is_blank: np.ndarray) -> Answers:
        """`vectors` are those that the head read. Only a model that has `familiarity` needs them."""
        guesses = self.kind.decide(logits, self.threshold)
        return self.answers_for(logits, guesses, self.familiarity_of(logits, vectors), is_blank)

    def answers_for(
        self, logits: np.ndarray, guesses: np.ndarray, familiarity: np.ndarray | None, is_blank: np.ndarray
    ) -> Answers:
        decisions, columns, is_withheld = self.judged(logits, guesses, familiarity)
        predictions = self.kind.answers(decisions, self.answer_labels)
        for row in np.flatnonzero(is_withheld | is_blank).tolist():
            predictions[row] = None
        needs_review = columns.pop("needs_review") | is_blank
        columns = {name: np.where(is_blank, np.nan, values) for name, values in columns.items()}
        probabilities = np.where(is_blank[:, None], np.nan, self.kind.probabilities(logits))
        return Answers(predictions, columns | {"needs_review": needs_review}, probabilities, guesses)

    def familiarity_of(self, logits: np.ndarray, vectors: np.ndarray | None) -> np.ndarray | None:
        return None if self.familiarity is None or vectors is None else self.familiarity.of(logits, vectors)

    def judged(
        self, logits: np.ndarray, guesses: np.ndarray, familiarity: np.ndarray | None
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """The decisions that the guesses become, the columns beside them, and the rows that get no prediction."""
        rule, columns = self.rule, self.kind.columns(logits, guesses)
        is_withheld, is_unknown, needs_review = np.zeros((3, len(logits)), bool)
        if rule.min_confidence is not None:
            is_withheld |= columns["confidence"] < rule.min_confidence
        if familiarity is not None:
            columns["familiarity"] = familiarity
            is_withheld |= familiarity < (rule.min_familiarity or 0.0)
            needs_review |= familiarity < _STRANGE
            is_unknown |= familiarity < rule.unknown_below
        if rule.review_label is not None:
            needs_review |= self.kind.has_label(guesses, self.labels.index(rule.review_label))
        if rule.unknown_label is not None:
            unknown = self.answer_labels.index(rule.unknown_label)
            guesses = np.where(is_unknown, unknown, guesses)
            is_unknown = guesses == unknown
        columns["needs_review"] = needs_review | is_withheld | is_unknown
        return guesses, columns, is_withheld & ~is_unknown
