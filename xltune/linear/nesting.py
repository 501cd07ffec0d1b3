"""Whether one target nests in another, as a hazard does in its category."""

import numpy as np

_LEAST_KEPT = 0.97  # the share of rows that must follow their child label's usual parent
_MOST_ERRORS_LEFT = 0.1  # of those that always guessing the most frequent parent would make
_FEWEST_ROWS = 20
_USUAL_SHARE = 0.2  # a child label such as "other" may belong to several parents


def labels_that_go_together(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray | None:
    """From the classes of rows that have both targets: bool [first's labels, second's]. None if neither nests."""
    counts = np.zeros(shape)
    np.add.at(counts, (first, second), 1)
    if (found := _children_in_parents(counts)) is not None:
        return found
    return None if (found := _children_in_parents(counts.T)) is None else found.T


def _children_in_parents(counts: np.ndarray) -> np.ndarray | None:
    """`counts` is [parents, children]. A child with one row would fit any parent, so it shows nothing."""
    together = (counts >= _USUAL_SHARE * counts.sum(0)) | (counts == counts.max(0))
    repeated = counts[:, counts.sum(0) > 1]
    rows = repeated.sum()
    if rows < max(_FEWEST_ROWS, counts.sum() / 2):
        return None
    errors, of_guessing = rows - repeated.max(0).sum(), rows - repeated.sum(1).max()
    return together if errors <= (1 - _LEAST_KEPT) * rows and errors < _MOST_ERRORS_LEFT * of_guessing else None
