"""How a linear model improves with more rows, and what that says of twice as many."""

from collections.abc import Callable

import numpy as np

from xltune.linear.blocks import Block
from xltune.linear.out_of_fold import ONLY_TEACHES, out_of_fold
from xltune.linear.solver import Labelled

QUARTERS = 4
# An error that fell by a fixed power of the rows would give log 2 / log 3, or 0.63. But the curve flattens: on eleven
# public sets, the next doubling brought about the square root of what the last tripling had.
_NEXT_DOUBLING = 0.5
_FLATTENING = 0.8  # what each further doubling brings, against the one before


def curve(
    block: Block, labelled: Labelled, quarters: np.ndarray, error: Callable[[np.ndarray, np.ndarray], float]
) -> np.ndarray:
    """The error on unseen rows after learning one quarter of the rows, and three. `error` takes logits and targets."""
    present = np.unique(quarters)
    of_one = [out_of_fold(block, labelled, np.where(quarters == one, ONLY_TEACHES, 0)) for one in present]
    targets = np.concatenate([labelled.targets[quarters != one] for one in present])
    return np.array(
        [error(np.concatenate(of_one), targets), error(out_of_fold(block, labelled, quarters), labelled.targets)]
    )


def error_left_by_doubling(errors: np.ndarray, sampled_share: float) -> float:
    """As a share of the error now. The `curve` may be of only a share of the rows."""
    if not (errors[0] > errors[1] and errors[0] > 0):
        return 1.0
    return float((errors[1] / errors[0]) ** (_NEXT_DOUBLING * _FLATTENING ** -np.log2(sampled_share)))
