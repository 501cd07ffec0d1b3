"""The kinds of task. A new kind is one module here and one entry in `KINDS`."""

from xltune.predictor.kinds.classification import Classification
from xltune.predictor.kinds.multilabel import MultiLabel
from xltune.predictor.kinds.regression import Regression
from xltune.predictor.kinds.task_kind import TaskKind

KINDS: dict[str, TaskKind] = {kind.name: kind for kind in (Classification(), Regression(), MultiLabel())}

__all__ = ["KINDS", "TaskKind"]
