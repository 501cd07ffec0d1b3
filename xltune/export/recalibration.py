"""Gives an int8 or trimmed model a calibration, a familiarity and cut-offs of its own.

Those of the exact model came from rows that it had not learnt. Most runs have since learnt from those very rows, so
the smaller model cannot be tried on them. But how the two differ can be measured on any texts, without labels. The
steady part is undone. The rest is noise, which is added to the kept outputs of the held-out rows before cut-offs are
picked again.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.export.onnx_graph import Graph
from xltune.model.trained import Trained
from xltune.predictor.decision import Decider, Rule
from xltune.predictor.familiarity import Familiarity, all_signs
from xltune.predictor.reading import Batch
from xltune.scoring.goals import Goals, Picked, pick_further_rule, pick_rule
from xltune.scoring.held_out import HeldOut, further_split

_DOUBT = 10  # a line is fitted as if so many further rows had shown no change
_DRAWS, _ALIKE_ROWS = 15, 25
_CUT_OFFS = ("min_confidence", "unknown_below", "review_threshold")


@dataclass(frozen=True)
class Line:
    slope: np.ndarray
    offsets: np.ndarray  # one for each column

    @classmethod
    def fitted(cls, x: np.ndarray, y: np.ndarray) -> "Line":
        """From `x` to `y`, both [rows, columns], by least squares."""
        trust, centred = len(x) / (len(x) + _DOUBT), x - x.mean(0)
        change = trust * np.sum(centred * (y - x)) / (np.sum(centred**2) or 1)
        return cls(np.array(1 + change, x.dtype), (trust * (y - x).mean(0) - change * x.mean(0)).astype(x.dtype))

    def at(self, x: np.ndarray) -> np.ndarray:
        return self.slope * x + self.offsets


def corrected(graph: Graph, rough: Batch, exact: Batch) -> tuple[Graph, Batch]:
    """The graph, ending in the line from each of its outputs to the exact model's average; and its new outputs.

    For logits that is a temperature and a bias for each label. So a confidence of 0.9 means what it meant before.
    """
    lines = {name: Line.fitted(rough[name], exact[name]) for name in graph.outputs}
    new = dataclasses.replace(graph, nodes=[], prefix="corrected")
    for node in graph.nodes:
        if line := lines.get(name := node.outputs[0]):
            new.nodes.append(dataclasses.replace(node, outputs=(f"rough_{name}",)))
            new.add("Add", new.add("Mul", f"rough_{name}", line.slope), line.offsets, name=name)
        else:
            new.nodes.append(node)
    return new, {name: line.at(rough[name]) for name, line in lines.items()}


def own_familiarity(familiarity: Familiarity, outputs: Batch, exact: Batch) -> Familiarity:
    """Noise takes every vector a little away from the prototypes, so the held-out rows' quantiles move with it."""

    def totals(of: Batch) -> np.ndarray:
        signs = all_signs(familiarity.region.signs(of["embedding"]), of["logits"], familiarity.known)
        return (signs @ familiarity.weights)[:, None]

    moved = Line.fitted(totals(exact), totals(outputs)).at(familiarity.quantiles)
    return dataclasses.replace(familiarity, quantiles=np.sort(moved))


def recalibrated(trained: Trained, goals: Goals | None, outputs: Batch, exact: Batch) -> Trained:
    """With the familiarity and the cut-offs of a model that gives `outputs` where this one gives `exact`."""
    familiarity = trained.familiarity and own_familiarity(trained.familiarity, outputs, exact)
    if not goals:
        return dataclasses.replace(trained, familiarity=familiarity)
    task, table, held = trained.model.task, trained.table, goals.held.get("dev") or goals.held["train"]
    first = dataclasses.replace(trained.decider, threshold=trained.model.thresholds(trained.threshold))
    pick = functools.partial(pick_rule, goals.flags, task, trained.model.head.thresholds)
    rule = _own_rule(first, pick, held, outputs["logits"], exact["logits"])
    if table and table.further:
        further, logits = [], zip(table.by_target(outputs["further"]), table.by_target(exact["further"]), strict=True)
        for number, (target, both) in enumerate(zip(table.further, logits, strict=True)):
            pick = functools.partial(pick_further_rule, goals.flags, target)
            own = _own_rule(target.decider, pick, goals.held[further_split(number)], *both)
            further.append(dataclasses.replace(target, rule=own))
        table = dataclasses.replace(table, further=tuple(further))
    return dataclasses.replace(trained, familiarity=familiarity, rule=rule, table=table)


def _own_rule(
    decider: Decider, pick: Callable[[HeldOut], Picked], held: HeldOut, logits: np.ndarray, exact: np.ndarray
) -> Rule:
    """Each cut-off is the median over several draws of noise. One that the user set stays.

    A held-out row gets the noise of a text of about its confidence, since a model that is unsure is easier to sway.
    """
    kind, thresholds, rng = decider.kind, decider.threshold, np.random.default_rng(0)
    if not decider.labels:  # scores have no cut-offs
        return decider.rule

    def confidences(of: np.ndarray) -> np.ndarray:
        return kind.columns(of, kind.decide(of, thresholds))["confidence"]

    order = np.argsort(sure := confidences(exact))
    noise, alike = (logits - exact)[order], min(_ALIKE_ROWS, len(order))
    firsts = np.clip(np.searchsorted(sure[order], confidences(held.logits)) - alike // 2, 0, len(order) - alike)

    def disturbed() -> HeldOut:
        moved = held.logits + noise[firsts + rng.integers(alike, size=len(firsts))]
        before, after = (kind.decide(one, thresholds) for one in (held.logits, moved))
        # The kept guesses were made with thresholds that were fitted without their rows, so they stand if they can.
        return dataclasses.replace(held, logits=moved, guesses=np.where(before == after, held.guesses, after))

    usual, rules = pick(held).rule, [pick(disturbed()).rule for _ in range(_DRAWS)]
    names = [name for name in _CUT_OFFS if getattr(decider.rule, name) == getattr(usual, name)]
    drawn = {name: [getattr(rule, name) for rule in rules] for name in names}
    medians: dict[str, Any] = {name: float(np.median(values)) for name, values in drawn.items() if None not in values}
    return dataclasses.replace(decider.rule, **medians)
