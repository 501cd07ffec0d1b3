"""A call, from its flags to its summary: plan, prepare, and then the stages in order."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.distillation.teacher_and_student import Comparison
from xltune.model.calibrated import warn_if_uncalibrated
from xltune.model.opening import Origin
from xltune.model.selection import open_source
from xltune.model.trained import Trained
from xltune.pipeline.agreement import keep_choice, report_outdated
from xltune.pipeline.output_checks import holding_folders, with_writable_output
from xltune.pipeline.preparation import Work, prepare, trained_model
from xltune.pipeline.summary import Summary
from xltune.predictor.kinds.task_kind import Threshold
from xltune.processors import UserError, files
from xltune.runs.plan.call_plan import Plan, make_plan
from xltune.runs.plan.recall import repeating_commands
from xltune.runs.plan.stored import Stored, read_stored
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import read_record
from xltune.runs.score_files import SCORES
from xltune.runs.seen_rows import rows_trained_on
from xltune.runs.student_folders import student_folders
from xltune.runs.trained_rows import leak_notes
from xltune.settings.parsing import Settings, build_settings
from xltune.stages.audit import SUSPECTS, audit
from xltune.stages.baselines import baselines
from xltune.stages.calibrate import calibrate
from xltune.stages.choose import choose
from xltune.stages.compile_for_tpu import compile_for_tpu
from xltune.stages.cross_validate import cross_validate
from xltune.stages.distill import Student, distill
from xltune.stages.dump import dump
from xltune.stages.evaluate import best_checkpoint, evaluate
from xltune.stages.export import export, export_without_head
from xltune.stages.label import label
from xltune.stages.overwrite import overwrite
from xltune.stages.predict import Predicted, predict
from xltune.stages.pretrain import pretrain, pretraining_job
from xltune.stages.report import Explaining, report, show_in_notebook
from xltune.stages.stream import stream
from xltune.stages.train import train
from xltune.training.engine import Engine
from xltune.training.engines.failures import plain_failures
from xltune.training.engines.which_engine import check_hardware, open_engine
from xltune.training.evaluation import Scored, choice_notes
from xltune.training.scorer import Scorer
from xltune.training.workers import cluster_size

log = logging.getLogger("xltune")
_CHECKPOINTS, _PRETRAINED, _SUSPECTS = "Checkpoints", "Pretrained model", "Labels to check"
_NOT_OF_THE_MODEL = (_CHECKPOINTS, _PRETRAINED, _SUSPECTS)  # so another model does not outdate them


def run_stages(given: Settings) -> dict[str, Any]:
    """What `xltune.run` returns."""
    return _call(given)[0].results


def _call(given: Settings) -> tuple[Summary, Predicted | None]:
    began = time.monotonic()
    check_hardware(given.hardware)
    if (given.iterating.overwrite or given.iterating.folds) and cluster_size() > 1:
        raise UserError("--overwrite and --folds are for one machine, and TF_CONFIG names several. Leave them out.")
    given = given if given.streams else with_writable_output(given)
    call = functools.partial(_plan_and_run, began=began)
    return overwrite(given, call) if given.iterating.overwrite else call(given)


def _plan_and_run(given: Settings, began: float) -> tuple[Summary, Predicted | None]:
    if given.automatic.auto:
        with plain_failures():
            given = choose(given, read_stored(given), began)
    stored, open_once = read_stored(given), functools.cache(open_source)
    plan, summary = make_plan(given, stored, lambda source: open_once(source).description), Summary()
    for warning in plan.warnings:
        log.warning(warning)
    if given.streams:
        with plain_failures():
            stream(plan, trained_model(plan, open_once(plan.source)))
        return summary, None
    with plain_failures(), _engine_and_locks(plan, stored) as engine:
        scorer = Scorer(engine, plan.settings.hardware, plan.settings.prediction)
        work = prepare(plan, open_once(plan.source) if plan.source else None, engine, scorer)
        if plan.settings.hardware.compile_for_tpu:
            summary.results |= _compile_for_tpu(plan, work, scorer)
            return summary, None
        predicted = _run(plan, work, engine, scorer, summary)
        engine.workers.wait()
        if engine.workers.is_chief:
            log.info(summary.text(time.monotonic() - began))
        return summary, predicted


def _logits_of_call(flags: dict[str, Any]) -> tuple[np.ndarray, Threshold]:
    _, predicted = _call(build_settings(flags))
    assert predicted
    return predicted.logits, predicted.trained.thresholds


def _run(plan: Plan, work: Work, engine: Engine, scorer: Scorer, summary: Summary) -> Predicted | None:
    settings, stages = plan.settings, plan.settings.stages
    origin, trained, finished, scored, student, predicted = work.origin, work.trained, True, None, None, None
    if settings.iterating.folds:
        summary.results["folds"] = cross_validate(plan, _logits_of_call)
    if stages.do_audit:
        summary.suspects = audit(plan, work.texts, scorer)
        summary.written[_SUSPECTS] = files.join(settings.output_dir, SUSPECTS)
    if origin and stages.do_pretrain:
        origin, summary.results["pretrained"], finished = pretrain(plan, origin, work.texts, engine, scorer)
        summary.written[_PRETRAINED] = settings.pretrained_dir
        if not finished:
            return None
    if plan.has_baselines and work.to_score and work.model and not work.model.backbone.is_student:
        start = (origin, work.training.split) if origin and work.training and not plan.source_run else None
        summary.metric = work.model.task.metric
        summary.baselines = baselines(plan, work.model.task, work.texts, work.to_score, start, scorer)
    if origin and work.training:
        trained, finished = train(plan, work.training, origin, engine, scorer)
        summary.written[_CHECKPOINTS] = settings.model_dir
    run, is_chief, is_locked = RunFolder(settings.model_dir), engine.workers.is_chief, _locks_model_dir(settings)
    if trained:
        trained, run = _final_model(plan, work, trained, run, scorer, finished=finished)
    if trained and work.to_score:
        scored = _evaluate(plan, work, trained, run, scorer, summary, finished=finished)
    if trained and plan.keeps_choice and is_chief:  # after the scoring, which shows that these flags can be run
        keep_choice(run.path, trained, is_locked=is_locked)
    if trained and work.to_predict:
        predicted = predict(trained, work.to_predict, settings.prediction_columns, scorer, folder=settings.predict_dir)
        summary.results["predictions"], summary.written["Predictions"] = predicted.answers, predicted.path
    if trained and work.to_dump and (finished or stages.do_dump):
        notes = _leak_notes(work, trained, work.to_dump.dev) if work.to_dump.dev else []
        for note in [] if scored else notes:
            log.warning(note)
        dump(plan, trained, work.to_dump, scorer, run, notes)
        summary.written["Logits and embeddings"] = settings.result_dir
    if trained and stages.do_label and finished:
        label(trained, work.texts, settings.distillation, scorer, settings.labeled_dir)
        summary.written["Labelled shards"] = settings.labeled_dir
    if stages.do_distill and finished:
        student = distill(settings, plan.student_dir, trained, engine, scorer)
        summary.results["student"], summary.written["Student"] = student.scored.results, student.folder
        summary.comparison = student.comparison and _students_of(settings, student.comparison.teacher)
    if is_chief and stages.do_export:
        summary.written |= _export(plan, run, origin, trained, student, work.to_check_export)
    if is_chief:
        summary.written |= _report(plan, run, scored, student, summary, scorer)
        of_model = [path for what, path in summary.written.items() if what not in _NOT_OF_THE_MODEL]
        report_outdated(run.path, trained, of_model, is_locked=is_locked)
    return predicted


def _final_model(
    plan: Plan, work: Work, trained: Trained, run: RunFolder, scorer: Scorer, *, finished: bool
) -> tuple[Trained, RunFolder]:
    """The best checkpoint if the call asks for it, calibrated if the run is, and the folder as it then stands."""
    settings = plan.settings
    if work.to_score and settings.prediction.eval_all_ckpt and len(run.checkpoints.steps()) > 1:
        best = best_checkpoint(plan, trained, run, work.to_score.store, scorer, just_trained=bool(work.training))
        trained = trained if plan.selection.path else best
    if work.training and work.training.dev and settings.calibrates and finished and not plan.selection.path:
        trained = calibrate(plan, trained, work.training.split, work.training.dev, scorer)
        run = RunFolder(run.path)
    warn_if_uncalibrated(trained, read_record(files.folder_of(trained.weights.path)))
    return trained, run


def _evaluate(
    plan: Plan, work: Work, trained: Trained, run: RunFolder, scorer: Scorer, summary: Summary, *, finished: bool
) -> Scored:
    assert work.to_score
    dev, output_dir = work.to_score, plan.settings.output_dir
    notes = choice_notes(run, trained, dev.store, plan.selection.how) + _leak_notes(work, trained, dev)
    folders = [output_dir, run.path] if work.training else [output_dir]
    scored = evaluate(
        trained, dev, scorer, summary.baselines, notes=notes, folders=folders, run=run if finished else None
    )
    summary.results |= scored.results
    summary.written["Scores"] = files.join(output_dir, SCORES)
    return scored


def _compile_for_tpu(plan: Plan, work: Work, scorer: Scorer) -> dict[str, Any]:
    hardware, found = plan.settings.hardware, {}
    if work.origin and plan.settings.stages.do_pretrain:
        job, evaluation = pretraining_job(plan, work.origin, work.texts, scorer)
        found["pretraining_memory"] = compile_for_tpu(hardware, "Pretraining", job, evaluation)
    if work.training:
        found["training_memory"] = compile_for_tpu(hardware, "Training", work.training.job, work.training.evaluation)
    return found


def _leak_notes(work: Work, trained: Trained, dev: Split) -> list[str]:
    run = read_record(files.folder_of(trained.weights.path))
    return leak_notes(dev, rows_trained_on(trained.weights), run, work.texts.held_out)


def _locks_model_dir(settings: Settings) -> bool:
    return settings.starts_training or len(files.distinct([settings.output_dir, settings.model_dir])) == 1


def _export(
    plan: Plan,
    run: RunFolder,
    origin: Origin | None,
    trained: Trained | None,
    student: Student | None,
    dev: Store | None,
) -> dict[str, str]:
    """The folder's model, and the student too if this call made one."""
    settings, written, quantize = plan.settings, {}, plan.settings.export.quantize
    if student:
        written["Student's export"] = files.join(student.folder, "export") if origin else settings.export_dir
        export(
            student.scored.trained,
            student.record,
            written["Student's export"],
            student.scored.split.store,
            quantize=quantize,
        )
    if trained and (settings.stages.do_train or not settings.stages.do_pretrain):
        export(
            trained,
            run.record if plan.settings.stages.do_train else plan.source_run,
            settings.export_dir,
            dev,
            quantize=quantize,
        )
    elif origin:
        export_without_head(origin.backbone, origin.weights, settings.export_dir)
    return written | ({"Export": settings.export_dir} if origin else {})


def _report(
    plan: Plan, run: RunFolder, scored: Scored | None, student: Student | None, summary: Summary, scorer: Scorer
) -> dict[str, str]:
    settings, seed, is_asked = plan.settings, plan.settings.training.seed, plan.settings.prediction_columns.explain
    # The original scripts' commands do no work that they did not ask for.
    explains = (
        Explaining(scorer, is_asked) if is_asked or (plan.has_baselines and not settings.hardware.uses_tpu) else None
    )
    if student:
        commands = repeating_commands(settings, student.record)
        report(
            student.scored,
            student.record,
            student.comparison and _students_of(settings, student.comparison.teacher),
            Summary(),
            folder=student.folder,
            commands=commands,
            seed=seed,
        )
    if not scored:
        return {}
    comparison = _students_of(settings, scored.trained.fingerprint)
    commands = repeating_commands(settings, None if run.record and run.record.is_distilled else run.record)
    path = report(
        scored,
        run.record,
        comparison,
        summary,
        explains=explains,
        folder=settings.output_dir,
        commands=commands,
        seed=seed,
    )
    show_in_notebook(path)
    return {"Report": path}


def _students_of(settings: Settings, teacher: str) -> Comparison | None:
    return Comparison.of_students(student_folders(settings.output_dir), teacher, settings.export_dir)


@contextlib.contextmanager
def _engine_and_locks(plan: Plan, stored: Stored) -> Iterator[Engine]:
    settings = plan.settings
    engine = open_engine(settings.hardware, settings.model_dir)
    with contextlib.closing(engine), holding_folders(plan, engine.workers):
        if settings.starts_training and read_stored(settings).run != stored.run:
            raise UserError(f"Another run changed {settings.model_dir} while this one started. Run the command again.")
        yield engine
