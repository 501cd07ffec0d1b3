"""Each text's probability of each class: from the classes' names, from the other texts, and from any labels.

    N texts   K classes   D the width of the vectors   L labels

The constants were set on training rows of intents, topics, sentiment, questions and skewed tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy

from xltune.linear.solver import Labelled, fit_linear
from xltune.predictor.familiarity import unit_length
from xltune.processors import Task

_NEIGHBOURS, _BLOCK = 10, 1024
_SHARPNESS = 3.0  # from standardised cosines to logits
_BALANCE = 0.8  # 1 would make all classes equally large, and 0 would let one name attract everything
_ROUNDS = 8
# How much a class is held to its name, from the gentlest refining to the boldest. Where texts cluster by something
# other than their class, as sentiment does by topic, refining drifts away from the names. It stops before that.
_HOLDS, _LEAST_KEPT = (0.7, 0.5, 0.35, 0.2), 0.78
_HOLD_TO_LABELS, _LEAST_KEPT_OF_LABELS = 0.5, 0.95
_INVERSE_PENALTY, _PRIOR_WEIGHT = 20.0, 0.75
_STAND_INS = 3  # the fewest texts that stand for a class of which none is labelled
_GUESS_FLOOR = 1e-4


@dataclass(frozen=True)
class Space:
    """Texts as unit vectors around their mean, so that what all of them share counts for nothing."""

    texts: np.ndarray  # [N, D]
    centres: list[np.ndarray]  # of each encoder's text vectors
    _clusters: dict[int, list[np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(cls, encoded: Sequence[np.ndarray]) -> "Space":
        """From the vectors of one encoder or more, which are set side by side."""
        centres = [unit_length(vectors).mean(0) for vectors in encoded]
        return cls(side_by_side(encoded, centres), centres)

    @cached_property
    def neighbours(self) -> "scipy.sparse.csr_matrix":
        """[N, N]. Multiplying by it takes the mean over each text's nearest texts, and those that it is near to."""
        rows = len(self.texts)
        count = min(_NEIGHBOURS, rows // 30) + 1  # in a small pool, the tenth nearest is of another class
        blocks = (self.texts[start : start + _BLOCK] @ self.texts.T for start in range(0, rows, _BLOCK))
        nearest = np.concatenate([np.argpartition(block, -count, 1)[:, -count:].ravel() for block in blocks])
        links = scipy.sparse.csr_matrix(
            (np.ones(len(nearest), np.float32), nearest, count * np.arange(rows + 1)), (rows, rows)
        )
        links = links + links.T
        return scipy.sparse.diags(1 / np.asarray(links.sum(1)).ravel()) @ links

    def clusters(self, count: int) -> list[np.ndarray]:
        """The rows of each, nearest to its centre first. The largest cluster comes first."""
        if count not in self._clusters:
            centres = self.texts[:count]  # the rows are in a random order
            for _ in range(_ROUNDS):
                closeness = self.texts @ centres.T
                nearest = closeness.argmax(1)
                members = [np.flatnonzero(nearest == cluster) for cluster in np.unique(nearest)]
                centres = unit_length(np.stack([self.texts[rows].sum(0) for rows in members]))
            found = [rows[np.argsort(-closeness[rows].max(1), kind="stable")] for rows in members]
            self._clusters[count] = sorted(found, key=len, reverse=True)
        return self._clusters[count]

    def smoothed(self, scores: np.ndarray) -> np.ndarray:
        """Half a text's own scores and half its neighbours', at a spread of 1."""
        scores = scores + self.neighbours @ scores
        scores -= scores.mean(1, keepdims=True)
        return scores / max(float(scores.std()), 1e-9)


@dataclass(frozen=True)
class Labels:
    """A row with several labels has an entry for each."""

    rows: np.ndarray  # [L]
    classes: np.ndarray  # [L]
    is_sure: np.ndarray  # [L] a person gave it, and not a language model
    is_ordinary: np.ndarray  # [L] the row was not chosen for being hard


def side_by_side(encoded: Sequence[np.ndarray], centres: Sequence[np.ndarray]) -> np.ndarray:
    parts = [unit_length(unit_length(vectors) - centre) for vectors, centre in zip(encoded, centres, strict=True)]
    return unit_length(np.hstack(parts)).astype(np.float32)


def from_names(space: Space, names: Sequence[np.ndarray]) -> np.ndarray:
    """[N, K], from each encoder's [K, D] vectors of the names."""
    anchor = space.smoothed(space.texts @ Space.of(names).texts.T)
    best = plain = balanced(_SHARPNESS * anchor)
    for hold in _HOLDS:
        refined = _refined(space, anchor, plain, hold)
        if _agreement(refined, plain) < _LEAST_KEPT:
            break
        best = refined
    return best


def with_labels(space: Space, prior: np.ndarray, labels: Labels) -> np.ndarray:
    """[N, K]. A linear model of the labelled rows corrects `prior`, which is what the names alone say."""
    if not len(labels.rows):
        return prior
    count, trust = prior.shape[1], _trust_in_names(prior, labels)
    known = (_PRIOR_WEIGHT * trust * np.log(prior + _GUESS_FLOOR)).astype(np.float32)
    weights = np.where(labels.is_sure, 1.0, 0.5) / np.bincount(labels.rows)[labels.rows]
    extra_rows, extra_classes = _stand_ins(space, prior, labels)
    rows, classes = np.concatenate([labels.rows, extra_rows]), np.concatenate([labels.classes, extra_classes])
    task = Task.of_kind("custom", "classification", tuple(map(str, range(count))), pairs=False)
    labelled = Labelled(task, classes, np.concatenate([weights, np.ones(len(extra_rows))]))
    logits = known + fit_linear(space.texts[rows], labelled, _INVERSE_PENALTY, known[rows]).logits(space.texts)

    plain = _pinned(scipy.special.softmax(logits, 1), labels)
    refined = _refined(space, space.smoothed(logits), plain, _HOLD_TO_LABELS, labels)
    return refined if _agreement(refined, plain) >= _LEAST_KEPT_OF_LABELS else plain


def balanced(logits: np.ndarray) -> np.ndarray:
    """Probabilities with a handicap for each class that draws more than its share: Sinkhorn's scaling, relaxed."""
    odds = np.exp(logits - logits.max(1, keepdims=True)) + np.float32(1e-20)
    scales = np.ones(logits.shape[1], odds.dtype)
    for _ in range(30):
        drawn = (1 / (odds @ scales)) @ odds * (logits.shape[1] / len(logits))
        scales = drawn**-_BALANCE
    odds = odds * scales
    return odds / odds.sum(1, keepdims=True)


def most_typical(space: Space, probabilities: np.ndarray, label: int, count: int) -> np.ndarray:
    """The rows that are guessed to be of this class and lie nearest to its centre."""
    rows = np.flatnonzero(probabilities.argmax(1) == label)
    closeness = space.texts[rows] @ (probabilities[rows, label] @ space.texts[rows])
    return rows[np.argsort(-closeness * probabilities[rows, label], kind="stable")[:count]]


def _refined(
    space: Space, anchor: np.ndarray, probabilities: np.ndarray, hold: float, labels: Labels | None = None
) -> np.ndarray:
    """Soft k-means, in which the scores of `anchor` keep a share of the say."""
    for _ in range(_ROUNDS):
        centres = unit_length(probabilities.T @ space.texts).astype(np.float32)
        scores = space.smoothed(space.texts @ (centres - centres.mean(0)).T)
        probabilities = balanced(_SHARPNESS * (hold * anchor + (1 - hold) * scores))
        probabilities = _pinned(probabilities, labels) if labels else probabilities
    return probabilities


def _pinned(probabilities: np.ndarray, labels: Labels) -> np.ndarray:
    rows, classes = labels.rows[labels.is_sure], labels.classes[labels.is_sure]
    probabilities[rows] = 0
    probabilities[rows, classes] = 1 / np.bincount(rows)[rows]
    return probabilities


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.mean(first.argmax(1) == second.argmax(1)))


def _trust_in_names(prior: np.ndarray, labels: Labels) -> float:
    """From 0, for names such as "A" and "B" that do no better than chance on labelled rows, to 1."""
    fair, chance = labels.is_sure & labels.is_ordinary, 1 / prior.shape[1]
    hits = prior[labels.rows[fair]].argmax(1) == labels.classes[fair]
    accuracy = (hits.sum() + 3) / (len(hits) + 3)
    return float(np.clip(2 * (accuracy - chance) / (1 - chance), 0, 1))


def _stand_ins(space: Space, prior: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their classes. Without them, the linear model would learn that an unlabelled class never occurs."""
    counts = np.bincount(labels.classes, minlength=prior.shape[1])
    lacking, wanted, found = np.flatnonzero(counts == 0), max(_STAND_INS, int(np.median(counts[counts > 0]))), []
    for label in lacking.tolist():
        rows = most_typical(space, prior, label, len(prior))
        rows = rows[~np.isin(rows, labels.rows)]
        found.append(rows[:: max(1, len(rows) // (2 * wanted))][:wanted])  # from all over the more typical half
    return np.concatenate([labels.rows[:0], *found]), np.repeat(lacking, [*map(len, found)]).astype(int)
