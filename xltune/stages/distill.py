"""`--do_distill`: a small student, trained from the result folder."""

import dataclasses
import logging
from functools import partial
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.distillation import dump_files as dumps
from xltune.distillation import schedules as recipes
from xltune.distillation import transfer
from xltune.distillation.finished_student import finished_student
from xltune.distillation.ngram_student import NGramStudent, solve_ngram_student
from xltune.distillation.sequence_student import student_of
from xltune.distillation.teacher import Teacher
from xltune.distillation.teacher_and_student import Distilled, compare_with_teacher
from xltune.distillation.transformer_student import lowest_layers, starting_layers, with_own_ngrams
from xltune.distillation.unlearning import without_learnt_part
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import Weights
from xltune.modeling.checkpoints.tf1 import write_checkpoint
from xltune.processors import UserError, files
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord, read_record, versions
from xltune.runs.score_files import write_scores
from xltune.scoring import sentences
from xltune.scoring.goals import GOALS, check_goals
from xltune.settings.groups import DecisionFlags
from xltune.settings.metric_names import checked_metric
from xltune.settings.parsing import Settings, with_fallback
from xltune.stages import Call
from xltune.training.evaluation import evaluation_of, score
from xltune.training.fit import Run, check_same_run, fit
from xltune.training.job import as_identity, build_job, check_batch
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")


def check_distill(call: Call) -> None:
    settings, training, run = call.settings, call.training, call.plan.source_run
    if not settings.stages.do_distill:
        return
    flags, folder = recipes.with_defaults(settings.distillation), RunFolder(call.plan.student_dir)
    if flags.student != "ngram":
        check_batch("distill_batch_size", flags.distill_batch_size or 1, call.engine, settings.control.grad_accum_steps)
    if flags.student_layers and call.model and not call.model.backbone.is_student:
        lowest_layers(call.model, flags.student_layers)
    check_same_run(folder, _identity(settings), flags.distill_steps)
    if (
        folder.record
        and training
        and not (run and training.job(training.all_rows).optimizer.schedule.steps <= run.steps)
    ):
        raise UserError(
            f"{folder.path} learned from the teacher as it is now, which this call would train further. "
            "Move or delete that folder, or leave out --do_distill."
        )
    if call.trained and call.trained.model.backbone.is_student and call.plan.dump.may_dump:
        raise UserError(f"{settings.model_dir} holds a student. Give --do_distill its teacher's folder.")
    dump = call.plan.dump
    if call.trained and (dump.always or dump.if_teacher_changed) and not settings.prediction.eval_all_ckpt:
        check_same_run(folder, {"teacher": call.trained.logits_fingerprint})
    if not dump.may_dump and "valid" not in dumps.open_dump(settings.result_dir)[0]["counts"]:
        raise UserError(
            f"The dump in {settings.result_dir} has no dev split to score a student on. Dump with --dev_file."
        )


def distill(call: Call, trained: Trained | None) -> Distilled | None:
    """`trained` is the call's model, if it has one."""
    settings, scorer, path = call.settings, call.scorer, call.plan.student_dir
    if not settings.stages.do_distill or call.summary.is_unfinished:
        return None
    teacher = Teacher.dumped_in(settings.result_dir, settings.model_dir, trained)
    manifest, workers = teacher.manifest, scorer.workers
    goals = DecisionFlags(**{name: value for name, value in _flags(call, teacher).items() if name in GOALS})
    check_goals(goals, teacher.model.task, 0.0)
    check_same_run(folder := RunFolder(path), {"teacher": teacher.fingerprint})
    dev = transfer.dev_rows(teacher)
    train, learnt = _transfer_set(settings, teacher, scorer), _learnt_logits(teacher, dev, scorer)
    record = RunRecord(
        model={},
        flags=_flags(call, teacher),
        columns=manifest["columns"],
        held_out=manifest.get("held_out"),
        identity={"teacher": teacher.fingerprint, "training data": train.fingerprint, **_identity(settings)},
        select_metric=checked_metric(settings.control.select_metric, teacher.model.task),
    )
    check_same_run(folder, record.identity)
    workers.wait()  # everyone has read the folder before the chief writes to it
    if workers.is_chief and not folder.record and (solved := _ngram_student(settings, teacher, train, dev, learnt)):
        _write_solved(folder, solved, record)
    workers.wait()
    folder = RunFolder(path)
    is_finished = bool(folder.record and not folder.record.steps)  # an n-gram student takes no training steps
    if not is_finished:
        is_finished = fit(
            _run(settings, teacher, train, dev, record, scorer), folder, settings.control, call.engine, scorer
        )
    assert folder.record
    student, held = finished_student(folder, record.flags, teacher, train, dev, learnt, scorer, stores=is_finished)
    scored = score(student, Split(dev, dev.lengths), held, scorer, record.flags.get("positive_label"))
    scored.results.update(
        sentences.further_results(scored.outcome, scored.held, student.decider, settings.training.seed)
    )
    scored.method = sentences.method(scored.held, len(dev), 0)
    if manifest.get("valid_is_out_of_fold") and learnt is None:
        scored.notes.append(
            "Its teacher has learnt these rows, and without its checkpoint that cannot be taken out of the score, "
            "which is too high. Give the teacher's folder as --model_dir."
        )
    if workers.is_chief:
        for note in scored.notes:
            log.warning("Student: %s", note)
        speed = scorer.texts_per_second(student, scorer.batches(dev, student.model.backbone, "eval_batch_size"))
        comparison = compare_with_teacher(teacher.model, manifest, scored, speed)
        scored.results["teacher_agreement"] = comparison.models[1].agreement or 0.0
        write_scores(path, scored.results)
        comparison.write(path)
    workers.wait()
    call.summary.results["student"] = scored.results
    call.summary.wrote("Student", path, of_model=False)
    return Distilled(path, scored, folder.record, train)


def _flags(call: Call, teacher: Teacher) -> dict[str, Any]:
    """The teacher's, with its goals as they are now, since they may have changed after the dump."""
    run = read_record(files.folder_of(teacher.trained.weights.path)) if teacher.trained else None
    flags = {name: value for name, value in teacher.manifest["flags"].items() if not (run and name in GOALS)}
    flags |= {name: value for name, value in (run.flags if run else {}).items() if name in GOALS}
    given = {name: value for name, value in call.settings.given.items() if name in ("predict_threshold", *GOALS)}
    return {"predict_threshold": 0.0} | with_fallback(given, flags)


def _identity(settings: Settings) -> dict[str, Any]:
    """The flags that tell one student from another."""
    others = ("label_records", "label_embeddings", "distill_steps")
    return {
        "--seed": settings.training.seed,
        **as_identity(recipes.with_defaults(settings.distillation), without=others),
    }


def _transfer_set(settings: Settings, teacher: Teacher, scorer: Scorer) -> Store:
    flags = settings.distillation
    if flags.student == "transformer":  # what can be refused is refused before any labelling
        lowest_layers(teacher.needed_for("--student=transformer").model, flags.student_layers)
    if flags.distill_alpha == 1 and flags.student != "ngram":
        return transfer.training_rows(teacher, [])
    shards = transfer.labelled_shards(settings.labeled_dir, teacher)
    real, wanted = transfer.training_rows(teacher, shards), flags.augment_to or 0
    if flags.may_augment and flags.augment_to is None:
        wanted = transfer.affordable_size(teacher, real)
        if wanted > len(real) and not teacher.trained:
            log.warning("The teacher's checkpoint is not at hand to label variations, so the student learns less.")
            return real
    if wanted <= len(real):
        return real
    path = files.join(settings.output_dir, transfer.AUGMENTED)
    transfer.write_variations(path, teacher, real, wanted - len(real), settings.training.seed, scorer)
    return transfer.training_rows(teacher, [*shards, path])


def _learnt_logits(teacher: Teacher, dev: Store, scorer: Scorer) -> np.ndarray | None:
    """The teacher's own logits on the dev rows, if it has learnt them. The dump then has those of its folds."""
    if not (teacher.manifest.get("valid_is_out_of_fold") and teacher.trained):
        return None
    return scorer.of_model(teacher.trained, dev)["logits"]


def _ngram_student(
    settings: Settings, teacher: Teacher, train: Store, dev: Store, learnt: np.ndarray | None
) -> NGramStudent | None:
    """None if the student is to be of another kind."""
    kind = settings.distillation.student
    has_choice = kind == "auto" and teacher.trained is not None
    if kind not in ("ngram", "auto") or (has_choice and teacher.model.task.pairs):
        return None
    if teacher.model.task.pairs:
        log.warning("N-grams cannot see how a pair's texts relate. --student=transformer can.")
    log.info("Fitting n-grams to the teacher's logits on %s examples", f"{len(train):,}")
    solved = solve_ngram_student(teacher, train, dev, settings.training.seed)
    if learnt is not None:
        logits = without_learnt_part(teacher.model.task.rules, solved.dev_logits, dev.columns()["logit"], learnt)
        solved = dataclasses.replace(solved, dev_logits=logits)
    return None if has_choice and not recipes.ngrams_suffice(teacher, solved, dev) else solved


def _write_solved(folder: RunFolder, solved: NGramStudent, record: RunRecord) -> None:
    folder.record = dataclasses.replace(
        record, model=solved.model.describe(), versions=versions(), needs_finishing=True
    )
    solved.model.backbone.write_files(folder.path)
    folder.write_record()
    values = solved.weights | {"global_step": np.array(0, np.int64)}
    folder.checkpoints.save(0, lambda prefix: write_checkpoint(prefix, values))


def _run(settings: Settings, teacher: Teacher, train: Store, dev: Store, record: RunRecord, scorer: Scorer) -> Run:
    flags, seed = recipes.with_defaults(settings.distillation), settings.training.seed
    if flags.student in ("transformer", "auto"):
        source = teacher.needed_for("--student=transformer")
        if teacher.manifest.get("valid_is_out_of_fold"):
            source = with_own_ngrams(source, transfer.training_rows(teacher, []), teacher.manifest["ngram_share"], seed)
        student = lowest_layers(source.model, flags.student_layers)
        start = partial(starting_layers, student, source, train, seed, scorer)
    else:
        student = student_of(teacher.model, teacher.manifest["shapes"]["embed_table"], flags)
        start = partial(_starting_table, student, teacher, seed)
    job = build_job(
        dataclasses.replace(student.network, distillation=recipes.loss_of(flags, student)),
        train,
        recipes.training_flags(flags, student, len(train), seed),
        backbone=student.backbone,
        padding=scorer.padding(student.backbone),
        accumulation=settings.control.grad_accum_steps,
    )
    record, evaluation = (
        dataclasses.replace(record, model=student.describe()),
        evaluation_of(student, dev, record.threshold, scorer),
    )
    return Run("Distilling", job, student.backbone, record, start, evaluation)


def _starting_table(student: TextModel, teacher: Teacher, seed: int) -> Weights:
    values = {name: spec.draw(name, seed) for name, spec in student.network.specs.items()}
    values[student.network.lookup_table] = teacher.table()
    return Weights(teacher.folder, {name: value.shape for name, value in values.items()}, values.__getitem__)
