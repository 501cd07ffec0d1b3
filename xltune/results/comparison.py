"""Teacher and student, side by side."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from processors import files
from xltune.evaluation.scores import Scored
from xltune.model.text_model import TextModel
from xltune.report import Contender

COMPARISON = "comparison.json"


@dataclass(frozen=True)
class Comparison:
    teacher: str  # its fingerprint
    metric: str
    models: list[Contender]  # the teacher first

    @classmethod
    def read(cls, folder: str) -> "Comparison | None":
        if not (stored := files.read_stamp(files.join(folder, COMPARISON))):
            return None
        return cls(stored["teacher"], stored["metric"], [Contender(**fields) for fields in stored["models"]])

    def write(self, folder: str) -> None:
        files.write_json(files.join(folder, COMPARISON), dataclasses.asdict(self))

    def as_table(self) -> str:
        rows = [("", self.metric.removeprefix("eval_"), "agreement", "parameters", "texts/s")]
        for one in self.models:
            agreement = "" if one.agreement is None else f"{one.agreement:.3f}"
            speed = f"{one.texts_per_second or 0:,.0f}"
            rows.append((one.name, f"{one.score:.4f}", agreement, f"{one.parameters:,}", speed))
        return "\n".join(f"  {name:<16}" + "".join(f"{cell:>13}" for cell in cells) for name, *cells in rows)


def compare(teacher: TextModel, manifest: Mapping[str, Any], student: Scored, speed: float) -> Comparison:
    """The student was scored on the dump's dev split, which holds the teacher's logits."""
    task, trained, their_logits = teacher.task, student.trained, student.split.store.columns()["logit"]
    theirs, ours = trained.decide(their_logits), trained.decide(student.logits)
    if task.rules.has_labels:
        agreement: float | None = float((theirs == ours).reshape(len(ours), -1).all(1).mean())
    else:
        agreement = task.rules.score(student.logits, theirs).get("eval_pearsonr")

    def contender(name: str, model: TextModel, logits: np.ndarray, agreement: float | None, speed: float) -> Contender:
        return Contender(
            name=name,
            score=task.rules.score(logits, student.targets, trained.thresholds).get(task.metric, 0.0),
            agreement=agreement,
            parameters=sum(math.prod(spec.shape) for spec in model.network.specs.values()),
            texts_per_second=speed,
        )

    models = [
        contender(f"{teacher.backbone.title} teacher", teacher, their_logits, None, manifest["texts_per_second"]),
        contender(trained.model.backbone.title, trained.model, student.logits, agreement, speed),
    ]
    return Comparison(manifest["teacher"], task.metric, models)
