"""Keeps a run folder to one model: stores a call's choice, and names the results that are of another."""

import contextlib
import logging
from collections.abc import Iterable

from xltune.model.trained import Trained
from xltune.processors import UserError, files
from xltune.runs.choice import Choice, note_results, outdated_results, store_choice, stored_choice
from xltune.runs.locks import locked
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import read_record

log = logging.getLogger("xltune")
_USUAL_RESULTS = ("eval_results.json", "predictions.csv", "report.html", "result", "export")


def choice_of(trained: Trained, folder: str) -> Choice:
    backbone, path = trained.model.backbone, trained.weights.path
    run = read_record(files.folder_of(path))
    return Choice(
        checkpoint=None if len(files.distinct([files.folder_of(path), folder])) == 1 else path,
        step=trained.step,
        max_seq_length=backbone.max_seq_length,
        truncation=backbone.truncation,
        max_text_length=backbone.max_text_length,
        threshold=trained.threshold,
        calibration=run.calibration_of(trained.step) if run else None,
    )


def keep_choice(path: str, trained: Trained, *, is_locked: bool) -> None:
    """Makes this call's model the folder's, for `xltune.load` and later calls."""
    folder, choice = RunFolder(path), choice_of(trained, path)
    if not folder.record:
        if choice.checkpoint is None and choice.step in folder.checkpoints.steps()[:-1]:
            log.warning(
                "%s has no run.json to keep the choice in. Give later calls --predict_ckpt=%s.",
                path,
                trained.weights.path,
            )
        return
    # The other forms of the model in an export could not follow a change.
    if folder.record.is_export or (choice == stored_choice(folder) and not trained.chosen_on):
        return
    try:
        with contextlib.nullcontext() if is_locked else locked(path):
            folder = RunFolder(path)
            if folder.record and not folder.record.results:  # format 1 did not say which model made its results
                found = filter(files.exists, map(folder.file, _USUAL_RESULTS))
                note_results(folder, dict.fromkeys(found, stored_choice(folder)))
            store_choice(folder, choice, trained.chosen_on)
            folder.write_record()
    except UserError as error:
        log.warning("Later calls will not use this call's checkpoint, length and threshold. %s", error)
    else:
        log.info(
            "The run's model is now step %d, with --max_seq_length=%d --truncation=%s --predict_threshold=%s",
            *(choice.step, choice.max_seq_length, choice.truncation, choice.threshold),
        )


def report_outdated(path: str, trained: Trained | None, written: Iterable[str], *, is_locked: bool) -> None:
    folder = RunFolder(path)
    if not folder.record or not folder.record.task:
        return
    results = dict.fromkeys(written, choice_of(trained, path)) if trained else {}
    note_results(folder, results)
    for sentence in outdated_results(folder):
        log.warning(sentence)
    if results and is_locked:  # a call that only reads the folder leaves it as it is
        folder.write_record()
