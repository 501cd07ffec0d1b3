"""What the user sees on standard error: log lines and progress."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any

log = logging.getLogger("xltune")
_QUIET_SECONDS = 30  # the longest that a log file goes without a line of progress


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said_of_input: set[str] = set()  # a call may open its files twice, first to check them

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if record.name == "xltune.input":
            if record.getMessage() in self._said_of_input:
                return
            self._said_of_input.add(record.getMessage())
        tqdm.write(self.format(record), file=sys.stderr)  # above the bar, not through it
        sys.stderr.flush()


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    """For the length of a call. A level that the user set on the `xltune` logger is kept."""
    handler, level, propagate = _Handler(), log.level, log.propagate
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def quiet() -> contextlib.AbstractContextManager[None]:
    """For trials, whose progress and findings the real work will show."""
    return _logging_from(logging.ERROR)


def warnings_only() -> contextlib.AbstractContextManager[None]:
    """Unless the user has set a level."""
    return _logging_from(log.level or logging.WARNING)


@contextlib.contextmanager
def _logging_from(least: int) -> Iterator[None]:
    level = log.level
    log.setLevel(least)
    try:
        yield
    finally:
        log.setLevel(level)


def in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


class Progress(contextlib.AbstractContextManager):
    """A bar on a terminal or in a notebook. Elsewhere a line every `every` units, and at least every half minute."""

    def __init__(self, title: str, total: int, *, unit: str, start: int = 0, every: int | None = None) -> None:
        self._title, self._total, self._unit, self._every = title, total, unit, every
        self._start = self._done = start
        self._began = self._spoke = time.monotonic()
        self._bar, self._warm = None, False
        if log.isEnabledFor(logging.INFO) and (sys.stderr.isatty() or in_notebook()):
            from tqdm import tqdm

            keep = every is not None
            self._bar = tqdm(
                desc=title,
                total=total,
                initial=start,
                unit=unit,
                leave=keep,
                delay=0 if keep else 2,
                dynamic_ncols=True,
            )

    def advance(self, count: int, note: str = "") -> None:
        before, self._done, now = self._done, self._done + count, time.monotonic()
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
            return
        due = self._every and (self._done // self._every > before // self._every or self._done == self._total)
        if due or now - self._spoke > _QUIET_SECONDS:
            self._spoke, left = now, (now - self._began) / (self._done - self._start) * (self._total - self._done)
            parts = (f"{self._title}: {self._unit} {self._done:,}/{self._total:,}", note, f"{duration(left)} left")
            log.info(", ".join(filter(None, parts)))
        if not self._warm:  # the first unit includes building the graph, so the estimate starts again after it
            self._warm, self._start, self._began = True, self._done, now

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()
