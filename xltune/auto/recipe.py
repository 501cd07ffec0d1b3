"""From the size of the data, the speed of the machine and the time that is left, to flags. No TensorFlow.

docs/auto-choices.md gives the reasons for these numbers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.auto.encoders import MANY_LABELS
from xltune.linear.out_of_fold import LINEAR_FOLDS
from xltune.linear.solver import most_rows
from xltune.processors import Task

_EPOCHS, _FEWEST_STEPS, _MOST_EPOCHS = 3, 100, 10
_EPOCHS_FOR_MANY_LABELS, _MANY_ROWS = 5, 4000
_DEV_PASSES = 3  # for the baseline, the last checkpoint and the finished model
_PROBE_TIME = 0.3  # the most of the time, as a share
_MOST_PROBE_ROWS, _PROBE_ROWS_A_LABEL = 10_000, 5
_MOST_NGRAM_LABELS, _NGRAM_LENGTH = 500, 1536
_SECONDS_A_SAVE, _USUAL_SAVE_STEPS = 120, 1000
_FEWEST_USEFUL_STEPS = 15
# Until it is measured: what a step costs against a forward pass of its tokens, and its fixed cost in such tokens.
_BACKWARD, _UPDATE_TOKENS = 2.6, 250
_GRAPHS_TO_TUNE = 4  # to build the gradients and the passes of the tuned encoder, for the run and for each fold
_REGION_WORK = 1.5e6  # tokens times millions of parameters: the most that is read for familiarity
# Ways to fine-tune in folds, the best first: the folds, the epochs, and the share of the layers that stay as they are.
_FOLDED = ((5, 3, 1 / 3), (4, 3, 1 / 3), (3, 3, 1 / 3), (3, 2, 1 / 3), (3, 2, 1 / 2), (3, 2, 2 / 3), (2, 2, 2 / 3))
_CONTRASTIVE = ((3, 3, 1 / 2), (2, 3, 1 / 2), (2, 2, 1 / 2), (2, 2, 2 / 3))


@dataclass(frozen=True, kw_only=True)
class Workload:
    task: Task
    rows: int  # that are trained on
    dev_rows: int
    other_rows: int = 0  # to predict, dump or label
    has_further_targets: bool = False
    lengths: np.ndarray  # the tokens of a sample of rows, uncut
    layers: int
    size: float  # as `Candidate.size`
    max_length: int  # of the encoder
    token_seconds: float  # for a forward pass on the engine
    frozen_gain: float = 1.0  # how many times as fast that pass is for an encoder that is not being trained
    graph_seconds: float = 0.0  # to build that pass and load its weights
    step_factor: float = 1.0  # a step's measured time over its estimate


@dataclass(frozen=True, kw_only=True)
class Recipe:
    flags: dict[str, Any]
    wanted_steps: int
    most_steps: int  # that are worth taking, if there is time to spare
    step_seconds: float  # of one step of the run, and the share of the folds' steps that goes with it
    other_seconds: float  # for the probe, the dev rows and whatever else runs the encoder
    seconds: float  # that there are

    @property
    def needed_seconds(self) -> float:
        return self.other_seconds + self.wanted_steps * self.step_seconds

    @property
    def fits(self) -> bool:
        return self.needed_seconds <= self.seconds


def frozen_recipe(work: Workload, seconds: float, given: dict[str, Any]) -> Recipe:
    """The encoder stays as it is, and reads each row once. So ten folds cost next to nothing."""
    fixed = {"learning_rate": 0.0, "train_steps": 1, "frozen_layers": work.layers, "probe_rows": work.rows}
    return _first_that_fits(work, seconds, [fixed | ({} if work.dev_rows else {"folds": LINEAR_FOLDS})], given)


def folded_recipe(work: Workload, seconds: float, given: dict[str, Any]) -> Recipe:
    """Fine-tuning once for each fold, and once on all rows."""
    ways = [
        {"folds": folds, "epochs": epochs, "frozen_layers": round(share * work.layers), "probe_rows": work.rows}
        for folds, epochs, share in _FOLDED
        if folds > 2 or not work.task.pairs  # a probe is blind to pairs, so it cannot correct for half of the rows
    ]
    return _first_that_fits(work, seconds, ways, given)


def contrastive_recipe(work: Workload, seconds: float, given: dict[str, Any]) -> Recipe:
    """For many classes of few rows. A batch must hold many classes, or there is little to tell apart."""
    ways = [
        {"contrastive": True, "train_batch_size": 32, "probe_rows": work.rows}
        | {"train_steps": math.ceil(epochs * work.rows / 32), "frozen_layers": round(share * work.layers)}
        | ({} if work.dev_rows else {"folds": folds})
        for folds, epochs, share in _CONTRASTIVE
    ]
    return _first_that_fits(work, seconds, ways, given)


def single_recipe(work: Workload, seconds: float, given: dict[str, Any]) -> Recipe:
    """Fine-tuning once, beside dev rows."""
    recipe = _first_that_fits(work, seconds, [{}], given)
    # If fewer than two epochs fit: without the lower half of the layers, a step takes a third less and loses little.
    if seconds - recipe.other_seconds < 2 / _EPOCHS * recipe.wanted_steps * recipe.step_seconds:
        return _first_that_fits(work, seconds, [{"frozen_layers": work.layers // 2}], given, may_be_rich=False)
    return recipe


def runs_of(flags: dict[str, Any]) -> int:
    """How many times the rows are trained on. The folds add up to one run less than their number, or to one."""
    return max(2, flags["folds"]) if "folds" in flags else 1


def with_steps(recipe: Recipe, layers: int, given: dict[str, Any]) -> dict[str, Any]:
    """The recipe's flags, with as many of its steps as fit."""
    steps, fewest = recipe.most_steps, min(_FEWEST_USEFUL_STEPS, recipe.wanted_steps)
    if not {"train_steps", "num_train_epochs"} & set(given):
        steps = int(min(steps, (recipe.seconds - recipe.other_seconds) / recipe.step_seconds))
    if steps < fewest and not {"learning_rate", "frozen_layers"} & set(given):  # they would only disturb the probe
        probe_rows = int(recipe.flags["probe_rows"] / _PROBE_TIME)  # which now has all of the time
        return recipe.flags | {
            "train_steps": 1,
            "frozen_layers": layers,
            "learning_rate": 0.0,
            "probe_rows": probe_rows,
        }
    steps = max(steps, fewest)
    saves = math.ceil(steps * recipe.step_seconds / runs_of(recipe.flags) / _SECONDS_A_SAVE)
    judges_checkpoints = given.get("early_stopping_patience") or given.get("select_checkpoint") == "best"
    if judges_checkpoints or (saves == 1 and steps <= _USUAL_SAVE_STEPS):  # then the default is right
        return recipe.flags | {"train_steps": steps}
    return recipe.flags | {"train_steps": steps, "save_steps": math.ceil(steps / saves)}


def _first_that_fits(
    work: Workload, seconds: float, ways: list[dict[str, Any]], given: dict[str, Any], *, may_be_rich: bool = True
) -> Recipe:
    """Or else the cheapest. `given` flags win."""
    readings = list(_readings(work, may_use_windows=given.get("pooling") != "product"))[0 if may_be_rich else -1 :]
    recipes = [_recipe(work, seconds, way | reading | given) for way in ways for reading in readings]
    return next((recipe for recipe in recipes if recipe.fits), recipes[-1])


def _readings(work: Workload, *, may_use_windows: bool) -> Iterator[dict[str, Any]]:
    """Ways to read the texts, the richest first."""
    longest, limit = int(np.quantile(work.lengths, 0.99)), min(512, work.max_length)
    if longest <= min(128, limit):
        yield {"max_seq_length": min(128, limit)}
        return
    if may_use_windows and np.mean(work.lengths > limit) > 0.25:
        yield {"max_seq_length": limit, "truncation": "window"}
    for length in sorted({min(limit, 256 if longest <= 256 else 512), min(limit, 256)}, reverse=True):
        yield {"max_seq_length": length, "truncation": "head_tail"}


def _recipe(work: Workload, seconds: float, fixed: dict[str, Any]) -> Recipe:
    task, rows, length = work.task, work.rows, fixed["max_seq_length"]
    has_windows = fixed.get("truncation") == "window"
    read = np.minimum(work.lengths, fixed.get("max_text_length", 8 * length) if has_windows else length)
    tokens = float(np.where(read > length, read * 4 / 3, read).mean())  # windows overlap
    row_seconds = tokens * work.token_seconds
    frozen_seconds = row_seconds / work.frozen_gain

    flags: dict[str, Any] = {"frozen_layers": 0, "calibrate": True}
    if "summary_type" not in fixed:  # XLNet's own flag for its pooling
        flags["pooling"] = "mean"
    # The mean of a whole pair's tokens says little about how its texts relate.
    is_blind = task.pairs and fixed.get("pooling") != "product"
    most = max(_MOST_PROBE_ROWS // (10 if is_blind else 1), _PROBE_ROWS_A_LABEL * len(task.labels))
    if task.rules.classes(np.zeros(0, int)) is None:  # only classes have a cheaper fit for more rows
        most = min(most, most_rows(task))
    flags["probe_rows"] = int(np.clip(_PROBE_TIME * seconds / frozen_seconds, min(rows, 100), min(rows + 10, most)))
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

    batch, epochs = flags["train_batch_size"], flags.pop("epochs", _EPOCHS)
    steps = min(max(epochs * rows // batch, _FEWEST_STEPS), max(1, _MOST_EPOCHS * rows // batch))
    # Among many classes, each has few rows however large the table is, and takes more passes to learn.
    is_fine_grained = len(task.labels) >= MANY_LABELS and rows > _MANY_ROWS and "folds" not in flags
    most_steps = _EPOCHS_FOR_MANY_LABELS * rows // batch if is_fine_grained else steps
    if given_steps := flags.get("train_steps") or math.ceil(flags.get("num_train_epochs", 0) * rows / batch):
        steps = most_steps = given_steps

    trained_share = 1 - min(flags["frozen_layers"], work.layers) / work.layers
    step_tokens = batch * tokens * (1 + _BACKWARD * trained_share) + _UPDATE_TOKENS * trained_share
    step_seconds = step_tokens * work.token_seconds * work.step_factor
    dev_passes = _DEV_PASSES + min(seconds, steps * step_seconds) // _SECONDS_A_SAVE
    other = (
        min(flags["probe_rows"], rows) * frozen_seconds + (dev_passes * work.dev_rows + work.other_rows) * row_seconds
    )
    runs = runs_of(flags) if flags["learning_rate"] else 1
    if flags["learning_rate"]:
        # Familiarity, and a head that is fitted anew, need the tuned vectors of the rows that a model has learnt.
        read_again = (
            rows
            if flags.get("contrastive") or work.has_further_targets
            else min(rows, 2000, max(200, _REGION_WORK / (work.size * tokens)))
        )
        other += runs * read_again * row_seconds + (runs > 1) * rows * row_seconds * (
            1 + runs * work.has_further_targets
        )
        other += (1 + (runs > 1) * runs) * _GRAPHS_TO_TUNE * work.graph_seconds
    return Recipe(
        flags=flags,
        wanted_steps=steps,
        most_steps=most_steps,
        step_seconds=runs * step_seconds,
        other_seconds=other,
        seconds=seconds,
    )
