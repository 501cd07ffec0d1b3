"""What a model was trained on: its task, its table's columns and its rows. A portable folder takes these along."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from xltune.processors import Task, UserError, files
from xltune.runs.portable_files import TRAINING, is_portable
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord, read_record
from xltune.runs.trained_rows import read_trained_rows, rows_trained_in, write_trained_rows


@dataclass(frozen=True)
class Provenance:
    record: RunRecord  # of a portable folder, it has only the task and the columns
    trained_rows: np.ndarray
    model_folder: str | None = None  # that of a run's finished model, which has its held-out outputs


def write_provenance(portable: str, task: Task, record: RunRecord, trained_rows: np.ndarray) -> None:
    """No answer depends on these files."""
    files.write_json(files.join(portable, TRAINING), {"task": dataclasses.asdict(task), "columns": record.columns})
    write_trained_rows(portable, trained_rows)


def read_provenance(folder: str) -> Provenance | None:
    """Of a run, an export or a portable folder. None if the folder holds no trained classifier."""
    if is_portable(folder):
        return _of_portable(folder)
    run = RunFolder(folder)
    if not (run.record and run.record.task):
        return None
    finished = run.finished.path if run.finished else None
    return Provenance(run.record, rows_trained_in(finished or folder), finished)


def _of_portable(folder: str) -> Provenance:
    stored, rows = files.read_stamp(files.join(folder, TRAINING)), read_trained_rows(folder)
    if stored and rows is not None:
        return Provenance(RunRecord(model={"task": stored["task"]}, columns=stored["columns"]), rows)
    export = files.folder_of(files.real_path(folder))
    if files.name_of(files.real_path(folder)) == "portable" and (record := read_record(export)):
        return Provenance(record, rows_trained_in(export))
    raise UserError(
        f"{folder} does not say which rows it was trained on, so it could be scored on those. Export it again with "
        "this version, or give the folder of its run."
    )
