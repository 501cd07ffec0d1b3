"""A model's outputs on rows that it did not learn from. A finished model keeps them, to pick cut-offs from later."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xltune.predictor.decision import Decider
from xltune.processors import files
from xltune.runs.kept_arrays import read_arrays, write_arrays

_PARTS = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class HeldOut:
    """Whatever was fitted to these very rows, such as a calibration, was fitted again without each row's own part."""

    data: str  # the fingerprint of their split
    rows: np.ndarray  # their places in it
    digests: np.ndarray | None = None  # of their texts, if they are training rows
    folds: np.ndarray  # of each row. Dev rows are all in fold 0
    targets: np.ndarray
    logits: np.ndarray
    guesses: np.ndarray
    familiarity: np.ndarray | None = None

    @property
    def is_of_folds(self) -> bool:
        return self.digests is not None

    def under(self, decider: Decider) -> "HeldOut":
        """With the guesses of a rule that has a threshold of its own, and the targets as its unknown label has them."""
        rule, held = decider.rule, self
        if rule.review_label is not None:
            held = dataclasses.replace(held, guesses=decider.kind.decide(held.logits, decider.threshold))
        if rule.unknown_label in decider.labels:  # then a label that was not trained on counts as that one
            unknown = decider.labels.index(rule.unknown_label)
            held = dataclasses.replace(
                held, targets=np.where(held.targets < len(decider.labels), held.targets, unknown)
            )
        return held

    def write(self, folder: str, split: str) -> None:
        arrays = {name: np.asarray(value) for name, value in dataclasses.asdict(self).items() if value is not None}
        write_arrays(_path(folder, split), arrays)

    @classmethod
    def stored_in(cls, folder: str) -> dict[str, "HeldOut"]:
        """By split: "train" for the folds of the training rows, "dev", and each `further_split`."""
        further = [
            match[1] for name in files.names_in(folder) if (match := re.fullmatch(r"held_out_(further_\d+)\.npz", name))
        ]
        found = {split: arrays for split in (*further, "train", "dev") if (arrays := read_arrays(_path(folder, split)))}
        return {split: cls(data=str(arrays.pop("data")), **arrays) for split, arrays in found.items()}


def further_split(number: int) -> str:
    """The name under which a further target's outputs are kept."""
    return f"further_{number}"


def parts(rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows outside and inside each part, for fitting on the first and scoring on the second."""
    numbers = np.arange(rows) % _PARTS
    return ((numbers != part, numbers == part) for part in range(min(rows, _PARTS)))


def _path(folder: str, split: str) -> str:
    return files.join(folder, f"held_out_{split}.npz")
