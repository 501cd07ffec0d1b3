"""`--do_distill`: a small student, trained from the result folder alone."""

import dataclasses
import io
import logging
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from data import files, records
from data.batching import TrainingBatches
from data.cache import Split
from data.store import Batch, Store
from data.token_records import TOKEN_FEATURES, is_real, labels_of, weights_of
from modeling import students
from modeling.checkpoints import Weights
from modeling.classifier import Distillation, Head
from modeling.configs import StudentConfig
from processors import InputError
from xltune import labelling, metrics
from xltune.results import dump as dumps
from xltune.results.comparison import compare
from xltune.results.scores import write_scores
from xltune.scoring import texts_per_second
from xltune.session import Session
from xltune.settings.groups import DistillationFlags
from xltune.stages.dump import needs_dump
from xltune.stages.evaluate import CHOSEN_ON_DEV, chose_checkpoint, evaluation_of, score
from xltune.stages.label import labeled_dir
from xltune.stages.report import write_report
from xltune.storage.run_folder import RunFolder, RunRecord
from xltune.text_model import TextModel
from xltune.training.fit import Plan, check_batch, fit
from xltune.training.optimizer import Optimizer, Schedule
from xltune.training.state import Job

log = logging.getLogger("xltune")
_EPOCHS, _FEWEST_STEPS, _WARMUP = 3, 600, 0.05
_MULTILABEL_TEMPERATURE = 2.0  # squared error would be spent on the logits of the many absent labels


def check(session: Session) -> None:
    settings = session.settings
    check_batch(
        "distill_batch_size",
        settings.distillation.distill_batch_size,
        session.engine,
        settings.control.grad_accum_steps,
    )
    if settings.stages.do_dump or needs_dump(session):
        _ = session.splits.train, session.splits.dev
    elif "valid" not in dumps.open_dump(settings.result_dir)[0]["counts"]:
        raise InputError(
            f"The dump in {settings.result_dir} has no dev split to score a student on. Dump with --dev_file."
        )


def distill(session: Session) -> None:
    settings, flags, source = session.settings, session.settings.distillation, session.settings.result_dir
    manifest, teacher = dumps.open_dump(source)
    student, seed = _student(teacher, manifest, flags), settings.training.seed
    shards = _labelled_shards(source, manifest["teacher"]) if flags.distill_alpha < 1 else []
    dumped = {split: posixpath.join(source, name) for split, name in dumps.SPLIT_FILES.items()}
    train = Store(
        _read(teacher, {dumped["train"]: True, **dict.fromkeys(shards, False)}), "the student's training data"
    )
    dev = Store(_read(teacher, {dumped["valid"]: True}), "the dev split")

    temperature = flags.distill_temperature or (_MULTILABEL_TEMPERATURE if teacher.task.kind == "multilabel" else None)
    steps = flags.distill_steps or max(_FEWEST_STEPS, _EPOCHS * len(train) // flags.distill_batch_size)
    job = Job(
        model=dataclasses.replace(
            student.network, distillation=Distillation(alpha=flags.distill_alpha, temperature=temperature)
        ),
        optimizer=Optimizer(
            schedule=Schedule(peak=flags.distill_learning_rate, steps=steps, warmup_steps=int(_WARMUP * steps))
        ),
        batches=TrainingBatches(
            train, size=flags.distill_batch_size, seed=seed, padding=session.padding(student.backbone)
        ),
        seed=seed,
        accumulation=settings.control.grad_accum_steps,
    )
    own_flags = {
        f"--{name}": value
        for name, value in dataclasses.asdict(flags).items()
        if name.startswith(("student", "distill"))
    }
    del own_flags["--distill_steps"]
    record = RunRecord(
        model=student.describe(),
        flags=manifest["flags"],
        columns=manifest["columns"],
        identity={"teacher": manifest["teacher"], "training data": train.fingerprint, "--seed": seed, **own_flags},
        select_metric=metrics.checked_metric(settings.control.select_metric, teacher.task),
    )

    def start() -> Weights:
        values = {name: spec.draw(name, seed) for name, spec in student.network.specs.items()}
        values[students.TABLE] = np.load(io.BytesIO(files.read_bytes(posixpath.join(source, dumps.TABLE))))
        return Weights(source, {name: value.shape for name, value in values.items()}, values.__getitem__)

    folder, evaluation = RunFolder(session.student_dir), evaluation_of(session, student, dev)
    plan = Plan(
        title="Distilling", job=job, backbone=student.backbone, record=record, start=start, evaluation=evaluation
    )
    fit(plan, folder, settings.control, session.engine, session.scorer)

    weights = folder.selected()
    assert weights
    scored = score(
        session, student, weights, Split(dev, dev.lengths), [CHOSEN_ON_DEV] * chose_checkpoint(folder, weights, dev)
    )
    session.results["student"] = scored.results
    session.written["Student"] = folder.path
    if session.workers.is_chief:
        for note in scored.notes:
            log.warning("Student: %s", note)
        speeds = (
            manifest["texts_per_second"],
            texts_per_second(session.engine, job.model, weights, evaluation.batches),
        )
        comparison = compare(
            (teacher, student),
            (dev.columns()["logit"], scored.logits),
            scored.targets,
            speeds,
            settings.prediction.predict_threshold,
        )
        scored.results["teacher_agreement"] = comparison[1].agreement or 0.0
        write_scores(folder.path, scored.results)
        content = {
            "teacher": manifest["teacher"],
            "metric": teacher.task.metric,
            "models": [*map(dataclasses.asdict, comparison)],
        }
        files.write_json(folder.file("comparison.json"), content)
        write_report(folder.file("report.html"), scored, folder.record, settings, comparison)
    session.workers.wait()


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


def _labelled_shards(result_dir: str, teacher: str) -> list[str]:
    folder = labeled_dir(result_dir)
    names = [name for name in files.names_in(folder) if not name.startswith(".")]
    for name in names:
        if labelling.read_stamp(folder, name).get("teacher") != teacher:
            raise InputError(
                f"{posixpath.join(folder, name)} was not labelled by the dumped teacher, or has changed since. "
                "Run --do_dump and --do_label again, or delete the shard."
            )
    return [posixpath.join(folder, name) for name in names]


def _read(teacher: TextModel, paths: Mapping[str, bool]) -> Iterator[Batch]:
    """`paths` says of each file whether it has true labels. The first has."""
    for path, labelled in paths.items():
        for chunk in records.read_chunks(
            path, (*TOKEN_FEATURES, "logit", *(("label_ids", "weight") if labelled else ()))
        ):
            logits = chunk.require("logit").dense()
            batch = teacher.backbone.schema.tokens(chunk) | {
                "logit": logits,
                "label_ids": labels_of(chunk, teacher.task)
                if labelled
                else np.zeros_like(metrics.decide(teacher.task.kind, logits)),
                "has_label": np.full(len(chunk), labelled, np.float32),
                "weight": weights_of(chunk),
            }
            yield {name: values[is_real(chunk)] for name, values in batch.items()}
