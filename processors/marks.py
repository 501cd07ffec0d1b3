"""The columns in which xltune notes how a row came by its label, and what they mean for a score."""

import functools
import re
from collections.abc import Mapping

CHOSEN_AS = "chosen_as"  # why the row was put forward for labelling
RANDOM, TYPICAL, UNSURE, SUSPECT = "random", "typical", "unsure", "suspect"
GUIDE = "guide"  # a row of the user's own table, whose label went into the guesses for other rows

LABELLED_BY = "labelled_by"
PERSON, LLM, NAMES = "person", "llm", "names"


@functools.lru_cache(maxsize=20_000)
def plain_name(column: str) -> str:
    """In a spreadsheet, "chosen_as" may have become "Chosen as"."""
    return re.sub(r"[\s_-]+", "_", column.strip().lower())


def is_marked_to_teach(cells: Mapping[str, str]) -> bool:
    """Chosen rows are easier or harder than the rest, and a model's labels may be wrong. Neither may give a score."""
    own = {plain_name(name): cell for name, cell in cells.items() if plain_name(name) in (CHOSEN_AS, LABELLED_BY)}
    chosen_as, by = (own.get(name, "").strip().lower() for name in (CHOSEN_AS, LABELLED_BY))
    return chosen_as not in ("", RANDOM) or by in (LLM, NAMES)
