"""A student for a teacher: it reads the same tokens, and answers the same task."""

import dataclasses
from typing import Any

from xltune.model.text_model import TextModel
from xltune.modeling.objectives.classifier import Head
from xltune.modeling.students import student_config
from xltune.settings.groups import DistillationFlags


def student_of(teacher: TextModel, table_shape: tuple[int, int], flags: DistillationFlags) -> TextModel:
    """`table_shape` is that of the teacher's embedding table, which the student starts from."""
    config = student_config(
        architecture=flags.student,
        vocab_size=table_shape[0],
        embedding_size=table_shape[1],
        hidden_size=flags.student_hidden_size,
        pairs=teacher.task.pairs,
        dropout=flags.student_dropout,
    )
    return TextModel(dataclasses.replace(teacher.backbone, config=config), teacher.task, student_head(teacher))


def student_head(teacher: TextModel) -> Head:
    # A student of scores learns them at the size that its teacher did.
    scores: dict[str, Any] = (
        {} if teacher.task.labels else {"scale": teacher.head.scale, "offsets": teacher.head.offsets}
    )
    return Head(
        kind=teacher.head.kind,
        outputs=teacher.head.outputs,
        kernel="student/logit/kernel",
        bias="student/logit/bias",
        dropout=0.0,
        thresholds=teacher.head.thresholds,
        **scores,
    )
