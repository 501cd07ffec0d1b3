"""The rows that a checkpoint has been trained on."""

import numpy as np

from xltune.modeling.checkpoints import Weights
from xltune.processors import UserError, files
from xltune.runs.plan.data_sources import plan_data
from xltune.runs.run_record import read_record
from xltune.runs.texts import Texts
from xltune.runs.trained_rows import read_trained_rows, row_digests_of
from xltune.settings.parsing import build_settings

_NONE = np.zeros(0, "<u8")


def rows_trained_on(weights: Weights | None) -> np.ndarray:
    """Their digests, as far as they are known. An export or a student inside a run folder has the run's."""
    if not weights:
        return _NONE
    folder = files.folder_of(weights.path)
    while (
        files.name_of(folder).partition("-")[0] in ("huggingface", "export", "student")
        and read_trained_rows(folder) is None
    ):
        folder = files.folder_of(folder)
    if (stored := read_trained_rows(folder)) is not None:
        return stored
    try:  # a run of format 1 names only its files, which may be gone
        run = read_record(folder)
        examples = Texts(plan_data(build_settings({}), run, run.task)).stream("train")() if run and run.task else []
        return row_digests_of(examples)
    except UserError:
        return _NONE
