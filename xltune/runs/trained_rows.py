"""The rows that a checkpoint has been trained on, in its own run or in one that it started from."""

import contextlib
import hashlib
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from xltune.processors import Example, UserError, files
from xltune.processors.duplicates import text_digest
from xltune.runs.plan.data_sources import plan_data
from xltune.runs.run_record import read_record
from xltune.runs.texts import Texts
from xltune.settings.parsing import build_settings

if TYPE_CHECKING:  # --compare reads these rows without TensorFlow
    from xltune.data.cache import Split
    from xltune.modeling.checkpoints import Weights

TRAINED_ROWS = "trained_rows.npy"
NO_ROWS = np.zeros(0, "<u8")


def row_digests(split: "Split") -> np.ndarray:
    """Eight bytes a row: of its text, or of its tokens if it has no text."""
    if split.examples:
        return row_digests_of(split.examples())
    rows = split.store.token_ids()
    return np.frombuffer(b"".join(hashlib.blake2b(ids.tobytes(), digest_size=8).digest() for ids in rows), "<u8")


def row_digests_of(examples: Iterable[Example]) -> np.ndarray:
    return np.frombuffer(b"".join(map(text_digest, examples)), "<u8")


def write_trained_rows(folder: str, digests: np.ndarray) -> None:
    np.save(content := io.BytesIO(), np.unique(digests))
    files.write_bytes(files.join(folder, TRAINED_ROWS), content.getvalue())


def read_trained_rows(folder: str) -> np.ndarray | None:
    if path := files.file_in(folder, TRAINED_ROWS):
        with contextlib.suppress(ValueError, EOFError):
            return np.load(io.BytesIO(files.read_bytes(path)))
    return None


def rows_trained_on(weights: "Weights | None") -> np.ndarray:
    return rows_trained_in(files.folder_of(weights.path)) if weights else NO_ROWS


def rows_trained_in(folder: str) -> np.ndarray:
    """Their digests, as far as they are known. An export or a student that lists none has its run's."""
    while (stored := read_trained_rows(folder)) is None:
        if files.name_of(folder).partition("-")[0] not in ("huggingface", "export", "student"):
            return _of_format_1(folder)
        folder = files.folder_of(folder)
    return stored


def _of_format_1(folder: str) -> np.ndarray:
    """Such a run names only its files, which may be gone."""
    try:
        run = read_record(folder)
        examples = Texts(plan_data(build_settings({}), run, run.task)).stream("train")() if run and run.task else []
        return row_digests_of(examples)
    except UserError:
        return NO_ROWS
