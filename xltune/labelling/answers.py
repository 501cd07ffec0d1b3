"""What someone said of a text, and the seeded order in which texts come up."""

import hashlib
from dataclasses import dataclass

from xltune.processors import Example, marks
from xltune.processors.duplicates import text_digest

RANDOM_EVERY = 4  # one in so many rows that a person labels is drawn at random
FEWEST_TESTING_ROWS = 10  # that a score is given for


@dataclass(frozen=True)
class Answer:
    example: Example
    labels: tuple[str, ...]  # none: the text was skipped
    chosen_as: str = ""  # see `processors.marks`. Empty for a row of the user's own table.
    by: str = marks.PERSON
    was_skipped: bool = False  # by a person, so that this answer of a model's stands

    @property
    def was_shown(self) -> bool:
        """Whether a person has had the text. Then it is not put to them again."""
        return self.by == marks.PERSON or self.was_skipped

    @property
    def tests(self) -> bool:
        """Whether a score may come from it. Then its label goes into no other row's guess."""
        return bool(self.labels) and self.by == marks.PERSON and self.chosen_as in ("", marks.RANDOM)

    @property
    def guides(self) -> bool:
        return bool(self.labels) and not self.tests


def lot(example: Example, seed: int) -> int:
    """A random number that depends on nothing but the text and the seed."""
    return int.from_bytes(hashlib.blake2b(f"{seed}:".encode() + text_digest(example), digest_size=8).digest(), "big")
