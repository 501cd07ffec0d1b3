"""How each kind of student is trained unless the flags say otherwise, and which kind `--student=auto` takes."""

import dataclasses
import logging
from dataclasses import dataclass

import numpy as np

from xltune.data.store import Store
from xltune.distillation.ngram_student import NGramStudent
from xltune.distillation.teacher import Teacher
from xltune.model.text_model import TextModel
from xltune.modeling.objectives.classifier import Distillation
from xltune.settings.groups import DistillationFlags, TrainingFlags

log = logging.getLogger("xltune")
_WARMUP = 0.05
_LEAST_KEPT = 0.95  # of the teacher's score


@dataclass(frozen=True, kw_only=True)
class _Schedule:
    batch_size: int
    learning_rate: float
    epochs: int
    fewest_steps: int


_FROM_SCRATCH = _Schedule(batch_size=64, learning_rate=1e-3, epochs=3, fewest_steps=600)
_FROM_LAYERS = _Schedule(batch_size=32, learning_rate=3e-4, epochs=3, fewest_steps=100)
_USUAL_WIDTH = 384  # of an encoder that takes that rate; a wider one takes less


def with_defaults(flags: DistillationFlags) -> DistillationFlags:
    """A transformer's default rate stays unset, since it depends on the teacher."""
    if flags.student in ("transformer", "auto"):
        return dataclasses.replace(flags, distill_batch_size=flags.distill_batch_size or _FROM_LAYERS.batch_size)
    rate = _FROM_SCRATCH.learning_rate if flags.distill_learning_rate is None else flags.distill_learning_rate
    size = flags.distill_batch_size or _FROM_SCRATCH.batch_size
    return dataclasses.replace(flags, distill_batch_size=size, distill_learning_rate=rate)


def training_flags(flags: DistillationFlags, student: TextModel, rows: int, seed: int) -> TrainingFlags:
    """`flags` has been through `with_defaults`."""
    is_encoder = not student.backbone.is_student
    schedule, rate = _FROM_LAYERS if is_encoder else _FROM_SCRATCH, flags.distill_learning_rate
    size = flags.distill_batch_size or schedule.batch_size
    if rate is None:
        rate = schedule.learning_rate * min(1.0, _USUAL_WIDTH / student.backbone.config.width)
    return TrainingFlags(
        train_batch_size=size,
        learning_rate=rate,
        train_steps=flags.distill_steps or max(schedule.fewest_steps, schedule.epochs * rows // size),
        warmup_proportion=_WARMUP,
        adam_epsilon=1e-8,
        adam_bias_correction=True,
        frozen_layers=0 if is_encoder else None,
        seed=seed,
    )


def loss_of(flags: DistillationFlags, student: TextModel) -> Distillation:
    usual = student.task.rules.distillation_temperature
    return Distillation(alpha=flags.distill_alpha, temperature=flags.distill_temperature or usual)


def ngrams_suffice(teacher: Teacher, student: NGramStudent, dev: Store) -> bool:
    """Whether the n-gram student keeps enough of the teacher's score.

    Among classes, an answer scores the probability that the teacher gives it. On a hundred dev rows that varies a
    third as much as the share of right answers does.
    """
    task, columns = teacher.model.task, dev.columns()

    def score(model: TextModel, logits: np.ndarray) -> float:
        guesses = task.rules.decide(logits, model.thresholds(0.0))
        if task.rules.classes(guesses) is not None:
            return task.rules.columns(columns["logit"], guesses)["confidence"].mean()
        return task.rules.score(logits, columns["label_ids"], guesses).get(task.metric, 0.0)

    theirs = score(teacher.model, columns["logit"])
    kept = score(student.model, student.dev_logits) / theirs if theirs > 0 else 1.0
    suffice = bool(kept >= _LEAST_KEPT) or not teacher.model.head.scale  # then the teacher's layers teach nothing
    verdict = "That is the student" if suffice else "So the student is a transformer"
    log.info("By the teacher's own estimate, n-grams keep %.0f%% of its score. %s.", 100 * kept, verdict)
    return suffice
