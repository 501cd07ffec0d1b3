"""The kinds of task. A new kind is one module here and one entry in `KINDS`."""

from processors.kinds.base import TaskKind
from processors.kinds.classification import Classification
from processors.kinds.multilabel import MultiLabel
from processors.kinds.regression import Regression

KINDS: dict[str, TaskKind] = {kind.name: kind for kind in (Classification(), Regression(), MultiLabel())}

__all__ = ["KINDS", "TaskKind"]
