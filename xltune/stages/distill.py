"""`--do_distill`: a small student, trained from the result folder alone."""

import dataclasses
import io
import logging
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from data import records
from data.batching import TrainingBatches
from data.cache import Split
from data.store import Batch, Store
from data.token_records import TOKEN_FEATURES, is_real, labels_of, weights_of
from modeling import students
from modeling.checkpoints import Weights
from modeling.classifier import Distillation, Head
from modeling.configs import StudentConfig
from processors import UserError, files
from xltune.evaluation import metrics
from xltune.evaluation.scorer import texts_per_second
from xltune.model.text_model import TextModel
from xltune.plan.recall import as_identity, with_threshold
from xltune.results import dump as dumps
from xltune.results import shards as labelling
from xltune.results.comparison import COMPARISON, compare
from xltune.results.scores import write_scores
from xltune.session import Session
from xltune.settings.groups import DistillationFlags
from xltune.settings.parsing import Settings
from xltune.stages.dump import DUMP_FLAGS, may_dump_again, needs_dump, teacher_fingerprint
from xltune.stages.evaluate import CHOSEN_ON_DEV, Scored, chose_checkpoint, evaluation_of, score
from xltune.stages.report import write_report
from xltune.stages.train import changes_model
from xltune.storage.run_folder import RunFolder, RunRecord
from xltune.training.fit import Plan, check_batch, check_same_run, fit
from xltune.training.optimizer import Optimizer, Schedule
from xltune.training.state import Job

log = logging.getLogger("xltune")
_EPOCHS, _FEWEST_STEPS, _WARMUP = 3, 600, 0.05
_MULTILABEL_TEMPERATURE = 2.0  # squared error would be spent on the logits of the many absent labels


def check(session: Session) -> None:
    settings = session.settings
    size = settings.distillation.distill_batch_size
    check_batch("distill_batch_size", size, session.engine, settings.control.grad_accum_steps)
    folder = RunFolder(settings.student_dir)
    check_same_run(folder, _chosen(settings), settings.distillation.distill_steps)
    if folder.record and changes_model(session):
        raise UserError(
            f"{folder.path} learned from the teacher as it is now, which this call would train further. "
            "Move or delete that folder, or leave out --do_distill."
        )
    offers_text = {"unlabeled_file", "label_records"} & set(settings.given)
    if offers_text and not settings.stages.do_label and not files.names_in(settings.labeled_dir):
        log.warning("The student learns from --%s only once it is labelled. Add --do_label.", min(offers_text))
    if settings.stages.do_dump or needs_dump(session):
        if session.backbone.is_student:
            raise UserError(f"{session.folder.path} holds a student. Give --do_distill its teacher's folder.")
        _ = session.training or session.weights, session.splits.train, session.splits.dev
        if folder.record and not (session.training or settings.prediction.eval_all_ckpt):
            check_same_run(folder, {"teacher": teacher_fingerprint(session.model, session.weights)})
        return
    if not may_dump_again(session) and (idle := [f"--{name}" for name in DUMP_FLAGS if name in settings.given]):
        log.warning(
            "%s: no effect on the student, which learns from %s as it is.", ", ".join(idle), settings.result_dir
        )
    if "valid" not in dumps.open_dump(settings.result_dir)[0]["counts"]:
        raise UserError(
            f"The dump in {settings.result_dir} has no dev split to score a student on. Dump with --dev_file."
        )


def distill(session: Session) -> None:
    settings, flags, source = session.settings, session.settings.distillation, session.settings.result_dir
    manifest, teacher = dumps.open_dump(source)
    student, seed = _student(teacher, manifest, flags), settings.training.seed
    dumped = {split: posixpath.join(source, name) for split, name in dumps.SPLIT_FILES.items()}
    shards = _labelled_shards(settings.labeled_dir, manifest["teacher"]) if flags.distill_alpha < 1 else []
    train = Store(_read(teacher, [dumped["train"]], shards), "the student's training data")
    dev = Store(_read(teacher, [dumped["valid"]], []), "the dev split")
    record = RunRecord(
        model=student.describe(),
        flags=with_threshold(manifest["flags"], settings),
        columns=manifest["columns"],
        held_out=manifest.get("held_out"),
        identity={"teacher": manifest["teacher"], "training data": train.fingerprint, **_chosen(settings)},
        select_metric=metrics.checked_metric(settings.control.select_metric, teacher.task),
    )

    def start() -> Weights:
        values = {name: spec.draw(name, seed) for name, spec in student.network.specs.items()}
        values[students.TABLE] = np.load(io.BytesIO(files.read_bytes(posixpath.join(source, dumps.TABLE))))
        return Weights(source, {name: value.shape for name, value in values.items()}, values.__getitem__)

    folder, job = RunFolder(settings.student_dir), _job(session, student, train)
    evaluation = evaluation_of(session, student, dev)
    plan = Plan(
        title="Distilling", job=job, backbone=student.backbone, record=record, start=start, evaluation=evaluation
    )
    fit(plan, folder, settings.control, session.engine, session.scorer)

    weights = folder.selected()
    assert weights
    notes = [CHOSEN_ON_DEV] * chose_checkpoint(folder, weights, dev) + manifest.get("notes", [])
    scored = score(session, student, weights, Split(dev, dev.lengths), notes)
    session.results["student"], session.written["Student"] = scored.results, folder.path
    if session.workers.is_chief:
        speed = texts_per_second(session.engine, student.network, weights, evaluation.batches)
        _write_results(folder, scored, speed, teacher, manifest, settings)
    session.workers.wait()


def _chosen(settings: Settings) -> dict[str, Any]:
    """The flags that tell one student from another."""
    flags = as_identity(settings.distillation, without=("label_records", "label_embeddings", "distill_steps"))
    return {"--seed": settings.training.seed, **flags}


def _job(session: Session, student: TextModel, train: Store) -> Job:
    settings, flags, seed = session.settings, session.settings.distillation, session.settings.training.seed
    temperature = flags.distill_temperature or (_MULTILABEL_TEMPERATURE if student.task.kind == "multilabel" else None)
    loss, size = Distillation(alpha=flags.distill_alpha, temperature=temperature), flags.distill_batch_size
    steps = flags.distill_steps or max(_FEWEST_STEPS, _EPOCHS * len(train) // size)
    schedule = Schedule(peak=flags.distill_learning_rate, steps=steps, warmup_steps=int(_WARMUP * steps))
    return Job(
        model=dataclasses.replace(student.network, distillation=loss),
        optimizer=Optimizer(schedule=schedule),
        batches=TrainingBatches(train, size=size, seed=seed, padding=session.padding(student.backbone)),
        seed=seed,
        accumulation=settings.control.grad_accum_steps,
    )


def _write_results(
    folder: RunFolder, scored: Scored, speed: float, teacher: TextModel, manifest: Mapping[str, Any], settings: Settings
) -> None:
    """The student's scores, its comparison with the teacher, and its report."""
    for note in scored.notes:
        log.warning("Student: %s", note)
    comparison = compare(
        (teacher, scored.model),
        (scored.split.store.columns()["logit"], scored.logits),
        scored.targets,
        (manifest["texts_per_second"], speed),
        settings.prediction.predict_threshold,
    )
    scored.results["teacher_agreement"] = comparison[1].agreement or 0.0
    write_scores(folder.path, scored.results)
    models = [*map(dataclasses.asdict, comparison)]
    content = {"teacher": manifest["teacher"], "metric": teacher.task.metric, "models": models}
    files.write_json(folder.file(COMPARISON), content)
    write_report(folder.file("report.html"), scored, folder.record, settings, comparison)


def _student(teacher: TextModel, manifest: Mapping[str, Any], flags: DistillationFlags) -> TextModel:
    vocab_size, embedding_size = manifest["shapes"]["embed_table"]
    config = StudentConfig(
        architecture=flags.student,
        vocab_size=vocab_size,
        embedding_size=embedding_size,
        hidden_size=flags.student_hidden_size,
        pairs=teacher.task.pairs,
        dropout=flags.student_dropout,
    )
    head = Head(
        kind=teacher.head.kind,
        outputs=teacher.head.outputs,
        kernel="student/logit/kernel",
        bias="student/logit/bias",
        dropout=0.0,
    )
    return TextModel(dataclasses.replace(teacher.backbone, config=config), teacher.task, head)


def _labelled_shards(folder: str, teacher: str) -> list[str]:
    names = [name for name in files.names_in(folder) if not name.startswith(".")]
    for name in names:
        if labelling.read_stamp(folder, name).get("teacher") != teacher:
            raise UserError(
                f"{posixpath.join(folder, name)} was not labelled by the dumped teacher, or has changed since. "
                "Run --do_dump and --do_label again, or delete the shard."
            )
    return [posixpath.join(folder, name) for name in names]


def _read(teacher: TextModel, dumped: Sequence[str], shards: Sequence[str]) -> Iterator[Batch]:
    """Only the dump has true labels and weights: whatever else a labelled shard holds is its owner's business."""
    for path in (*dumped, *shards):
        labelled = path in dumped
        for chunk in records.read_chunks(path, (*TOKEN_FEATURES, "logit", *("label_ids", "weight") * labelled)):
            logits = chunk.require("logit").dense()
            labels = labels_of(chunk, teacher.task) if labelled else metrics.decide(teacher.task.kind, logits)
            batch = teacher.backbone.schema.tokens(chunk) | {
                "logit": logits,
                "label_ids": labels,
                "has_label": np.full(len(chunk), labelled, np.float32),
                "weight": weights_of(chunk),
            }
            yield {name: values[is_real(chunk)] for name, values in batch.items()}
