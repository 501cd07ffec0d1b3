"""The content of `table_findings.json`, which `--do_inspect` prints too."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xltune.findings.leaks import FEWEST_ROWS, LeakFinder
from xltune.findings.spare_columns import helpful_columns, spare_columns
from xltune.linear.blend import fit_blend
from xltune.processors import Corpus
from xltune.processors.errors import typed
from xltune.processors.sampling import sample_by_size
from xltune.processors.sides import family_of
from xltune.processors.tables.columns import recorded
from xltune.settings.metric_names import metric_title

FINDINGS = "table_findings.json"
_CHARACTERS, _MOST_ROWS, _MOST_LOGITS = 3_000_000, 2500, 250_000
_LEAST_GAIN = 0.01
_TAKEN = ("text", "text_b", "label", "further", "weight", "verdict", "group", "time")


def table_findings(
    corpus: Corpus, seed: int, of_run: Mapping[tuple[int, int], np.ndarray] | None = None
) -> dict[str, Any]:
    """`leaks`, and `helpful_columns` if there are any. `of_run` has held-out logits of a model, by each row's place."""
    task, columns = corpus.task, corpus.columns
    examples = sample_by_size(corpus.split("train"), _CHARACTERS, seed)[0]
    most = min(_MOST_ROWS, _MOST_LOGITS // max(1, len(task.labels)))
    examples = [*itertools.compress(examples, np.random.default_rng(seed).permutation(len(examples)) < most)]
    if len(set(map(family_of, examples))) < 5 or len(examples) < FEWEST_ROWS or len({e.label for e in examples}) < 2:
        return {"leaks": []}

    def names(*roles: str) -> list[str]:
        return [str(name) for role in roles for name in recorded(columns, role)]

    targets = task.rules.targets([one.label for one in examples], task.labels)
    if task.name == "custom":
        task = dataclasses.replace(task, metric=task.rules.suitable_metric(targets, len(task.labels)))
    finder, spare = LeakFinder(examples, task, seed), spare_columns(examples, names(*_TAKEN))
    spare = [
        one for one in spare if one.feature.name in names("features") or not _counts_rows(one.values, one.feature.kind)
    ]
    leaks = [*finder.in_columns(spare, names("features")), *finder.in_texts(",".join(names("text")) or "text")]
    found: dict[str, Any] = {"leaks": [*map(dataclasses.asdict, leaks)]}
    unsafe = {*(leak.column for leak in leaks), *names("id")}
    if "features" in columns or not (spare := [one for one in spare if one.feature.name not in unsafe]):
        return found

    if of_run and all(one.row.place in of_run for one in examples):
        of_text, subject = np.array([of_run[one.row.place] for one in examples]), "this model"
    else:
        of_text = np.asarray(
            fit_blend(task.rules, finder.of_words, None, targets).logits(finder.of_words, None), np.float32
        )
        subject = "a quick model of the words"
    helpful, logits = helpful_columns(spare, of_text, finder.labelled, finder.folds)
    before, after = finder.score(of_text) or 0.0, finder.score(logits) or 0.0
    if helpful and after - before >= _LEAST_GAIN:
        flag = f"--feature_columns={typed(','.join(helpful))}"
        message = (
            f"Other columns would raise the {metric_title(task.metric)} of {subject} from {before:.2f} to about "
            f"{after:.2f}. If they are known before the label is, add {flag}"
        )
        found["helpful_columns"] = {"columns": helpful, "flag": flag, "message": message}
    return found


def _counts_rows(values: Sequence[Any], kind: str) -> bool:
    """Row numbers and ids tell the label only because a file was sorted by it."""
    is_whole = kind == "number" and all(value is not None and not value % 1 for value in values)
    return is_whole and len(set(values)) == len(values)
