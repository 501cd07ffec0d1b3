"""Teacher and student, side by side."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from xltune.data.store import Store
from xltune.model.text_model import Backbone, TextModel
from xltune.modeling.specs import parameter_count
from xltune.processors import files
from xltune.runs.portable_files import description_in
from xltune.runs.run_record import RunRecord
from xltune.scoring.outcome import Outcome
from xltune.scoring.verdict import Contender
from xltune.training.evaluation import Scored

COMPARISON = "comparison.json"


@dataclass(frozen=True)
class Distilled:
    folder: str
    scored: Scored
    record: RunRecord
    transfer_set: Store

    def sample(self, rows: int) -> Store:
        return self.transfer_set.subset(self.transfer_set.sampled_rows(rows, 0))


@dataclass(frozen=True)
class Comparison:
    teacher: str  # its fingerprint
    metric: str
    models: list[Contender]  # the teacher first
    student: str = ""  # the fingerprint of the first student

    @classmethod
    def read(cls, folder: str) -> "Comparison | None":
        if not (stored := files.read_stamp(files.join(folder, COMPARISON))):
            return None
        models = [Contender(**fields) for fields in stored["models"]]
        return cls(stored["teacher"], stored["metric"], models, stored.get("student", ""))

    @classmethod
    def of_students(cls, folders: Iterable[str], teacher: str, export: str) -> "Comparison | None":
        """That teacher beside each of its students. Students of one kind are told apart by their folders.

        `export` is where the teacher's export would be.
        """
        found = {folder: one for folder in folders if (one := cls.read(folder)) and one.teacher == teacher}
        if not found:
            return None
        names = [one.models[1].name for one in found.values()]
        students = [
            dataclasses.replace(
                _with_portable(one.models[1], description_in(files.join(folder, "export"), one.student)),
                name=name if names.count(name) == 1 else files.name_of(folder),
            )
            for (folder, one), name in zip(found.items(), names, strict=True)
        ]
        first = next(iter(found.values()))
        own = _with_portable(first.models[0], description_in(export, teacher))
        return dataclasses.replace(first, models=[own, *students])

    def write(self, folder: str) -> None:
        files.write_json(files.join(folder, COMPARISON), dataclasses.asdict(self))

    def as_table(self) -> str:
        rows = [("", self.metric.removeprefix("eval_"), "agreement", "parameters", "texts/s")]
        for one in self.models:
            agreement = "" if one.agreement is None else f"{one.agreement:.3f}"
            speed = f"{one.texts_per_second or 0:,.0f}"
            rows.append((one.name, f"{one.score:.4f}", agreement, f"{one.parameters:,}", speed))
        lines = [f"  {name:<20}" + "".join(f"{cell:>13}" for cell in cells) for name, *cells in rows]
        return "\n".join([*lines, "  Agreement is with the teacher's answers. These speeds are in TensorFlow."])


def _with_portable(model: Contender, description: Mapping[str, Any]) -> Contender:
    size, speed = description.get("megabytes"), description.get("texts_per_second")
    return dataclasses.replace(model, portable_megabytes=size, portable_texts_per_second=speed)


def student_title(backbone: Backbone) -> str:
    if backbone.is_student:
        return backbone.title
    return f"{getattr(backbone.config, backbone.family.layers_field)}-layer student"


def compare_with_teacher(teacher: TextModel, manifest: Mapping[str, Any], student: Scored, speed: float) -> Comparison:
    """The student was scored on the dump's dev split, which holds the teacher's logits."""
    task, trained, their_logits = teacher.task, student.trained, student.split.store.columns()["logit"]
    theirs = task.rules.decide(their_logits, teacher.thresholds(trained.threshold))
    ours = dataclasses.replace(student.outcome, decisions=student.held.guesses)

    def contender(name: str, model: TextModel, own: Outcome, agreement: float | None, speed: float) -> Contender:
        return Contender(
            name=name,
            score=own.scores().get(task.metric, 0.0),
            agreement=agreement,
            parameters=parameter_count(model.network.specs.values()),
            texts_per_second=speed,
        )

    models = [
        contender(
            f"{teacher.backbone.title} teacher",
            teacher,
            dataclasses.replace(ours, logits=their_logits, decisions=theirs),
            None,
            manifest["texts_per_second"],
        ),
        contender(
            student_title(trained.model.backbone),
            trained.model,
            ours,
            task.rules.agreement(ours.decisions, theirs),
            speed,
        ),
    ]
    return Comparison(manifest["teacher"], task.metric, models, trained.logits_fingerprint)
