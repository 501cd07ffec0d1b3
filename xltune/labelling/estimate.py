"""How often the guesses are right, by the rows that were drawn at random, and whether more labels still help."""

from dataclasses import dataclass

import numpy as np

from xltune.labelling.answers import FEWEST_TESTING_ROWS
from xltune.labelling.learner import Learner
from xltune.scoring.bootstrap import wilson

_LATEST = 30  # labels, whose effect says whether more will help
_LEAST_CHANGE = 0.015  # of the guesses


@dataclass(frozen=True, kw_only=True)
class Estimate:
    rows: int  # that test
    accuracy: float | None = None
    interval: tuple[float, float] | None = None
    changed: float | None = None  # the share of the guesses that the latest labels changed

    @property
    def of_accuracy(self) -> str:
        if self.accuracy is None or not self.interval:
            return f"The accuracy is unknown until {FEWEST_TESTING_ROWS} random rows are labelled. So far: {self.rows}."
        low, high = self.interval
        return f"About {self.accuracy:.0%} right (95% interval {low:.0%} to {high:.0%}), by {self.rows:,} random rows."

    @property
    def of_more_labels(self) -> str:
        if self.changed is None:
            return "More labels still help: there are few so far."
        verdict = "More labels still help" if self.changed >= _LEAST_CHANGE else "More labels now help little"
        return f"{verdict}: the last {_LATEST} chosen rows changed {self.changed:.1%} of the guesses."


def estimate(learner: Learner) -> Estimate:
    """With several labels a row, a guess is right if it is one of them."""
    hits = [learner.guesses[row] in answer.labels for row, answer in learner.answered.items() if answer.tests]
    others = np.setdiff1d(np.arange(len(learner.guesses)), [row for row, one in learner.answered.items() if one.guides])
    changed = None
    if len(others) and len(learner.guesses) - len(others) >= 2 * _LATEST:
        now, before = (one.probabilities[others].argmax(1) for one in (learner, learner.without_latest(_LATEST)))
        changed = float(np.mean(now != before))
    if len(hits) < FEWEST_TESTING_ROWS:
        return Estimate(rows=len(hits), changed=changed)
    return Estimate(
        rows=len(hits), accuracy=float(np.mean(hits)), interval=wilson(sum(hits), len(hits), 1.96), changed=changed
    )
