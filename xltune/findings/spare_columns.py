"""The columns of a table besides its text and its labels, and whether they would help a model."""

import contextlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from xltune.linear.column_fit import fit_columns
from xltune.linear.solver import Labelled
from xltune.predictor.feature_values import BadValue, Feature, Value
from xltune.processors import Example
from xltune.processors.feature_kinds import as_written_in, kind_of

_MOST_COLUMNS = 100
_LEAST_EFFECT = 0.1  # of the most telling column's
_MEASURED_ROWS = 300


@dataclass(frozen=True)
class Column:
    feature: Feature
    values: list[Value]


def spare_columns(examples: Sequence[Example], taken: Collection[str]) -> list[Column]:
    """Those that could be features: they are of one kind, can be read, and vary. A category must also repeat."""
    found = []
    names = [name for name in dict.fromkeys(name for one in examples for name in one.row.cells) if name not in taken]
    for name in names[:_MOST_COLUMNS]:
        cells = [one.row.cells.get(name, "") for one in examples]
        with contextlib.suppress(BadValue):
            feature = as_written_in(counts := Counter(cells), Feature(name, kind_of(name, counts)))
            distinct = len(set(values := [*map(feature.read, cells)]))
            if distinct > 1 and (feature.kind != "category" or distinct < 0.95 * sum(v is not None for v in values)):
                found.append(Column(feature, values))
    return found


def helpful_columns(
    columns: Sequence[Column], of_text: np.ndarray, labelled: Labelled, folds: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """The names of those that a fit makes use of, if it beats the text alone, and its logits."""
    rows, kind = [*zip(*(column.values for column in columns), strict=True)], labelled.task.rules
    fitted = fit_columns([one.feature for one in columns], rows, of_text, labelled, folds, np.arange(len(rows)))
    rows, of_text = rows[:_MEASURED_ROWS], of_text[:_MEASURED_ROWS]
    whole, effects = fitted.model.logits(of_text, rows, kind), []
    for place, encoding in enumerate(fitted.model.encodings):
        without = [(*row[:place], encoding.typical, *row[place + 1 :]) for row in rows]
        effects.append((whole - fitted.model.logits(of_text, without, kind)).std(0).mean())
    used = [
        one.feature.name for one, effect in zip(columns, effects, strict=True) if effect > _LEAST_EFFECT * max(effects)
    ]
    return used if fitted.parts else [], fitted.logits
