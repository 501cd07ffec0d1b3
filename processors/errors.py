"""The error that users see, and the notices that they see only once."""

import logging
import shlex
from collections.abc import Sequence

from xltune.predictor.refusals import UserError

__all__ = ["CannotExpress", "Notices", "UserError", "listed", "log", "shown", "typed"]

log = logging.getLogger("xltune.input")


class CannotExpress(UserError):
    """A model has no equal in the format that it is to be exported to. Its other exports can still be written."""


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


def listed(values: Sequence[object], most: int = 12) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(shown(value, 40) for value in values[:most]) + more
