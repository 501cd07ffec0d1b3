"""What the page's tabs share: the questions that wait, and the answers. Its methods may be called from any thread."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xltune.labelling.annotation_file import AnnotationFile
from xltune.labelling.answers import Answer
from xltune.predictor.reading import tidied
from xltune.processors import Example, UserError, limits
from xltune.processors.duplicates import text_digest
from xltune.processors.errors import listed
from xltune.processors.labels import label_key, label_name

_SHOWN_CHARACTERS = 20_000


@dataclass(frozen=True)
class Question:
    example: Example
    chosen_as: str
    likeliest: Sequence[str]  # labels, the model's guess first
    current: Sequence[str] = ()  # the labels that the user's table gives it

    @cached_property
    def key(self) -> bytes:
        return text_digest(self.example)


class Sitting:
    """Each tab holds a question of its own, so that two tabs never answer the same one."""

    def __init__(self, file: AnnotationFile, classes: dict[str, str]) -> None:
        self.has_changed, self.is_finished = threading.Event(), threading.Event()
        self._file, self._classes, self._lock = file, dict(classes), threading.RLock()
        self._waiting: Sequence[Question] = ()
        self._held: dict[str, Question] = {}
        self._history: dict[str, list[Question]] = defaultdict(list)
        self._status: Sequence[str] = ()
        self._is_last = False
        self._keyed: tuple[list[Answer] | None, dict[bytes, Answer]] = None, {}

    def answers(self) -> list[Answer]:
        with self._lock:
            return self._file.answers()

    def offer(self, questions: Iterable[Question], status: Sequence[str], *, is_last: bool) -> None:
        """The best next questions, in place of those that wait. `is_last`: there are no others."""
        with self._lock:
            self._waiting, self._status, self._is_last = [*questions], status, is_last

    def view(self, tab: str) -> dict[str, Any]:
        """What that tab is to show."""
        with self._lock:
            question, answered = self._question_of(tab), self._answered()
            labels = {**self._classes, **{name: "" for one in answered.values() for name in one.labels}} | self._classes
            return {
                "question": question
                and {
                    "key": question.key.hex(),
                    "text": question.example.text_a[:_SHOWN_CHARACTERS],
                    "is_cut": len(question.example.text_a) > _SHOWN_CHARACTERS,
                    "likeliest": question.likeliest,
                    "current": question.current,
                },
                "is_done": not question and self._is_last,
                "labels": [*labels.items()],
                "answered": sum(bool(one.labels) for one in answered.values()),
                "can_undo": bool(self._history.get(tab)),
                "status": self._status,
            }

    def answer(self, tab: str, key: str, labels: Sequence[str]) -> None:
        """Returns once it is on disk. No labels skip the text, and an unknown one is added."""
        with self._lock:
            earlier = next((one for own, one in self._answered().items() if own.hex() == key), None)
            if earlier:
                said = f"as {listed(earlier.labels)}" if earlier.labels else "with a skip"
                raise UserError(f"That text was already answered {said}, in another tab. That answer stands.")
            questions = (*self._held.values(), *self._waiting)
            if not (question := next((one for one in questions if one.key.hex() == key), None)):
                raise UserError("That text is from before xltune was started again, so it was not answered.")
            names = tuple(dict.fromkeys(map(self._name, labels)))
            self._file.add(Answer(question.example, names, question.chosen_as), question.likeliest[0])
            self._classes |= {name: "" for name in names if name not in self._classes}
            self._history[tab].append(question)
            self.has_changed.set()

    def undo(self, tab: str) -> None:
        """Takes back that tab's last answer, and asks its question again."""
        with self._lock:
            if history := self._history.get(tab):
                self._file.remove(history[-1].key)
                self._held[tab] = history.pop()
                self.has_changed.set()

    def _question_of(self, tab: str) -> Question | None:
        answered = self._answered()
        self._held = {own: one for own, one in self._held.items() if one.key not in answered}
        if tab not in self._held:
            taken = {one.key for one in self._held.values()}
            free = (one for one in self._waiting if one.key not in answered and one.key not in taken)
            # At the very end, a question that another tab holds is shared, as that tab may have been closed.
            if question := next(free, None) or (next(iter(self._held.values()), None) if self._is_last else None):
                self._held[tab] = question
        return self._held.get(tab)

    def _answered(self) -> dict[bytes, Answer]:
        if (answers := self._file.answers()) is not self._keyed[0]:
            self._keyed = answers, {text_digest(answer.example): answer for answer in answers}
        return self._keyed[1]

    def _name(self, typed: str) -> str:
        if typed in self._classes:
            return typed
        name = label_name(tidied(typed))
        if not name or len(name) > limits.LABEL_CHARS or len(self._classes) >= limits.LABELS:
            raise UserError(
                f"A label has 1 to {limits.LABEL_CHARS:,} characters, and there may be {limits.LABELS:,} labels."
            )
        return next((known for known in self._classes if label_key(known) == label_key(name)), name)
