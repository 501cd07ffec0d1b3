"""The one model of a run folder, and which of the folder's results are of another."""

import collections
import contextlib
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from xltune.processors import files
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import TOKENISING


@dataclass(frozen=True, kw_only=True)
class Choice:
    """All that a call may vary about a trained model."""

    checkpoint: str | None = None  # its path, if it is not one of the folder's own
    step: int
    max_seq_length: int
    truncation: str
    max_text_length: int | None = None
    threshold: Any
    calibration: str | None = None


def stored_choice(folder: RunFolder) -> Choice:
    record, weights = folder.record, folder.selected()
    assert record and weights
    tokenising: dict[str, Any] = {name: record.choice.get(name, record.model.get(name)) for name in TOKENISING}
    step = int(weights["global_step"])
    return Choice(step=step, **tokenising, threshold=record.threshold, calibration=record.calibration_of(step))


def store_choice(folder: RunFolder, choice: Choice, chosen_on: str | None) -> None:
    """`chosen_on` is the fingerprint of the rows that picked the checkpoint, if this call picked it."""
    record = folder.record
    assert record
    same_step = record.choice.get("step") == choice.step
    record.choice = {
        "newest": folder.checkpoints.steps()[-1],
        "step": choice.step,
        **{name: getattr(choice, name) for name in TOKENISING},
        "chosen_on": chosen_on or (record.choice.get("chosen_on") if same_step else None),
    }
    if choice.threshold != record.threshold:
        record.flags["predict_threshold"] = choice.threshold


def note_results(folder: RunFolder, results: Mapping[str, Choice]) -> None:
    """Records which model each path was made with. Paths are relative, so that the folder can be moved."""
    assert folder.record
    for path, choice in results.items():
        name = path.removeprefix(files.without_end_separator(folder.path) + "/")
        if not (files.is_remote(path) or files.is_remote(folder.path)):
            name = os.path.abspath(path)
            with contextlib.suppress(ValueError):  # no relative path leads to another drive of Windows
                name = os.path.relpath(files.final_path(path), files.final_path(folder.path))
        folder.record.results[files.final_path(name)] = asdict(choice)


def outdated_results(folder: RunFolder, only: str | None = None) -> list[str]:
    """A sentence for each group of results that another model than the folder's made."""
    if not folder.record or not folder.record.results:
        return []
    now, by_reason = stored_choice(folder), collections.defaultdict(list)
    for name, then in folder.record.results.items():
        path = name if files.is_remote(name) or os.path.isabs(name) else files.join(folder.path, name)
        is_wanted = only is None or len(files.distinct([path, only])) == 1
        if (
            is_wanted
            and (reason := difference(Choice(**then), now, folder.checkpoints.steps()[-1]))
            and files.exists(path)
        ):
            by_reason[reason].append(path)
    return [f"Not of the run's model: {', '.join(paths)}. Each {reason}." for reason, paths in by_reason.items()]


def difference(then: Choice, now: Choice, newest: int) -> str | None:
    if then.checkpoint:
        return f"is of {then.checkpoint}"
    if then.step != now.step:
        since = "the run has trained since, to" if then.step < now.step == newest else "the run uses"
        return f"is of step {then.step}, and {since} step {now.step}"
    if then.calibration != now.calibration:
        return "was made before the run's present calibration and n-grams"
    flags = {name: name for name in TOKENISING} | {"threshold": "predict_threshold"}
    for name, flag in flags.items():
        if getattr(then, name) != getattr(now, name):
            return f"was made with --{flag}={getattr(then, name)}, and the run uses {getattr(now, name)}"
    return None
