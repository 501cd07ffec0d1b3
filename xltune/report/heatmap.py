"""Geometry for a confusion matrix with too many classes for a table of counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xltune.report import wording
from xltune.report.classes import Confusion

_SHADES = 5
_MAX_TOOLTIPS = 200
_NAME_LENGTH = 32
_CHARACTER_WIDTH = 6


@dataclass(frozen=True, kw_only=True)
class Heatmap:
    names: list[str]
    cell: int  # pixels
    margin: int  # pixels for the names
    layers: list[tuple[str, int, str]]  # colour class, shade, path data in units of a cell
    notes: list[tuple[int, int, int, str]]  # for the largest cells: column, row, count, tooltip


def shades(matrix: Confusion) -> np.ndarray:
    """[m, m] from 0 (empty) to 5, by the share of the row's examples. The root makes small shares visible."""
    return np.ceil(_SHADES * np.sqrt(matrix.counts / np.maximum(matrix.examples, 1)[:, None])).astype(int)


def heatmap(matrix: Confusion, labels: Sequence[str]) -> Heatmap:
    names = [wording.clip(labels[index], _NAME_LENGTH) for index in matrix.classes]
    levels, diagonal = shades(matrix), np.eye(len(names), dtype=bool)
    layers = [
        (colour, shade, "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(part & (levels == shade))))
        for colour, part in (("main", diagonal), ("wrong", ~diagonal))
        for shade in np.unique(levels[part & (levels > 0)]).tolist()
    ]
    notes = []
    for cell in np.argsort(-matrix.counts, axis=None, kind="stable")[:_MAX_TOOLTIPS].tolist():
        row, column = divmod(cell, len(names))
        if count := int(matrix.counts[row, column]):
            notes.append((column, row, count, f"{names[row]} → {names[column]}: {count:,} of {matrix.examples[row]:,}"))
    return Heatmap(
        names=names,
        cell=int(np.clip(720 // len(names), 11, 36)),
        margin=_CHARACTER_WIDTH * max(map(len, names)) + 16,
        layers=layers,
        notes=notes,
    )
