"""From the size of the data, the speed of the machine and the time that is left, to flags. No TensorFlow.

docs/auto-choices.md gives the reasons for these numbers.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.linear.solver import most_rows
from xltune.processors import Task

_EPOCHS, _FEWEST_STEPS, _MOST_EPOCHS = 3, 100, 10
_MANY_LABELS, _EPOCHS_FOR_MANY_LABELS, _MANY_ROWS = 20, 5, 4000
_LARGEST_DEV, _SMALLEST_DEV, _DEV_PASSES = 2000, 200, 3  # for the baseline, the calibration and the score
_DEV_TIME, _PROBE_TIME = 0.15, 0.3  # the most of the time, as shares
_MOST_PROBE_ROWS, _PROBE_ROWS_A_LABEL = 10_000, 5
_MOST_NGRAM_LABELS, _NGRAM_LENGTH = 500, 1536
_SECONDS_A_SAVE, _USUAL_SAVE_STEPS = 120, 1000
_FEWEST_USEFUL_STEPS = 15
# Until it is measured: what a step costs against a forward pass of its tokens, and its fixed cost in such tokens.
_BACKWARD, _UPDATE_TOKENS = 2.6, 250


@dataclass(frozen=True, kw_only=True)
class Workload:
    task: Task
    rows: int
    dev_rows: int | None  # None: they are to be held out
    other_rows: int = 0  # to predict, dump or label
    lengths: np.ndarray  # the tokens of a sample of rows, uncut
    layers: int
    size: float  # as `Candidate.size`
    max_length: int  # of the encoder
    token_seconds: float  # for a forward pass


@dataclass(frozen=True, kw_only=True)
class Recipe:
    flags: dict[str, Any]
    wanted_steps: int
    most_steps: int  # that are worth taking, if there is time to spare
    step_seconds: float  # an estimate, on the safe side
    training_seconds: float  # what is left for the steps
    other_seconds: float  # for the probe and the dev rows

    @property
    def fits(self) -> bool:
        """Whether the full recipe fits, so that there is no need to measure a step."""
        return self.wanted_steps * self.step_seconds <= self.training_seconds


def choose_recipe(work: Workload, seconds: float, given: dict[str, Any]) -> Recipe:
    """The richest way to read the texts that leaves time for every epoch, or else the cheapest. `given` flags win."""
    for reading in _readings(work, may_use_windows=given.get("pooling") != "product"):
        recipe = _recipe(work, seconds, reading | given)
        if recipe.fits:
            return recipe
    # If fewer than two epochs fit: without the lower half of the layers, a step takes a third less and loses little.
    if recipe.training_seconds < 2 / _EPOCHS * recipe.wanted_steps * recipe.step_seconds:
        return _recipe(work, seconds, reading | {"frozen_layers": work.layers // 2} | given)
    return recipe


def with_steps(
    recipe: Recipe, step_seconds: float, seconds: float, layers: int, given: dict[str, Any]
) -> dict[str, Any]:
    """The recipe's flags, with as many of its steps as fit in `seconds`."""
    steps, fewest = int(min(recipe.most_steps, seconds / step_seconds)), min(_FEWEST_USEFUL_STEPS, recipe.wanted_steps)
    if steps < fewest and not {"learning_rate", "frozen_layers"} & set(given):  # they would only disturb the probe
        return recipe.flags | {"train_steps": 1, "frozen_layers": layers, "learning_rate": 0.0}
    steps = max(steps, fewest)
    saves = math.ceil(steps * step_seconds / _SECONDS_A_SAVE)
    judges_checkpoints = given.get("early_stopping_patience") or given.get("select_checkpoint") == "best"
    if judges_checkpoints or (saves == 1 and steps <= _USUAL_SAVE_STEPS):  # then the default is right
        return recipe.flags | {"train_steps": steps}
    return recipe.flags | {"train_steps": steps, "save_steps": math.ceil(steps / saves)}


def _readings(work: Workload, *, may_use_windows: bool) -> list[dict[str, Any]]:
    """Ways to read the texts, the richest first."""
    longest, limit = int(np.quantile(work.lengths, 0.99)), min(512, work.max_length)
    if longest <= min(128, limit):
        return [{"max_seq_length": min(128, limit)}]
    lengths = sorted({min(limit, 256 if longest <= 256 else 512), min(limit, 256)}, reverse=True)
    readings: list[dict[str, Any]] = [{"max_seq_length": length, "truncation": "head_tail"} for length in lengths]
    if may_use_windows and np.mean(work.lengths > limit) > 0.25:
        readings.insert(0, {"max_seq_length": limit, "truncation": "window"})
    return readings


def _recipe(work: Workload, seconds: float, fixed: dict[str, Any]) -> Recipe:
    task, length, has_windows = work.task, fixed["max_seq_length"], fixed.get("truncation") == "window"
    read = np.minimum(work.lengths, fixed.get("max_text_length", 8 * length) if has_windows else length)
    tokens = float(np.where(read > length, read * 4 / 3, read).mean())  # windows overlap
    row_seconds = tokens * work.token_seconds

    flags: dict[str, Any] = {"frozen_layers": 0, "calibrate": True}
    if "summary_type" not in fixed:  # XLNet's own flag for its pooling
        flags["pooling"] = "mean"
    dev_rows, rows = work.dev_rows, work.rows
    if dev_rows is None:
        affordable = np.clip(_DEV_TIME * seconds / (_DEV_PASSES * row_seconds), _SMALLEST_DEV, _LARGEST_DEV)
        flags["valid_fraction"] = min(0.1, float(f"{affordable / rows:.1g}"))
        dev_rows = round(rows * fixed.get("valid_fraction", flags["valid_fraction"]))
        rows -= dev_rows
    # The mean of a whole pair's tokens says little about how its texts relate.
    is_blind = task.pairs and fixed.get("pooling") != "product"
    most = max(_MOST_PROBE_ROWS // (10 if is_blind else 1), _PROBE_ROWS_A_LABEL * len(task.labels))
    if task.rules.several_labels:
        most = min(most, most_rows(task))
    flags["probe_rows"] = int(np.clip(_PROBE_TIME * seconds / row_seconds, min(rows, 100), min(rows + 10, most)))
    flags["ngrams"] = fixed.get("calibrate", True) and not task.pairs and len(task.labels) <= _MOST_NGRAM_LABELS
    if fixed.get("ngrams", flags["ngrams"]) and not has_windows and np.mean(work.lengths > length) > 0.05:
        flags["max_text_length"] = max(length, _NGRAM_LENGTH)
    flags |= {
        "train_batch_size": 32 if rows > _MANY_ROWS and tokens < 64 else 16,
        "learning_rate": 1e-4 if work.size < 50 else 4e-5 if work.size < 200 else 1.5e-5,
        "warmup_proportion": 0.1,
        "adam_bias_correction": True,
        "head_dropout": 0.0,
        "max_save": 1,
        "eval_batch_size": 32,
        "predict_batch_size": 32,
    }
    flags |= fixed
    batch = flags["train_batch_size"]
    steps = min(max(_EPOCHS * rows // batch, _FEWEST_STEPS), max(1, _MOST_EPOCHS * rows // batch))
    # Among many classes, each has few rows however large the table is, and takes more passes to learn.
    is_fine_grained = len(task.labels) >= _MANY_LABELS and rows > _MANY_ROWS
    most_steps = _EPOCHS_FOR_MANY_LABELS * rows // batch if is_fine_grained else steps
    if given_steps := flags.get("train_steps") or math.ceil(flags.get("num_train_epochs", 0) * rows / batch):
        steps = most_steps = given_steps
    trained_share = 1 - min(flags["frozen_layers"], work.layers) / work.layers
    step_tokens = batch * tokens * (1 + _BACKWARD * trained_share) + _UPDATE_TOKENS * trained_share
    passes = _DEV_PASSES + min(seconds, steps * step_tokens * work.token_seconds) // _SECONDS_A_SAVE
    other = (min(flags["probe_rows"], rows) + passes * dev_rows + work.other_rows) * row_seconds
    return Recipe(
        flags=flags,
        wanted_steps=steps,
        most_steps=most_steps,
        step_seconds=step_tokens * work.token_seconds,
        training_seconds=seconds - other,
        other_seconds=other,
    )
