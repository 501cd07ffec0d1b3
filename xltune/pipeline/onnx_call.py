"""A call that only predicts, with a run that has its model in ONNX. It never starts TensorFlow."""

import logging
import time
from typing import Any

from xltune import console
from xltune.findings.drift_file import DRIFT
from xltune.pipeline.held_folders import checked_folder, holding_folders, input_files, with_writable_output
from xltune.report.prediction_files import prediction_files
from xltune.runs.onnx_model import OnnxModel, open_onnx_model
from xltune.runs.outdated import name_outdated_results
from xltune.runs.ownership import protect_inputs
from xltune.runs.plan.call_plan import make_plan
from xltune.runs.plan.model_source import Description
from xltune.runs.plan.stored import read_stored
from xltune.runs.run_folder import RunFolder
from xltune.scoring.goals import check_goals
from xltune.settings import groups
from xltune.settings.parsing import FLAGS, Settings
from xltune.stages import Summary
from xltune.stages.predict import predict_through_onnx
from xltune.stages.stream import stream
from xltune.training.workers import Workers, cluster_size

log = logging.getLogger("xltune")

# Any other flag may choose the weights, the tokens or the device, and so is left to an engine.
_GROUPS = (groups.Folders, groups.TableFlags, groups.PredictionColumnFlags)
_FLAGS = ("do_predict", "do_inspect", "predict_file", "min_confidence")


def model_that_suffices(settings: Settings) -> OnnxModel | None:
    """The run's model on ONNX Runtime, if it can do all that the call asks."""

    def is_served(name: str) -> bool:
        is_off = FLAGS[name].group in (groups.Stages, groups.Automatic) and not settings.given[name]
        return is_off or name in _FLAGS or FLAGS[name].group in _GROUPS

    only_predicts = settings.stages.do_predict and "predict_file" in settings.given
    if only_predicts and all(map(is_served, settings.given)) and cluster_size() == 1:
        return open_onnx_model(settings.model_dir) if RunFolder(settings.model_dir).finished else None
    return None


def predict_with(model: OnnxModel, given: Settings) -> dict[str, Any]:
    """What `xltune.run` returns."""
    began, given = time.monotonic(), given if given.streams else with_writable_output(given)
    stored, folder = read_stored(given), RunFolder(given.model_dir).finished
    assert folder and folder.record and folder.record.task
    record, task = folder.record, folder.record.task
    plan = make_plan(given, stored, lambda _: Description(run=record, threshold=record.threshold, task=task))
    settings, summary, family = plan.settings, Summary(), record.model["family"]
    for warning in plan.warnings:
        log.warning(warning)
    check_goals(settings.decision, task, record.threshold)
    model = model.for_call(record.threshold, settings.decision.min_confidence)
    if settings.streams:
        stream(plan, task, model)
        return {}
    with holding_folders(plan, Workers()):
        protect_inputs(dict(input_files(plan)))
        checked_folder(settings.predict_dir, [*prediction_files(family, task, settings.prediction_columns), DRIFT])
        predict_through_onnx(plan, summary, model, family, task)
        name_outdated_results(settings, summary.of_model, (str(model.fingerprint), folder.checkpoints.steps()[-1]))
    log.info(summary.closing(console.duration(time.monotonic() - began)))
    return summary.results
