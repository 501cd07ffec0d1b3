"""The columns in which xltune notes how a row came by its label, and what they mean for a score."""

from collections.abc import Mapping

CHOSEN_AS = "chosen_as"  # why the row was put forward for labelling
RANDOM, TYPICAL, UNSURE, SUSPECT = "random", "typical", "unsure", "suspect"
GUIDE = "guide"  # a row of the user's own table, whose label went into the guesses for other rows

LABELLED_BY = "labelled_by"
PERSON, LLM, NAMES = "person", "llm", "names"


def is_marked_to_teach(cells: Mapping[str, str]) -> bool:
    """Chosen rows are easier or harder than the rest, and a model's labels may be wrong. Neither may give a score."""
    chosen_as, by = (cells.get(name, "").strip().lower() for name in (CHOSEN_AS, LABELLED_BY))
    return chosen_as in (TYPICAL, UNSURE, SUSPECT, GUIDE) or by in (LLM, NAMES)
