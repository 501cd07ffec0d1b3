"""One module a stage. A stage does nothing unless the call asks for it, and `xltune.pipeline` passes its result on.

A stage that can foresee a mistake also has a `check_` function, which runs before any long work.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # --do_inspect is a stage too, and does without TensorFlow
    from xltune.model.opening import Origin
    from xltune.model.text_model import TextModel
    from xltune.model.trained import Trained
    from xltune.runs.plan.call_plan import Plan
    from xltune.runs.texts import Texts
    from xltune.settings.parsing import Settings
    from xltune.training.engine import Engine
    from xltune.training.fine_tuning import FineTuning
    from xltune.training.frozen_vectors import FrozenVectors
    from xltune.training.scorer import Scorer
    from xltune.training.splits import Splits


@dataclass
class Summary:
    """What the stages have to tell."""

    results: dict[str, Any] = field(default_factory=dict)  # what `xltune.run` returns
    lines: list[str] = field(default_factory=list)  # the last ones on the terminal
    written: dict[str, str] = field(default_factory=dict)  # what the user may want to open, by what it is
    of_model: list[str] = field(default_factory=list)  # those paths that another model would make differently
    what_next: list[str] = field(default_factory=list)  # at most three lines, which end the call
    is_unfinished: bool = False  # training was stopped before its end

    def wrote(self, title: str, path: str, *, of_model: bool = True) -> None:
        self.written[title] = path
        self.of_model += [path] if of_model else []

    def closing(self, duration: str) -> str:
        """The last message of a call that took so long."""
        paths = [f"{what}: {path}" for what, path in self.written.items()]
        return "\n".join([f"\nFinished in {duration}.", *self.lines, *paths])


@dataclass(frozen=True, kw_only=True)
class Call:
    """What every stage is handed. A part is None if the call has no use for it."""

    plan: "Plan"
    engine: "Engine"
    scorer: "Scorer"
    vectors: "FrozenVectors"
    texts: "Texts"
    origin: "Origin | None" = None  # what training starts from
    model: "TextModel | None" = None
    splits: "Splits | None" = None
    training: "FineTuning | None" = None
    trained: "Trained | None" = None  # the model that answers, if the call does not train
    summary: Summary = field(default_factory=Summary)

    @property
    def settings(self) -> "Settings":
        return self.plan.settings

    @property
    def is_chief(self) -> bool:
        return self.engine.workers.is_chief
