"""What twice the labels would gain, by the learning curve of one of the run's baselines."""

import dataclasses
import math

import numpy as np

from xltune.linear import learning_curve
from xltune.linear.blocks import MOST_CHARACTERS, Block, Vectors, tfidf
from xltune.linear.out_of_fold import fold_numbers
from xltune.linear.solver import Labelled
from xltune.processors import Example, Task, files
from xltune.processors.sampling import sample_by_size
from xltune.runs.kept_arrays import kept_path, read_arrays, write_arrays
from xltune.runs.texts import Texts
from xltune.scoring.outcome import Outcome
from xltune.scoring.verdict import Growth
from xltune.settings.metric_names import lower_is_better, plain_metric
from xltune.training.baselines import BASELINES, FROZEN_ENCODER, Start
from xltune.training.evaluation import Scored
from xltune.training.workers import Workers

_MOST_ROWS, _MOST_LOGITS = 3000, 250_000  # of the curve, which then takes a few seconds
_FEWEST_ROWS, _FEWEST_ROWS_A_LABEL = 40, 4
_LEAST_SHARE = 1 / 8  # of all rows. From fewer, the curve would have to be carried too far.


def growth(
    scored: Scored, texts: Texts, start: Start | None, folder: str, workers: Workers, seed: int
) -> Growth | None:
    """None without baselines, or if the rows are too few or too many. Later calls find the curve kept."""
    task, own = scored.outcome.task, scored.without_rule or scored.outcome
    metric, total = plain_metric(task), max((one.of_rows for one in scored.baselines), default=0)
    size = min(total, _MOST_ROWS, _MOST_LOGITS // max(1, len(task.labels)))
    if size < max(_FEWEST_ROWS, _FEWEST_ROWS_A_LABEL * len(task.labels), _LEAST_SHARE * total):
        return None
    if task.pairs and not scored.trained.model.backbone.pools_by_product:
        return None  # a linear model is blind to how the two texts relate, so its curve says nothing
    train = sample_by_size(texts.stream("train"), MOST_CHARACTERS, seed)[0]
    path = kept_path(folder, "curve", task.labels, metric, [(one.text_a, one.text_b, one.label) for one in train])

    def error(logits: np.ndarray, targets: np.ndarray) -> float:
        kind, has_thresholds = task.rules, scored.trained.model.head.thresholds
        thresholds = kind.thresholds(kind.fit_thresholds(logits, targets, metric) if has_thresholds else (), 0.0)
        score = (
            Outcome(task, logits, kind.decide(logits, thresholds), targets, own.positive_label)
            .scores()
            .get(metric, math.nan)
        )
        return score if lower_is_better(metric) else 1 - score

    kept = read_arrays(path)
    workers.wait()  # everyone has looked before the chief writes
    if start or not kept:
        block, examples = _of_encoder(scored, start, size, seed) or _of_words(train, task, size, seed)
        quarters = fold_numbers(examples, learning_curve.QUARTERS, seed, tests_all=True)
        if not block or quarters.max() < learning_curve.QUARTERS - 1:
            return None
        labelled = Labelled(task, task.rules.targets([one.label for one in examples], task.labels))
        kept = {"errors": learning_curve.curve(block, labelled, quarters, error), "rows": np.array(len(examples))}
        if workers.is_chief:
            write_arrays(path, kept)
    if (now := own.scores().get(metric)) is None or not np.isfinite(kept["errors"]).all():
        return None
    left = learning_curve.error_left_by_doubling(kept["errors"], int(kept["rows"]) / total)
    found = Growth(
        rows=total, metric=metric, now=now, then=now * left if lower_is_better(metric) else 1 - (1 - now) * left
    )
    if workers.is_chief:
        path = files.join(folder, BASELINES)
        files.write_json(path, files.read_json(path) | {"twice_the_labels": dataclasses.asdict(found)})
    return found


def _of_encoder(scored: Scored, start: Start | None, size: int, seed: int) -> tuple[Block, list[Example]] | None:
    """From rows that the baseline has read, so that their vectors are at hand."""
    read = next((one.rows for one in scored.baselines if one.name == FROZEN_ENCODER), 0)
    if not (start and start.train.examples and read >= size / 2):
        return None
    rows = start.train.store.sampled_rows(min(size, read), seed)
    sample = start.train.where(np.isin(np.arange(len(start.train.store)), rows))
    assert sample.examples
    vectors = start.vectors.of(start.encoder, sample.store, pairs=scored.outcome.task.pairs)
    return Vectors(vectors), list(sample.examples())


def _of_words(train: list[Example], task: Task, size: int, seed: int) -> tuple[Block | None, list[Example]]:
    sample = [train[row] for row in np.sort(np.random.default_rng(seed).permutation(len(train))[:size])]
    return tfidf(sample, [], task, words_only=True), sample
