"""The columns in which xltune notes how a row came by its label, and what they mean for a score."""

import functools
import re
from collections.abc import Mapping

CHOSEN_AS = "chosen_as"  # why the row was put forward for labelling
RANDOM, TYPICAL, UNSURE, SUSPECT = "random", "typical", "unsure", "suspect"
GUIDE = "guide"  # a row of the user's own table whose label went into the guesses, or one that has lost its mark

LABELLED_BY = "labelled_by"
PERSON, LLM, NAMES = "person", "llm", "names"


@functools.lru_cache(maxsize=20_000)
def plain_name(column: str) -> str:
    """In a spreadsheet, "chosen_as" may have become "Chosen as"."""
    return re.sub(r"[\s_-]+", "_", column.strip().lower())


def is_marked_to_teach(cells: Mapping[str, str]) -> bool:
    """Chosen rows are easier or harder than the rest, and a model's labels may be wrong. Neither may give a score."""
    own = {plain_name(name): cell for name, cell in cells.items() if plain_name(name) in (CHOSEN_AS, LABELLED_BY)}
    return own.get(CHOSEN_AS, "").strip().lower() not in ("", RANDOM) or labelled_by(own) != PERSON


def labelled_by(cells: Mapping[str, str]) -> str:
    """A person, unless the row says otherwise."""
    by = next((cell.strip().lower() for name, cell in cells.items() if plain_name(name) == LABELLED_BY), "")
    return by if by in (LLM, NAMES) else PERSON
