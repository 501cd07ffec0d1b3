"""A call, from its flags to its summary: plan, prepare, and then the stages in order."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Iterator
from typing import Any

from xltune import console
from xltune.model.in_process import TensorFlowPredictor
from xltune.model.selection import open_source
from xltune.modeling.checkpoints.tf1 import prefix_of
from xltune.pipeline.held_folders import holding_folders, with_writable_output
from xltune.pipeline.preparation import prepare, trained_model
from xltune.processors import UserError, files
from xltune.runs.outdated import name_outdated_results
from xltune.runs.plan.call_plan import Plan, make_plan
from xltune.runs.plan.data_sources import plan_data
from xltune.runs.plan.stored import Stored, read_stored
from xltune.runs.texts import Texts
from xltune.settings.parsing import Settings
from xltune.stages import Call, Summary
from xltune.stages.audit import audit
from xltune.stages.choose import choose
from xltune.stages.compile_for_tpu import compile_for_tpu
from xltune.stages.cross_validate import cross_validate
from xltune.stages.decide import decide, for_this_call
from xltune.stages.distill import distill
from xltune.stages.dump import dump
from xltune.stages.evaluate import best_checkpoint, evaluate
from xltune.stages.export import export
from xltune.stages.finish import finish
from xltune.stages.gather_labels import gather_labels, write_sheets
from xltune.stages.label import label
from xltune.stages.look_at_table import look_at_table
from xltune.stages.overwrite import overwrite
from xltune.stages.predict import predict
from xltune.stages.pretrain import pretrain
from xltune.stages.report import report
from xltune.stages.stream import stream
from xltune.stages.train import train
from xltune.training.engine import Engine
from xltune.training.engines.failures import plain_failures
from xltune.training.engines.which_engine import check_hardware, open_engine
from xltune.training.workers import cluster_size

log = logging.getLogger("xltune")


def _stages(call: Call) -> None:
    origin = pretrain(call)
    if call.summary.is_unfinished:
        return
    checkpoint = best_checkpoint(call, train(call, origin))
    folded = cross_validate(call, origin, checkpoint)
    model = finish(call, checkpoint, folded)
    model = decide(call, model)
    model = for_this_call(call, model)
    look_at_table(call, folded)
    suspects = audit(call)
    scored = evaluate(call, model, origin, folded)
    predict(call, model)
    dump(call, model)
    label(call, model)
    student = distill(call, model)
    export(call, origin, model, student)
    report(call, scored, student, suspects)
    if call.is_chief:
        name_outdated_results(call.settings, call.summary.of_model, (model.fingerprint, model.step) if model else None)


def run_stages(given: Settings) -> dict[str, Any]:
    """What `xltune.run` returns."""
    began = time.monotonic()
    check_hardware(given.hardware)
    if (given.iterating.overwrite or given.iterating.folds) and cluster_size() > 1:
        raise UserError("--overwrite and --folds are for one machine, and TF_CONFIG names several. Leave them out.")
    given = given if given.streams else with_writable_output(given)
    with plain_failures():
        gathered, summary = gather_labels(given, began), Summary()
        if (given := gathered.settings).needs_model:
            call = functools.partial(_plan_and_run, began=began + gathered.waited_seconds, recipe=gathered.recipe)
            summary = overwrite(given, call) if given.iterating.overwrite else call(given)
        of_labelling = write_sheets(gathered)
    if summary.what_next and "to_label" not in of_labelling.get("labelling", {}):  # or else that sheet is next
        log.info("\n".join(["", *summary.what_next]))
    return summary.results | of_labelling


def _plan_and_run(given: Settings, began: float, recipe: dict[str, Any] | None) -> Summary:
    _read_before_download(given)
    given = choose(given, read_stored(given), began, recipe) if given.automatic.auto else given
    stored, open_once = read_stored(given), functools.cache(open_source)
    plan = make_plan(given, stored, lambda source: open_once(source).description)
    for warning in plan.warnings:
        log.warning(warning)
    if given.streams:
        trained = trained_model(plan, open_once(plan.source))
        stream(plan, trained.model.task, TensorFlowPredictor.of(trained, knows_pairs=False))
        return Summary()
    with _engine_and_locks(plan, stored) as engine:
        call = prepare(plan, open_once(plan.source) if plan.source else None, engine)
        if plan.settings.hardware.compile_for_tpu:
            return Summary(results=compile_for_tpu(call))
        _stages(call)
        engine.workers.wait()
    if call.is_chief:
        log.info(call.summary.closing(console.duration(time.monotonic() - began)))
    return call.summary


def _read_before_download(settings: Settings) -> None:
    """Planning fetches a hub model. What is taken for the text and the label, or a question about it, comes first."""
    name = settings.model.init_checkpoint
    is_of_hub = name and not (prefix_of(name) or files.exists(os.path.expanduser(name)))
    has_table = settings.data.train_file is not None and not settings.automatic.auto  # --auto reads it first anyway
    if is_of_hub and has_table and not read_stored(settings).run:
        _ = Texts(plan_data(settings, None)).task


@contextlib.contextmanager
def _engine_and_locks(plan: Plan, stored: Stored) -> Iterator[Engine]:
    settings = plan.settings
    engine = open_engine(settings.hardware, settings.model_dir)
    with contextlib.closing(engine), holding_folders(plan, engine.workers):
        if settings.starts_training and read_stored(settings).run != stored.run:
            raise UserError(f"Another run changed {settings.model_dir} while this one started. Run the command again.")
        yield engine
