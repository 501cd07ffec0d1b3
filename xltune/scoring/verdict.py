"""The other models that a run is set beside, and what they and the training loss say about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xltune.scoring.bootstrap import difference_interval
from xltune.scoring.outcome import Outcome
from xltune.settings.metric_names import lower_is_better, plain_metric

_FEWEST_ROWS = 20  # fewer cannot show how much a difference varies
_NOTICEABLE_GAIN, _LARGE_GAIN = 0.005, 0.015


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
    """A simple model, scored on the same rows."""

    name: str
    rows: int  # that it was fitted on
    of_rows: int
    scores: Mapping[str, float]
    lead: Sequence[float] | None = None  # the 95% interval of how far the model is ahead, in its plain metric

    @classmethod
    def of(cls, name: str, own: Outcome, model: Outcome, rows: int, of_rows: int) -> "Baseline":
        metric, lead = plain_metric(model.task), None
        if len(model.targets) >= _FEWEST_ROWS:
            _, *ends = difference_interval(*((model, own) if lower_is_better(metric) else (own, model)), metric)
            lead = ends if np.isfinite(ends).all() else None
        return cls(name=name, rows=rows, of_rows=of_rows, scores=own.scores(), lead=lead)

    @property
    def title(self) -> str:
        return self.name if self.rows == self.of_rows else f"{self.name} on {self.rows:,} of {self.of_rows:,} rows"

    @property
    def wins(self) -> bool:
        return bool(self.lead and self.lead[1] < 0)

    @property
    def loses(self) -> bool:
        return bool(self.lead and self.lead[0] > 0)


@dataclass(frozen=True, kw_only=True)
class Growth:
    """What twice the labelled rows would make of the model's plain metric. An estimate."""

    rows: int  # that are labelled now
    metric: str
    now: float
    then: float

    @property
    def is_noticeable(self) -> bool:
        return self._gain >= _NOTICEABLE_GAIN

    @property
    def is_large(self) -> bool:
        return self._gain >= _LARGE_GAIN

    @property
    def _gain(self) -> float:
        """An error has its own units, so its gain is half of the share by which it falls."""
        return (1 - self.then / (self.now or 1.0)) / 2 if lower_is_better(self.metric) else self.then - self.now


def verdict(baselines: Sequence[Baseline], subject: str = "The model") -> str:
    """One sentence, which claims only the differences that are more than chance in the choice of rows."""
    groups = {
        "is beaten by {}": [one for one in baselines if one.wins],
        "beats {}": [one for one in baselines if one.loses],
        "cannot be told from {} on these rows": [one for one in baselines if not (one.wins or one.loses)],
    }
    parts = [form.format(" and ".join(f'"{one.name}"' for one in found)) for form, found in groups.items() if found]
    return f"{subject} {', and '.join(parts)}." if parts else ""


def was_still_learning(train_loss: Sequence[Sequence[float]]) -> bool:
    """Whether the last third of training still took a large bite out of a loss that was still high."""
    if len(train_loss) < 12:
        return False
    sixths = [float(part.mean()) for part in np.array_split(np.array(train_loss)[:, 1], 6)]
    first, before, last = sixths[0], sixths[-3], sixths[-1]
    return last >= 0.4 * first and before - last >= 0.1 * before
