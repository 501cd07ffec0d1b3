"""The signs that texts have drifted from the training texts. drift.json and the server's metrics count the same."""

from collections.abc import Mapping

import numpy as np

UNFAMILIAR_BELOW = 0.1  # of familiarity, so this is also the share of texts like the training texts that are unfamiliar


def signs_of(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """From the columns of some answers: which rows are `unfamiliar`, if the model can tell, and which need review."""
    unfamiliar = {"unfamiliar": columns["familiarity"] < UNFAMILIAR_BELOW} if "familiarity" in columns else {}
    return unfamiliar | {"needs_review": columns["needs_review"]}
