"""From the flags that state a goal, such as `--target_accuracy`, to the rule that meets it on held-out rows."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from xltune.predictor.decision import Decider, Rule
from xltune.predictor.table_model import Target
from xltune.processors import Task, UserError
from xltune.processors.errors import listed, shown
from xltune.processors.labels import label_key
from xltune.scoring import cut_offs
from xltune.scoring.held_out import HeldOut, parts
from xltune.settings.groups import DecisionFlags

GOALS = tuple(item.name for item in dataclasses.fields(DecisionFlags))

# With a target, a text that is less familiar than all but this share of the known ones goes to a person, however sure
# the model is. The rows that the cut-off was picked on say nothing about such texts.
_MIN_FAMILIARITY = 0.03
_NO_ROW_PASSES = 2.0  # as a confidence


@dataclass(frozen=True)
class Picked:
    rule: Rule
    unmet: list[str] = field(default_factory=list)  # a sentence for a goal that the rows cannot support


@dataclass(frozen=True)
class Goals:
    """What a model's cut-offs were picked for, and on."""

    flags: DecisionFlags
    held: Mapping[str, HeldOut]  # by split


def check_goals(flags: DecisionFlags, task: Task, threshold: float) -> None:
    for name, value in dataclasses.asdict(flags).items():
        if (value or (name, value) == ("min_confidence", 0)) and name not in task.rules.decision_flags:
            raise UserError(f"--{name} does not apply to this task, which is {task.kind}. Leave it out.")
    if flags.positive_label and label_named(flags.positive_label, task) not in task.labels:
        raise UserError(f"--positive_label={shown(flags.positive_label)} is not one of {listed(task.labels)}.")
    if flags.target_recall and not flags.positive_label:
        raise UserError("--target_recall needs --positive_label, the label that is to be found.")
    if flags.target_recall and threshold:
        raise UserError(f"--target_recall sets the threshold, so it cannot go with --predict_threshold={threshold:g}.")


def label_named(name: str | None, task: Task) -> str | None:
    """The task's own spelling of a label, if it has that label."""
    if not name or name in task.labels:
        return name or None
    return next((label for label in task.labels if label_key(label) == label_key(name)), name)


def pick_rule(flags: DecisionFlags, task: Task, thresholds: tuple[float, ...], held: HeldOut) -> Picked:
    """`thresholds` are the model's without any goal. If a goal cannot be supported, every row goes to a person."""
    rule = Rule(min_confidence=flags.min_confidence, unknown_label=label_named(flags.unknown_label, task))
    held = held.under(Decider(kind=task.rules, labels=task.labels, rule=rule))
    if rule.unknown_label is not None:
        rule = dataclasses.replace(rule, unknown_below=_unknown_below(rule, task, held, slice(None)))
    if flags.target_recall:
        return _for_recall(flags, task, thresholds, held, rule)
    if not flags.target_accuracy:
        return Picked(rule)
    rule = without_strange_texts(rule, held)
    found = coverage_of(Decider(kind=task.rules, labels=task.labels, rule=rule), held)
    if cut := found.keeping(flags.target_accuracy):
        return Picked(dataclasses.replace(rule, min_confidence=cut.confidence))
    unmet = f"The {len(held.rows):,} held-out rows cannot support --target_accuracy={flags.target_accuracy:g}."
    if best := found.best:
        most = _rounded_down(best.assured)
        unmet += f" They support {most:g}, on {(found.keeping(most) or best).coverage:.0%} of the rows."
    return Picked(dataclasses.replace(rule, min_confidence=_NO_ROW_PASSES), [unmet])


def without_strange_texts(rule: Rule, held: HeldOut) -> Rule:
    """The part of the rule that every `--target_accuracy` adds, whatever its cut-off."""
    return dataclasses.replace(rule, min_familiarity=None if held.familiarity is None else _MIN_FAMILIARITY)


def pick_further_rule(flags: DecisionFlags, target: Target, held: HeldOut) -> Picked:
    """A label to find is the first target's. The other goals hold for each target whose kind can have them."""
    names = {"target_accuracy", "min_confidence", "unknown_label"} & set(target.decider.kind.decision_flags)
    own = DecisionFlags(**{name: getattr(flags, name) for name in names})
    picked = pick_rule(own, task_of(target), target.thresholds, held)
    return Picked(picked.rule, [f"For {shown(target.name)}: {sentence}" for sentence in picked.unmet])


def task_of(target: Target) -> Task:
    return Task(target.name, target.kind, target.labels, target.metric, pairs=False)


def coverage_of(decider: Decider, held: HeldOut) -> cut_offs.Coverage:
    """What each cut-off of confidence would give, beside the other parts of the rule."""
    others = dataclasses.replace(decider, rule=dataclasses.replace(decider.rule, min_confidence=None))
    decisions, columns, is_withheld = others.judged(held.logits, held.guesses, held.familiarity)
    is_answered = ~is_withheld
    if (unknown := decider.rule.unknown_label) is not None:
        is_answered &= decisions != decider.answer_labels.index(unknown)
    return cut_offs.coverage(columns["confidence"], decider.kind.is_right(decisions, held.targets), is_answered)


def decisions_without_own_part(decider: Decider, task: Task, held: HeldOut) -> np.ndarray:
    """For scoring the rows that the cut-off for unknown texts was picked on. Each part is cut where the others say."""
    decisions = held.guesses.copy()
    for outside, inside in parts(len(decisions)):
        rule = dataclasses.replace(decider.rule, unknown_below=_unknown_below(decider.rule, task, held, outside))
        judged = dataclasses.replace(decider, rule=rule).judged(held.logits, held.guesses, held.familiarity)
        decisions[inside] = judged[0][inside]
    return decisions


def _unknown_below(rule: Rule, task: Task, held: HeldOut, rows: np.ndarray | slice) -> float:
    assert held.familiarity is not None
    targets = held.targets[rows]
    unknown = (*task.labels, rule.unknown_label).index(rule.unknown_label)
    return cut_offs.unknown_below(held.familiarity[rows], held.guesses[rows] == targets, targets == unknown)


def _for_recall(flags: DecisionFlags, task: Task, thresholds: tuple[float, ...], held: HeldOut, rule: Rule) -> Picked:
    name = str(label_named(flags.positive_label, task))
    label, own = task.labels.index(name), np.array(thresholds or [0.0] * len(task.labels))
    margins = task.rules.margins(held.logits, own, label)[task.rules.has_label(held.targets, label)]
    if (threshold := cut_offs.recall_threshold(margins, flags.target_recall or 0)) is None:
        unmet = (
            f"The {len(margins):,} held-out rows of {shown(name)} cannot support --target_recall="
            f"{flags.target_recall:g}. They support {_rounded_down(cut_offs.most_recall(len(margins))):g}."
        )
        return Picked(dataclasses.replace(rule, min_confidence=_NO_ROW_PASSES), [unmet])
    return Picked(
        dataclasses.replace(rule, review_label=name, review_threshold=round(min(threshold, float(own[label])), 6))
    )


def _rounded_down(share: float) -> float:
    return math.floor(share * 1000) / 1000 if share > 0.99 else math.floor(share * 100) / 100
