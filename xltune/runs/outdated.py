"""Which model made each result of a run, so that the results of another model can be named."""

import collections
import contextlib
import logging
import os
from collections.abc import Iterable

from xltune.processors import files
from xltune.runs.run_folder import RunFolder
from xltune.settings.parsing import Settings

log = logging.getLogger("xltune")


def note_results(folder: RunFolder, paths: Iterable[str], fingerprint: str, step: int) -> None:
    """Paths are kept relative, so that the folder can be moved."""
    assert folder.record
    run = files.final_path(folder.path)
    for path in map(files.final_path, paths):
        name = path.removeprefix(files.without_end_separator(run) + "/")
        if not (files.is_remote(path) or files.is_remote(run)):
            name = os.path.abspath(path)
            with contextlib.suppress(ValueError):  # no relative path leads to another drive of Windows
                name = os.path.relpath(path, run)
        folder.record.results[name] = {"fingerprint": fingerprint, "step": step}


def name_outdated_results(settings: Settings, paths: Iterable[str], model: tuple[str, int] | None) -> None:
    """At the end of a call, which wrote `paths` with the `model` of this fingerprint and step.

    A call that only reads the run's folder leaves its record as it is.
    """
    folder = RunFolder(settings.model_dir)
    if not (folder.record and folder.finished):
        return
    if model:
        note_results(folder, paths, *model)
    for sentence in outdated_results(folder):
        log.warning(sentence)
    if settings.starts_training or len(files.distinct([settings.output_dir, settings.model_dir])) == 1:
        folder.write_record()


def outdated_results(folder: RunFolder, only: str | None = None) -> list[str]:
    """A sentence for each group of results that another model than the run's finished one made."""
    if not folder.record or not (model := folder.finished) or not model.record:
        return []
    step, by_reason = model.checkpoints.steps()[-1], collections.defaultdict(list)
    for name, made_by in folder.record.results.items():
        path = name if files.is_remote(name) or os.path.isabs(name) else files.join(folder.path, name)
        if not files.exists(path) or (only and len(files.distinct([path, only])) > 1):
            continue
        if made_by["step"] != step:
            by_reason[f"is of step {made_by['step']}, and the run's model is of step {step}"].append(path)
        elif made_by.get("fingerprint") != model.record.fingerprint:
            by_reason["was made with another length, calibration or decision rule"].append(path)
    return [f"Not of the run's model: {', '.join(paths)}. Each {reason}." for reason, paths in by_reason.items()]
