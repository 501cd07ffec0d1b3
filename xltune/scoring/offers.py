"""What a goal would give, before the user sets one. The figures come from the code that would then pick the rule."""

import dataclasses
import math
from dataclasses import dataclass

from xltune.predictor.decision import Decider
from xltune.scoring import cut_offs, goals, sentences
from xltune.scoring.held_out import HeldOut
from xltune.scoring.outcome import Outcome
from xltune.settings.groups import DecisionFlags

_WANTED_RECALL, _LEAST_RECALL = 0.9, 0.7


@dataclass(frozen=True, kw_only=True)
class Shortlist:
    """A person reads the rows that may be of a rare class."""

    label: str
    target: float  # for --target_recall
    read: float  # the share of all rows
    found: float  # the share of the class


def accuracy_offers(decider: Decider, held: HeldOut) -> cut_offs.Coverage | None:
    """For `--target_accuracy`. None if the model cannot take it, or has a goal of recall instead."""
    if "target_accuracy" not in decider.kind.decision_flags or decider.rule.review_label is not None:
        return None
    rule = goals.without_strange_texts(decider.rule, held)
    return goals.coverage_of(dataclasses.replace(decider, rule=rule), held)


def rare_class(outcome: Outcome) -> int | None:
    """If one of two classes is so rare that accuracy says little, the one that is to be found."""
    task, targets = outcome.task, outcome.targets[outcome.is_known]
    if len(task.labels) != 2 or outcome.kind.classes(targets) is None or not (targets == outcome.positive).any():
        return None
    is_skewed = task.metric == "eval_f1" or outcome.kind.suitable_metric(targets, 2) == "eval_f1"
    return outcome.positive if is_skewed and (targets == outcome.positive).mean() < 1 / 3 else None


def shortlist(outcome: Outcome, held: HeldOut, thresholds: tuple[float, ...]) -> Shortlist | None:
    """For `--target_recall`, if there is a rare class with enough rows. `thresholds` are the model's own."""
    if (rare := rare_class(outcome)) is None:
        return None
    task, kind = outcome.task, outcome.kind
    most = cut_offs.most_recall(int(kind.has_label(held.targets, rare).sum()))
    if (target := min(_WANTED_RECALL, math.floor(20 * most) / 20)) < _LEAST_RECALL:
        return None
    flags = DecisionFlags(target_recall=target, positive_label=task.labels[rare])
    rule = goals.pick_rule(flags, task, thresholds, held).rule
    threshold = kind.thresholds(rule.thresholds(thresholds, task.labels), 0.0)
    found = sentences.of_rule(held, Decider(kind=kind, labels=task.labels, threshold=threshold, rule=rule))
    return Shortlist(
        label=task.labels[rare], target=target, read=found["eval_review_share"], found=found["eval_recall"]
    )
