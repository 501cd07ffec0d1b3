"""The error that users see, and the notices that they see only once."""

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xltune.predictor.refusals import UserError

__all__ = ["CannotExpress", "Notices", "Question", "UserError", "flag_value", "listed", "log", "shown", "typed"]

log = logging.getLogger("xltune.input")


class CannotExpress(UserError):
    """A model has no equal in the format that it is to be exported to. Its other exports can still be written."""


class Question(UserError):
    """A file can be read in more than one way. `answers` has each piece of advice, with the options that it sets."""

    def __init__(self, problem: str, answers: Mapping[str, Mapping[str, Any]], otherwise: str = "") -> None:
        self.problem, self.answers, self.otherwise = problem, answers, otherwise
        super().__init__(self.advising(answers))

    def advising(self, answers: Iterable[str]) -> str:
        """The message, with only these answers."""
        advice = [*answers]
        joint = ", or " if len(advice) > 2 or any(" " in one for one in advice) else " or "
        return " ".join(filter(None, [self.problem, f"Set {joint.join(advice)}." if advice else "", self.otherwise]))


class Notices:
    """Logs each distinct message once, however many passes are made over a split."""

    def __init__(self, *, silent: bool = False) -> None:
        self._silent = silent
        self._said: set[str] = set()

    def info(self, message: str) -> None:
        self._say(logging.INFO, message)

    def warn(self, message: str) -> None:
        self._say(logging.WARNING, message)

    def _say(self, level: int, message: str) -> None:
        if message not in self._said and not self._silent:
            self._said.add(message)
            log.log(level, "%s", message)


def shown(value: object, width: int = 60) -> str:
    """A value as it appears in a message: quoted, on one line and short."""
    text = repr(value[: width + 1] if isinstance(value, str) else value)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def typed(value: str) -> str:
    """A flag's value as it is typed in a shell."""
    return shlex.quote(value) if value.isprintable() else "$'" + repr(value)[1:-1] + "'"


def flag_value(flag: str, value: object) -> str:
    """A flag with its value, as it is typed in a shell."""
    return f"--{flag}={typed(str(value))}"


def listed(values: Sequence[object], most: int = 12) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(shown(value, 40) for value in values[:most]) + more
