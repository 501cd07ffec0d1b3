"""A call, from its flags to its summary: plan, prepare, and then the stages in order."""

import contextlib
import functools
import logging
import time
from collections.abc import Iterator
from typing import Any

from processors import UserError, files
from xltune.engines.choice import check_hardware, open_engine
from xltune.engines.failures import plain_failures
from xltune.evaluation.scorer import Scorer
from xltune.evaluation.scores import CHOSEN_ON_DEV, Scored, choice_notes, leak_notes
from xltune.model.opening import Origin
from xltune.model.selection import open_source
from xltune.model.trained import Trained
from xltune.outputs import holding_folders, with_writable_output
from xltune.plan.plan import Plan, make_plan
from xltune.plan.recall import repeating_commands
from xltune.plan.stored import Stored, read_stored
from xltune.preparation import Work, prepare
from xltune.results.comparison import Comparison
from xltune.results.dump import warn_if_behind
from xltune.results.scores import SCORES
from xltune.results.summary import Summary
from xltune.settings.metric_names import checked_metric
from xltune.settings.parsing import Settings, with_threshold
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
from xltune.training.engine import Engine

log = logging.getLogger("xltune")


def run_stages(given: Settings) -> dict[str, Any]:
    began = time.monotonic()
    check_hardware(given.hardware)
    given = with_writable_output(given)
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
    if origin and work.training:
        trained, finished = train(plan, work.training, origin, engine, scorer)
        summary.written["Checkpoints"] = settings.model_dir
        if not plan.dump.may_dump:
            warn_if_behind(settings.result_dir, RunFolder(settings.model_dir))
    run = RunFolder(settings.model_dir)
    teacher = trained
    if trained and work.to_score:
        scored = _evaluate(plan, work, trained, run, scorer)
        teacher = scored.trained
        summary.results |= scored.results
        summary.written["Scores"] = files.join(settings.output_dir, SCORES)
    if trained and work.to_predict:
        separator = work.texts.columns.get("label_separator", ",")
        path = predict(trained, work.to_predict, scorer, folder=settings.predict_dir, label_separator=separator)
        summary.written["Predictions"] = path
    if teacher and work.to_dump and (finished or stages.do_dump):
        notes = leak_notes(run.record or plan.source_run, work.texts.held_out) if "valid" in work.to_dump.stores else []
        for note in [] if scored else notes:
            log.warning(note)
        flags, seed = with_threshold(plan.run_flags, settings), settings.training.seed
        dump(
            teacher, work.to_dump, scorer, folder=settings.result_dir, run=run, run_flags=flags, seed=seed, notes=notes
        )
        summary.written["Logits and embeddings"] = settings.result_dir
    if teacher and stages.do_label and finished:
        label(teacher, work.texts, settings.distillation, scorer, settings.labeled_dir)
        summary.written["Labelled shards"] = settings.labeled_dir
    if stages.do_distill and finished:
        student = distill(settings, engine, scorer)
        summary.results["student"], summary.comparison = student.scored.results, student.comparison
        summary.written["Student"] = settings.student_dir
    if engine.workers.is_chief and stages.do_export:
        summary.written |= _export(plan, run, origin, trained, student)
    if engine.workers.is_chief:
        summary.written |= _report(settings, run, scored, student)
    return summary


def _evaluate(plan: Plan, work: Work, trained: Trained, run: RunFolder, scorer: Scorer) -> Scored:
    settings, split = plan.settings, work.to_score
    assert split
    notes = choice_notes(run, trained, split.store, settings.control.select_checkpoint)
    if settings.prediction.eval_all_ckpt and len(run.checkpoints.steps()) > 1:
        metric = checked_metric(settings.control.select_metric, trained.model.task)
        trained = best_checkpoint(
            trained,
            run,
            split.store,
            scorer,
            metric=metric,
            just_trained=bool(work.training),
            output_dir=settings.output_dir,
        )
        notes = [CHOSEN_ON_DEV]
    notes += leak_notes(run.record or plan.source_run, work.texts.held_out)
    folders = [settings.output_dir, run.path] if work.training else [settings.output_dir]
    return evaluate(trained, split, scorer, notes=notes, folders=folders)


def _export(
    plan: Plan, run: RunFolder, origin: Origin | None, trained: Trained | None, student: Student | None
) -> dict[str, str]:
    """The folder's model, and the student too if this call made one."""
    settings, written = plan.settings, {}
    if student:
        written["Student's export"] = files.join(settings.student_dir, "export") if origin else settings.export_dir
        export(student.scored.trained, student.record, written["Student's export"])
    if trained and (settings.stages.do_train or not settings.stages.do_pretrain):
        export(trained, run.record or plan.source_run, settings.export_dir)
    elif origin:
        export_without_head(origin.backbone, origin.weights, settings.export_dir)
    return written | ({"Export": settings.export_dir} if origin else {})


def _report(settings: Settings, run: RunFolder, scored: Scored | None, student: Student | None) -> dict[str, str]:
    seed = settings.training.seed
    if student:
        commands = repeating_commands(settings, student.record)
        report(
            student.scored,
            student.record,
            student.comparison,
            folder=settings.student_dir,
            commands=commands,
            seed=seed,
        )
    if not scored:
        return {}
    comparison = Comparison.read(settings.student_dir)
    comparison = comparison if comparison and comparison.teacher == scored.trained.fingerprint else None
    commands = repeating_commands(settings, None if scored.trained.model.backbone.is_student else run.record)
    path = report(scored, run.record, comparison, folder=settings.output_dir, commands=commands, seed=seed)
    show_in_notebook(path)
    return {"Report": path}


@contextlib.contextmanager
def _engine_and_locks(plan: Plan, stored: Stored) -> Iterator[Engine]:
    settings = plan.settings
    engine = open_engine(settings.hardware, settings.model_dir)
    with contextlib.closing(engine), holding_folders(plan, engine.workers):
        if settings.starts_training and read_stored(settings).run != stored.run:
            raise UserError(f"Another run changed {settings.model_dir} while this one started. Run the command again.")
        yield engine
