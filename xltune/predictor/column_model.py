"""What feature columns add to a text's logits: a linear block, and boosted trees that also see those logits.

N rows   F encoded features   C outputs   T trees   K a tree's nodes
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .dates import MINUTES_A_DAY
from .feature_values import Value
from .kinds import TaskKind

Values = Sequence[Sequence[Value]]  # each row's, in the order of the features

_ROWS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class Encoding:
    """How one column becomes features of about unit size. A gap, and a rare or new category, each get a flag."""

    categories: tuple[Value, ...]  # the values that have a feature of their own, the most frequent first
    knots: np.ndarray  # rising numbers, which become the `ranks`, from -1 to 1. Empty for categories.
    ranks: np.ndarray
    is_date: bool
    typical: Value

    def of(self, values: Sequence[Value]) -> np.ndarray:
        is_gap = np.array([value is None for value in values])
        places = {value: place for place, value in enumerate(self.categories)}
        own = np.array([places.get(value, len(places)) for value in values])
        parts = [is_gap[:, None], (own[:, None] == np.arange(len(places) + (not len(self.knots)))) & ~is_gap[:, None]]
        if len(self.knots):
            numbers = np.array([self.typical if value is None else value for value in values], np.float64)
            parts.append(np.interp(numbers, self.knots, self.ranks)[:, None])
            parts += [_calendar(numbers) * ~is_gap[:, None]] if self.is_date else []
        return np.hstack(parts, dtype=np.float32)


def _calendar(minutes: np.ndarray) -> np.ndarray:
    """The day of the week, the month, and the sixth of the day."""
    days, of_day = np.divmod(minutes.astype(np.int64), MINUTES_A_DAY)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return np.hstack([np.eye(7)[days % 7], np.eye(12)[months % 12], np.eye(6)[6 * of_day // MINUTES_A_DAY]])


def encoded(encodings: Sequence[Encoding], rows: Values) -> np.ndarray:
    """[N, F]."""
    return np.hstack([encoding.of([row[place] for row in rows]) for place, encoding in enumerate(encodings)])


def with_text(features: np.ndarray, logits: np.ndarray, kind: TaskKind) -> np.ndarray:
    """What the trees see. Probabilities mean the same from any calibrated model, which logits do not."""
    probabilities = kind.probabilities(logits)
    return np.hstack([features, probabilities if probabilities.size else logits], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Trees:
    """Each is complete, and numbered as a heap: node k has the children 2k + 1 and 2k + 2."""

    features: np.ndarray  # [T, K]
    thresholds: np.ndarray  # [T, K]. A row goes right if its feature is above.
    widths: np.ndarray  # [T, K]. So near to the threshold it goes partly each way, or rounding would make answers jump.
    leaves: np.ndarray  # [T, K + 1, C]

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        parts = np.array_split(inputs, 1 + len(inputs) // _ROWS_AT_ONCE)
        return np.concatenate([np.tensordot(self.shares(part), self.leaves, 2) for part in parts])

    def shares(self, inputs: np.ndarray) -> np.ndarray:
        """How much of each row ends in each leaf, [N, T, K + 1]."""
        right = np.clip((inputs[:, self.features] - self.thresholds) / self.widths + 0.5, 0, 1)  # [N, T, K]
        shares = np.ones((*right.shape[:2], 1), np.float32)  # in the nodes of one level
        while (width := shares.shape[2]) <= right.shape[2]:
            level = right[:, :, width - 1 : 2 * width - 1]
            shares = np.stack([shares * (1 - level), shares * level], 3).reshape(*right.shape[:2], 2 * width)
        return shares


@dataclass(frozen=True, eq=False)
class ColumnModel:
    encodings: tuple[Encoding, ...]
    text_scale: float
    kernel: np.ndarray  # [F, C]
    bias: np.ndarray  # [C]
    trees: Trees | None

    def logits(self, of_text: np.ndarray, rows: Values, kind: TaskKind) -> np.ndarray:
        if not len(rows):
            return of_text
        features = encoded(self.encodings, rows)
        logits = self.text_scale * of_text + features @ self.kernel + self.bias
        return np.asarray(
            logits + (self.trees.logits(with_text(features, of_text, kind)) if self.trees else 0), np.float32
        )
