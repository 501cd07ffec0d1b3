"""How the result depends on the length of the text."""

from dataclasses import dataclass

import numpy as np

_BANDS = 6
_MIN_BAND_EXAMPLES = 20


@dataclass(frozen=True, kw_only=True)
class Band:
    shortest: int
    longest: int
    truncated: bool
    examples: int
    value: float  # the mean of its rows' scores


def bands(values: np.ndarray, lengths: np.ndarray, limit: int) -> list[Band]:
    """Groups of about equal size, shortest texts first. No group mixes whole and truncated texts."""
    size = max(len(lengths) / _BANDS, _MIN_BAND_EXAMPLES)
    edges = [limit]  # a band includes its upper edge
    for side in (lengths[lengths <= limit], lengths[lengths > limit]):
        if (count := round(len(side) / size)) > 1:
            edges.extend(np.quantile(side, np.arange(1, count) / count, method="lower"))
    groups = np.searchsorted(np.unique(edges), lengths)
    return [
        Band(
            shortest=int(lengths[members].min()),
            longest=int(lengths[members].max()),
            truncated=bool(lengths[members][0] > limit),
            examples=int(members.sum()),
            value=float(values[members].mean()),
        )
        for members in (groups == group for group in np.unique(groups))
    ]
