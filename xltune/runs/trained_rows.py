"""Finds dev rows that the model was trained on, in its own run or in one that it started from."""

import contextlib
import hashlib
import io
from collections.abc import Iterable

import numpy as np

from xltune.data.cache import Split
from xltune.processors import Example, files
from xltune.processors.duplicates import text_digest
from xltune.runs.run_record import RunRecord

TRAINED_ROWS = "trained_rows.npy"


def row_digests(split: Split) -> np.ndarray:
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


def leak_notes(dev: Split, trained_rows: np.ndarray, run: RunRecord | None, held_out: str | None) -> list[str]:
    """`held_out` is the fingerprint of the dev rows, if this call took them out of the training data."""
    notes = []
    if run and run.task and held_out not in (None, run.held_out):
        notes.append("The held-out rows are not those of training, so the model may have seen some. Give a --dev_file.")
    if len(trained_rows) and (seen := int(np.isin(row_digests(dev), trained_rows).sum())):
        notes.append(
            f"The model was trained on {seen:,} of the {len(dev.store):,} dev rows, in its own run or one that it "
            "started from, so the score flatters it. Give a --dev_file of other texts."
        )
    return notes
