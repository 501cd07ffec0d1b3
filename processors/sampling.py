"""A random part of a split that is too large to hold."""

import heapq
import random

from xltune.processors.corpus import Example, Stream

_ROW_COST = 100  # a row counts as this many characters more, so that short rows are bounded too
_CELL_COST = 10  # and so does each further cell of a wide table


def sample_by_size(stream: Stream, characters: int, seed: int) -> tuple[list[Example], int]:
    """As many random rows as fit in that size, in file order, and the number of all rows. Reads the split once."""
    rng, size, total = random.Random(seed), 0, 0
    kept: list[tuple[float, int, Example]] = []
    highest = 1.0  # a row with a higher draw has already been dropped, so no such row is taken again
    for total, example in enumerate(stream(), 1):
        if (draw := rng.random()) < highest:
            heapq.heappush(kept, (-draw, total, example))
            size += _size(example)
        while size > characters and len(kept) > 1:
            negated, _, dropped = heapq.heappop(kept)
            highest, size = -negated, size - _size(dropped)
    return [example for _, _, example in sorted(kept, key=lambda item: item[1])], total


def _size(example: Example) -> int:
    return len(example.text_a) + len(example.text_b or "") + _ROW_COST + _CELL_COST * max(0, len(example.row.cells) - 3)
