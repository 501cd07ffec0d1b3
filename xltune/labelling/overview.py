"""What a pool seems to hold: each class's share and typical texts, and the clusters that no name fits."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from xltune.labelling.label_sheets import sheet_bytes
from xltune.labelling.learner import Learner
from xltune.labelling.refining import most_typical, side_by_side
from xltune.predictor.familiarity import unit_length
from xltune.processors import marks

CLASSES = "classes.csv"
_TEXTS, _CHARACTERS = 3, 300
_SHOWN_CLASSES, _SHOWN_MISFITS, _LINE = 12, 3, 100  # on the terminal
# A cluster's fit is its cosine to the nearest name. It is a misfit below this share of a good fit, the upper quartile.
_MISFIT, _FEWEST_ROWS = 0.35, 3
_LEAST_GOOD_FIT = 0.2  # below it the names are no topics, as with "positive", and clusters say nothing of them


@dataclass(frozen=True)
class Group:
    label: str | None  # None: no name fits
    share: float
    texts: list[str]


def overview(learner: Learner) -> list[Group]:
    """The classes and then the misfits, each from the largest down. A misfit's texts also count towards some class."""
    sample, counts = learner.sample, Counter(learner.guesses)

    def group(label: str | None, size: int, rows: np.ndarray) -> Group:
        texts = [" ".join(sample.examples[row].text_a[:_CHARACTERS].split()) for row in rows[:_TEXTS]]
        return Group(label, size / len(sample.examples), texts)

    classes = [
        group(name, counts[name], most_typical(sample.space, learner.probabilities, number, _TEXTS))
        for number, name in enumerate(sample.classes)
    ]
    return sorted(classes, key=lambda one: -one.share) + [group(None, len(rows), rows) for rows in _misfits(learner)]


def as_table(groups: list[Group]) -> bytes:
    names = [f"typical_{number + 1}" for number in range(_TEXTS)]
    rows = [
        {"label": one.label or "", "share": f"{one.share:.4f}", **dict(zip(names, one.texts, strict=False))}
        for one in groups
    ]
    return sheet_bytes(rows, ["label", "share", *names])


def as_lines(groups: list[Group]) -> list[str]:
    classes, misfits = [one for one in groups if one.label], [one for one in groups if not one.label]
    width = min(30, max(len(one.label or "") for one in classes[:_SHOWN_CLASSES]))

    def line(one: Group) -> str:
        whole = f"  {one.share:5.1%}  {one.label or '':{width if one.label else 0}}  {''.join(one.texts[:1])}"
        whole = "".join(filter(str.isprintable, whole))  # a text must not steer the terminal
        return whole if len(whole) <= _LINE else f"{whole[: _LINE - 3]}..."

    lines = ["Each class's guessed share, and a typical text:", *map(line, classes[:_SHOWN_CLASSES])]
    lines += [f"  and {len(classes) - _SHOWN_CLASSES:,} smaller classes"] * (len(classes) > _SHOWN_CLASSES)
    if misfits:
        lines += ["No name fits these clusters well. Add a class, or a description in --labels_file:"]
    return [*lines, *map(line, misfits[:_SHOWN_MISFITS])]


def _misfits(learner: Learner) -> list[np.ndarray]:
    """A cluster in which a person has labelled a row has its name."""
    sample, space = learner.sample, learner.sample.space
    count = min(int(np.clip(2 * len(sample.classes), 25, 300)), len(sample.examples) // 10)
    if count < 2:
        return []
    clusters = space.clusters(count)
    centres = unit_length(np.stack([space.texts[rows].sum(0) for rows in clusters]))
    fits = (centres @ side_by_side(sample.names, space.centres).T).max(1)
    if (good := np.quantile(fits, 0.75)) < _LEAST_GOOD_FIT:
        return []
    named = [row for row, answer in learner.answered.items() if answer.labels and answer.by == marks.PERSON]
    poor = (rows for rows, fit in zip(clusters, fits, strict=True) if fit < _MISFIT * good)
    return [rows for rows in poor if len(rows) >= _FEWEST_ROWS and not np.isin(rows, named).any()]
