"""A call, from its flags to its summary: plan, prepare, and then the stages in order."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from typing import Any

from data.cache import Split
from data.store import Store
from processors import UserError, files
from xltune.engines.choice import check_hardware, open_engine
from xltune.engines.failures import plain_failures
from xltune.evaluation.leaks import leak_notes
from xltune.evaluation.scorer import Scorer
from xltune.evaluation.scores import Scored, choice_notes
from xltune.inputs.trained_rows import rows_trained_on
from xltune.model.calibrated import warn_if_uncalibrated
from xltune.model.opening import Origin
from xltune.model.selection import open_source
from xltune.model.trained import Trained
from xltune.outputs import holding_folders, with_writable_output
from xltune.plan.plan import Plan, make_plan
from xltune.plan.recall import repeating_commands
from xltune.plan.stored import Stored, read_stored
from xltune.plan.students import student_folders
from xltune.preparation import Work, prepare
from xltune.report import Baseline
from xltune.results.agreement import keep_choice, report_outdated
from xltune.results.comparison import Comparison
from xltune.results.scores import SCORES
from xltune.results.summary import Summary
from xltune.settings.parsing import Settings
from xltune.stages.baselines import baselines
from xltune.stages.calibrate import calibrate
from xltune.stages.choose import choose
from xltune.stages.distill import Student, distill
from xltune.stages.dump import dump
from xltune.stages.evaluate import best_checkpoint, evaluate
from xltune.stages.export import export, export_without_head
from xltune.stages.label import label
from xltune.stages.predict import predict
from xltune.stages.pretrain import pretrain
from xltune.stages.report import report, show_in_notebook
from xltune.stages.train import train
from xltune.storage.run_folder import RunFolder
from xltune.storage.run_record import read_record
from xltune.training.engine import Engine

log = logging.getLogger("xltune")


def run_stages(given: Settings) -> dict[str, Any]:
    began = time.monotonic()
    check_hardware(given.hardware)
    given = with_writable_output(given)
    if given.automatic.auto:
        with plain_failures():
            given = choose(given, read_stored(given), began)
    stored, open_once = read_stored(given), functools.cache(open_source)
    plan = make_plan(given, stored, lambda source: open_once(source).description)
    for warning in plan.warnings:
        log.warning(warning)
    with plain_failures(), _engine_and_locks(plan, stored) as engine:
        scorer = Scorer(engine, plan.settings.hardware, plan.settings.prediction)
        work = prepare(plan, open_once(plan.source) if plan.source else None, engine, scorer)
        summary = _run(plan, work, engine, scorer)
        engine.workers.wait()
        if engine.workers.is_chief:
            log.info(summary.text(time.monotonic() - began))
        return summary.results


def _run(plan: Plan, work: Work, engine: Engine, scorer: Scorer) -> Summary:
    settings, stages, summary = plan.settings, plan.settings.stages, Summary()
    origin, trained, finished, scored, student = work.origin, work.trained, True, None, None
    if origin and stages.do_pretrain:
        origin, summary.results["pretrained"], finished = pretrain(plan, origin, work.texts, engine, scorer)
        summary.written["Pretrained model"] = settings.pretrained_dir
        if not finished:
            return summary
    if plan.has_baselines and work.to_score and work.model and not work.model.backbone.is_student:
        start = (origin, work.training.split) if origin and work.training and not plan.source_run else None
        summary.metric = work.model.task.metric
        summary.baselines = baselines(plan, work.model.task, work.texts, work.to_score, start, scorer)
    if origin and work.training:
        trained, finished = train(plan, work.training, origin, engine, scorer)
        summary.written["Checkpoints"] = settings.model_dir
    run, is_chief, is_locked = RunFolder(settings.model_dir), engine.workers.is_chief, _locks_model_dir(settings)
    if trained and work.to_score and settings.prediction.eval_all_ckpt and len(run.checkpoints.steps()) > 1:
        best = best_checkpoint(plan, trained, run, work.to_score.store, scorer, just_trained=bool(work.training))
        trained = trained if plan.selection.path else best
    if trained and work.training and work.training.dev and settings.calibrates and finished and not plan.selection.path:
        trained = calibrate(plan, trained, work.training.split, work.training.dev, scorer)
        run = RunFolder(run.path)
    if trained:
        warn_if_uncalibrated(trained, read_record(files.folder_of(trained.weights.path)))
    if trained and work.to_score:
        notes = choice_notes(run, trained, work.to_score.store, plan.selection.how)
        notes += _leak_notes(work, trained, work.to_score)
        folders = [settings.output_dir, run.path] if work.training else [settings.output_dir]
        scored = evaluate(
            trained,
            work.to_score,
            scorer,
            summary.baselines,
            notes=notes,
            folders=folders,
            run=run if finished else None,
        )
        summary.results |= scored.results
        summary.written["Scores"] = files.join(settings.output_dir, SCORES)
    if trained and plan.keeps_choice and is_chief:  # after the scoring, which shows that these flags can be run
        keep_choice(run.path, trained, is_locked=is_locked)
    if trained and work.to_predict:
        separator = work.texts.columns.get("label_separator", ",")
        path = predict(trained, work.to_predict, scorer, folder=settings.predict_dir, label_separator=separator)
        summary.written["Predictions"] = path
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
        summary.written |= _report(settings, run, scored, student, summary.baselines)
        of_model = [path for what, path in summary.written.items() if what not in ("Checkpoints", "Pretrained model")]
        report_outdated(run.path, trained, of_model, is_locked=is_locked)
    return summary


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
    settings: Settings, run: RunFolder, scored: Scored | None, student: Student | None, rivals: list[Baseline]
) -> dict[str, str]:
    seed = settings.training.seed
    if student:
        commands = repeating_commands(settings, student.record)
        report(
            student.scored,
            student.record,
            student.comparison and _students_of(settings, student.comparison.teacher),
            folder=student.folder,
            commands=commands,
            seed=seed,
        )
    if not scored:
        return {}
    comparison = _students_of(settings, scored.trained.fingerprint)
    commands = repeating_commands(settings, None if run.record and run.record.is_distilled else run.record)
    path = report(scored, run.record, comparison, rivals, folder=settings.output_dir, commands=commands, seed=seed)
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
