"""`--do_distill`: a small student, trained from the result folder alone."""

import dataclasses
import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data import records
from data.cache import Split
from data.records.tokens import TOKEN_FEATURES, is_real, labels_of, weights_of
from data.store import Batch, Store
from modeling.checkpoints import Weights
from modeling.objectives.classifier import Distillation
from processors import UserError, files
from xltune.evaluation.scorer import Scorer
from xltune.evaluation.scores import Scored, choice_notes, evaluation_of, score
from xltune.model.student import student_of
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.results import dump as dumps
from xltune.results.comparison import Comparison, compare
from xltune.results.scores import write_scores
from xltune.results.shards import read_stamp
from xltune.settings.groups import TrainingFlags
from xltune.settings.metric_names import checked_metric
from xltune.settings.parsing import Settings
from xltune.storage.run_folder import RunFolder
from xltune.storage.run_record import RunRecord
from xltune.training.engine import Engine
from xltune.training.fit import Run, check_same_run, fit
from xltune.training.job import as_identity, build_job, check_batch
from xltune.training.state import Job

log = logging.getLogger("xltune")
_EPOCHS, _FEWEST_STEPS, _WARMUP = 3, 600, 0.05
_MULTILABEL_TEMPERATURE = 2.0  # squared error would be spent on the logits of the many absent labels


@dataclass(frozen=True)
class Student:
    scored: Scored
    record: RunRecord
    comparison: Comparison | None  # only the chief measures it


def check_student(settings: Settings, engine: Engine, *, teacher_changes: bool, teacher: Trained | None) -> None:
    """`teacher` is the one about to be dumped, if that is already known."""
    flags, folder = settings.distillation, RunFolder(settings.student_dir)
    check_batch("distill_batch_size", flags.distill_batch_size, engine, settings.control.grad_accum_steps)
    check_same_run(folder, _identity(settings), flags.distill_steps)
    if folder.record and teacher_changes:
        raise UserError(
            f"{folder.path} learned from the teacher as it is now, which this call would train further. "
            "Move or delete that folder, or leave out --do_distill."
        )
    if teacher and teacher.model.backbone.is_student:
        raise UserError(f"{settings.model_dir} holds a student. Give --do_distill its teacher's folder.")
    if teacher:
        check_same_run(folder, {"teacher": teacher.fingerprint})


def check_dump_has_dev(folder: str) -> None:
    if "valid" not in dumps.open_dump(folder)[0]["counts"]:
        raise UserError(f"The dump in {folder} has no dev split to score a student on. Dump with --dev_file.")


def distill(settings: Settings, engine: Engine, scorer: Scorer) -> Student:
    flags, source = settings.distillation, settings.result_dir
    manifest, teacher = dumps.open_dump(source)
    threshold = settings.given.get("predict_threshold", manifest["flags"].get("predict_threshold", 0.0))
    student = student_of(teacher, manifest["shapes"]["embed_table"], flags)
    dumped = {split: files.join(source, name) for split, name in dumps.SPLIT_FILES.items()}
    shards = _labelled_shards(settings.labeled_dir, manifest["teacher"]) if flags.distill_alpha < 1 else []
    train = Store(_read(teacher, [dumped["train"]], shards), "the student's training data")
    dev = Store(_read(teacher, [dumped["valid"]], []), "the dev split")
    record = RunRecord(
        model=student.describe(),
        flags=manifest["flags"] | {"predict_threshold": threshold},
        columns=manifest["columns"],
        held_out=manifest.get("held_out"),
        identity={"teacher": manifest["teacher"], "training data": train.fingerprint, **_identity(settings)},
        select_metric=checked_metric(settings.control.select_metric, teacher.task),
    )

    def start() -> Weights:
        values = {name: spec.draw(name, settings.training.seed) for name, spec in student.network.specs.items()}
        values[student.network.lookup_table] = np.load(io.BytesIO(files.read_bytes(files.join(source, dumps.TABLE))))
        return Weights(source, {name: value.shape for name, value in values.items()}, values.__getitem__)

    folder, evaluation = RunFolder(settings.student_dir), evaluation_of(student, dev, threshold, scorer)
    run = Run("Distilling", _job(settings, student, train, scorer), student.backbone, record, start, evaluation)
    fit(run, folder, settings.control, engine, scorer)

    weights = folder.selected()
    assert weights and folder.record
    trained, comparison = Trained(student, weights, threshold), None
    notes = choice_notes(folder, trained, dev) + manifest.get("notes", [])
    scored = score(trained, Split(dev, dev.lengths), scorer, notes)
    if scorer.workers.is_chief:
        for note in scored.notes:
            log.warning("Student: %s", note)
        comparison = compare(teacher, manifest, scored, scorer.texts_per_second(trained, evaluation.batches))
        scored.results["teacher_agreement"] = comparison.models[1].agreement or 0.0
        write_scores(folder.path, scored.results)
        comparison.write(folder.path)
    scorer.workers.wait()
    return Student(scored, folder.record, comparison)


def _identity(settings: Settings) -> dict[str, Any]:
    """The flags that tell one student from another."""
    flags = as_identity(settings.distillation, without=("label_records", "label_embeddings", "distill_steps"))
    return {"--seed": settings.training.seed, **flags}


def _job(settings: Settings, student: TextModel, train: Store, scorer: Scorer) -> Job:
    flags, several_labels = settings.distillation, student.task.rules.several_labels
    temperature = flags.distill_temperature or (_MULTILABEL_TEMPERATURE if several_labels else None)
    loss = Distillation(alpha=flags.distill_alpha, temperature=temperature)
    recipe = TrainingFlags(
        train_batch_size=flags.distill_batch_size,
        learning_rate=flags.distill_learning_rate,
        train_steps=flags.distill_steps or max(_FEWEST_STEPS, _EPOCHS * len(train) // flags.distill_batch_size),
        warmup_proportion=_WARMUP,
        adam_epsilon=1e-8,
        seed=settings.training.seed,
    )
    return build_job(
        dataclasses.replace(student.network, distillation=loss),
        train,
        recipe,
        backbone=student.backbone,
        padding=scorer.padding(student.backbone),
        accumulation=settings.control.grad_accum_steps,
    )


def _labelled_shards(folder: str, teacher: str) -> list[str]:
    names = [name for name in files.names_in(folder) if not name.startswith(".")]
    for name in names:
        if read_stamp(folder, name).get("teacher") != teacher:
            raise UserError(
                f"{files.join(folder, name)} was not labelled by the dumped teacher, or has changed since. "
                "Run --do_dump and --do_label again, or delete the shard."
            )
    return [files.join(folder, name) for name in names]


def _read(teacher: TextModel, dumped: Sequence[str], shards: Sequence[str]) -> Iterator[Batch]:
    """Only the dump has true labels and weights: whatever else a labelled shard holds is its owner's business."""
    for path in (*dumped, *shards):
        labelled = path in dumped
        for chunk in records.read_chunks(
            path, (*TOKEN_FEATURES, "logit", *(("label_ids", "weight") if labelled else ()))
        ):
            logits = chunk.require("logit").dense()
            batch = teacher.backbone.schema.tokens(chunk) | {
                "logit": logits,
                "label_ids": labels_of(chunk, teacher.task) if labelled else teacher.task.rules.decide(logits),
                "has_label": np.full(len(chunk), labelled, np.float32),
                "weight": weights_of(chunk),
            }
            yield {name: values[is_real(chunk)] for name, values in batch.items()}
