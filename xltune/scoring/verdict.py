"""`baselines.json`: the scores of simple models on the same split, and what they say about a run."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from xltune.processors import files
from xltune.report import Baseline
from xltune.settings.metric_names import lower_is_better

BASELINES = "baselines.json"


def read_baselines(folder: str, data: str) -> list[Baseline] | None:
    """None unless they were measured on the data of this fingerprint."""
    stored = files.read_stamp(files.join(folder, BASELINES))
    return [Baseline(**fields) for fields in stored["baselines"]] if stored.get("data") == data else None


def write_baselines(folder: str, data: str, baselines: Sequence[Baseline]) -> None:
    files.write_json(files.join(folder, BASELINES), {"data": data, "baselines": [*map(dataclasses.asdict, baselines)]})


def losing_notes(
    baselines: Sequence[Baseline], results: Mapping[str, float], metric: str, *, is_auto: bool
) -> list[str]:
    sign = -1 if lower_is_better(metric) else 1
    rivals = [baseline for baseline in baselines if metric in baseline.scores]
    best = max(rivals, key=lambda baseline: sign * baseline.scores[metric], default=None)
    if not best or metric not in results or sign * results[metric] >= sign * best.scores[metric]:
        return []
    remedy = "Run with --auto in a new folder, which starts from such a model and improves on it."
    if is_auto:
        remedy = "On a small dev split that may be chance. If not, label more rows, or train for longer."
    return [
        f'The baseline "{best.name}" beats this model: {metric.removeprefix("eval_")} {best.scores[metric]:.3f} '
        f"against {results[metric]:.3f}. {remedy}"
    ]


def unfinished_notes(train_loss: Sequence[Sequence[float]], *, is_auto: bool) -> list[str]:
    """A note if the last third of training still took a large bite out of a loss that was still high."""
    if len(train_loss) < 12:
        return []
    sixths = [float(part.mean()) for part in np.array_split(np.array(train_loss)[:, 1], 6)]
    first, before, last = sixths[0], sixths[-3], sixths[-1]
    if last < 0.4 * first or before - last < 0.1 * before:
        return []
    remedy = "raise --time_budget" if is_auto else "raise --num_train_epochs or --learning_rate, or use --auto"
    return [
        f"The training loss was still falling fast at the end, from {before:.3g} to {last:.3g}. "
        f"In a new folder, {remedy}."
    ]
