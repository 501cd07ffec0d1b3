"""Several models' answers for one target, beside its labels."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.comparing.contenders import Reply
from xltune.predictor.decision import Decider
from xltune.processors import Task
from xltune.processors.corpus import Label
from xltune.scoring.bootstrap import difference_interval
from xltune.scoring.losses import Pairs, found_rows, losses
from xltune.scoring.outcome import Outcome

_NEED_PROBABILITIES = ("eval_auc", "eval_average_precision", "eval_loss")


@dataclass(frozen=True)
class Compared:
    places: list[int]  # of the rows that have a label, and an answer from every model
    outcomes: list[Outcome]  # of each model, over the labels of all, and without probabilities
    needs_review: list[float]
    known: list[tuple[str, ...]]  # the labels that each model can give

    @classmethod
    def of(
        cls, task: Task, labels: Sequence[Label], deciders: Sequence[Decider], replies: Sequence[Sequence[Reply | None]]
    ) -> "Compared | None":
        """None if there are no such rows."""
        places = [n for n, label in enumerate(labels) if label is not None and all(own[n] for own in replies)]
        if not places:
            return None
        kind, true, known = task.rules, [labels[n] for n in places], [one.answer_labels for one in deciders]
        seen: list[Any] = [] if not kind.has_labels else true if kind.several_labels else [[one] for one in true]
        names = tuple(dict.fromkeys(name for own in (*known, *seen) for name in own))
        is_usable = task.metric in set(kind.metric_names(len(names))) - {*_NEED_PROBABILITIES, "eval_mse"}
        task = dataclasses.replace(task, labels=names, metric=task.metric if is_usable else kind.headline_metric)
        logits, targets = np.zeros((len(places), max(1, len(names)))), kind.targets(true, names)
        given = [[reply for n in places if (reply := own[n])] for own in replies]
        outcomes = [Outcome(task, logits, kind.targets([one for one, _ in own], names), targets) for own in given]
        return cls(places, outcomes, [float(np.mean([review for _, review in own])) for own in given], known)

    @property
    def task(self) -> Task:
        return self.outcomes[0].task

    def results(self) -> list[dict[str, Any]]:
        """Each model's scores, and after the first its `difference` from that one, with an `interval`."""
        found: list[dict[str, Any]] = []
        for outcome, needs_review in zip(self.outcomes, self.needs_review, strict=True):
            result: dict[str, Any] = {k: v for k, v in outcome.scores().items() if k not in _NEED_PROBABILITIES}
            if found:
                result["difference"], *result["interval"] = difference_interval(
                    self.outcomes[0], outcome, self.task.metric
                )
            found.append(result | {"needs_review": needs_review})
        return found

    def classes(self) -> dict[str, dict[str, Any]]:
        """The largest loss first. `lost` and `gained` count rows, from the first model to the last."""
        found: dict[str, dict[str, Any]] = {}
        for number, label in enumerate(self.task.labels):
            right = [found_rows(outcome, number) for outcome in self.outcomes]
            if len(right[0]):
                given = [int(self.task.rules.has_label(one.decisions, number).sum()) for one in self.outcomes]
                found[label] = dataclasses.asdict(Pairs.of(right[0], right[-1])) | {
                    "recall": [float(one.mean()) for one in right],
                    "precision": [int(one.sum()) / n if n else None for one, n in zip(right, given, strict=True)],
                }
        return dict(sorted(found.items(), key=lambda item: item[1]["recall"][-1] - item[1]["recall"][0]))

    def losses(self, interval: tuple[float, float]) -> list[str]:
        return losses(self.outcomes[0], self.outcomes[-1], interval, self.known[0], self.known[-1])

    def changes(self) -> list[tuple[int, str]]:
        """The rows among `places` in which the models differ, each with what the last has done to the first's answer.

        Scores always differ, so they count only if they differ by more than half of the first model's mean error.
        """
        kind, first = self.task.rules, self.outcomes[0]
        before, after = (kind.row_scores(one.decisions, one.targets) for one in (first, self.outcomes[-1]))
        if kind.has_labels:
            differs = [~kind.is_right(one.decisions, first.decisions) for one in self.outcomes]
            gains = 1 * after - before
        else:
            differs = [abs(one.decisions - first.decisions) > before.mean() / 2 for one in self.outcomes]
            gains = before - after
        rows = sorted(np.flatnonzero(np.any(differs, 0)).tolist(), key=gains.__getitem__)
        return [(row, "worse" if gains[row] < 0 else "better" if gains[row] > 0 else "neither") for row in rows]
