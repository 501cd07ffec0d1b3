"""Leaks: what in a table makes a score better than the model will be on new rows.

Each sign is first looked for by counting. Only one that shows is then measured, with a quick model of the words.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from xltune.findings.spare_columns import Column
from xltune.linear.blocks import Block, Features, tfidf
from xltune.linear.out_of_fold import ONLY_TEACHES, fold_numbers, out_of_fold
from xltune.linear.solver import Labelled
from xltune.processors import Example, Task
from xltune.processors.errors import listed, shown, typed
from xltune.processors.sides import LATEST_SHARE
from xltune.scoring.outcome import Outcome
from xltune.settings.metric_names import metric_title

FEWEST_ROWS = 40
_FOLDS, _BINS = 5, 20
# The share of the labels' variance that a column must explain by itself, in folds.
_GIVES_AWAY, _DRIFTS, _CARRIED_BY_GROUPS, _WORTH_A_TRIAL = 0.6, 0.1, 0.25, 0.01
_LEAST_ERRORS, _LEAST_FALL = (
    3.0,
    0.01,
)  # without a leak, the loss must rise by so many standard errors
_ID = re.compile(
    r"(?i:(^|[\W_])(id|uid|key|no|nr|number)$|user|customer|client|author|account|patient|sender|thread|session|group"
    r"|shop|store|seller|vendor|company|owner|agent|speaker)"
    r"|[a-z](Id|ID)$"
)
_MANY_GROUPS = 20
_LEAST_FALL_OF_WORDS = 0.05  # a column of words, which is not called an id, is more likely a category


@dataclass(frozen=True, kw_only=True)
class Leak:
    kind: str  # "column", "time", "group" or "name"
    column: str
    metric: str
    score: float | None  # with the leak
    score_without: float | None
    flag: str
    message: str


class LeakFinder:
    def __init__(self, examples: Sequence[Example], task: Task, seed: int) -> None:
        self._examples, self._task, self._seed = examples, task, seed
        self.labelled = Labelled(task, task.rules.targets([one.label for one in examples], task.labels))
        self.folds = fold_numbers(examples, _FOLDS, seed, tests_all=True)
        classes = task.rules.classes(self.labelled.targets)
        dense = self.labelled.targets if classes is None else classes[:, None] == np.arange(len(task.labels))
        self._dense = dense.reshape(len(examples), -1).astype(np.float64)

    def in_columns(self, columns: Sequence[Column], features: Sequence[str]) -> Iterator[Leak]:
        """`features` are the columns that the model reads."""
        for column in columns:
            bins = _bins(column, by_value=False)
            is_id = column.feature.kind != "date" and self._may_be_id(column)
            if is_id and (leak := self._of_groups(column)):
                yield leak
            elif column.feature.kind == "date" and self._explained(bins) >= _DRIFTS:
                yield self._of_time(column, bins)
            elif self._explained(bins) >= _GIVES_AWAY:
                yield self._of_column(column, bins, is_read=column.feature.name in features)

    def in_texts(self, column: str) -> Iterator[Leak]:
        """A name such as "weather" stands in some texts by nature. One that was put there is in every class, or is
        set off in one way."""
        names, labels = [_words(label) for label in self._task.labels], self._dense > 0
        texts = [f" {_words(one.text_a + ' ' + (one.text_b or ''))} " for one in self._examples]
        if not names:
            return
        has = np.array([[f" {name} " in text for name in names] for text in texts]) & np.array([*map(bool, names)])
        own, sizes = (has & labels).sum(0), labels.sum(0)
        is_telling = (own >= 0.15 * sizes) & (own >= 0.6 * has.sum(0)) & (own >= 3)
        is_everywhere = is_telling[sizes >= 5].sum() >= 0.75 * (sizes >= 5).sum()
        if not is_everywhere:
            is_telling &= [self._is_set_off(label, labels[:, place]) for place, label in enumerate(self._task.labels)]
        if not is_telling.any():
            return
        found = [label for label, is_found in zip(self._task.labels, is_telling, strict=True) if is_found]
        pattern = re.compile("|".join(map(_pattern, sorted(found, key=len, reverse=True))), re.IGNORECASE)
        masked = [
            dataclasses.replace(one, text_a=pattern.sub(" ", one.text_a), text_b=pattern.sub(" ", one.text_b or ""))
            for one in self._examples
        ]
        if scores := self._fall(self._logits(tfidf(masked, [], self._task, words_only=True), self.folds)):
            share = (has & labels)[:, is_telling].any(1).mean()
            yield self._leak(
                "name",
                column,
                scores,
                "--text_column",
                f"The label's own name, such as {listed(found, 2)}, stands in {share:.0%} of the texts. "
                f"{self._quick(scores, 'without those names')} If new texts will not have it, remove it from the file, "
                "or name another column with --text_column.",
            )

    @cached_property
    def of_words(self) -> np.ndarray:
        """Each row's logits, from the other folds."""
        return self._logits(self._words, self.folds)

    def score(self, logits: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float | None:
        task = self._task
        outcome = Outcome(task, logits[rows], task.rules.decide(logits[rows]), self.labelled.targets[rows])
        return outcome.scores().get(task.metric)

    @cached_property
    def _words(self) -> Features | None:
        return tfidf(self._examples, [], self._task, words_only=True)

    def _logits(self, block: Block | None, folds: np.ndarray) -> np.ndarray:
        logits = np.zeros(self._dense.shape, np.float32)
        logits[folds != ONLY_TEACHES] = out_of_fold(block or Features(logits[:, :1]), self.labelled, folds)
        return logits

    def _explained(self, bins: np.ndarray) -> float:
        """By the mean label of a row's bin in the other folds, drawn a little towards the mean of all."""
        dense, errors = self._dense, 0.0
        mean = dense.mean(0)
        for fold in np.unique(self.folds):
            inside, sums = self.folds == fold, np.tile(mean, (bins.max() + 1, 1))
            np.add.at(sums, bins[~inside], dense[~inside])
            means = sums / (1 + np.bincount(bins[~inside], minlength=len(sums)))[:, None]
            errors += np.square(dense[inside] - means[bins[inside]]).sum()
        return 1 - errors / (np.square(dense - mean).sum() or 1.0)

    def _alone(self, bins: np.ndarray) -> float | None:
        flags = scipy.sparse.csr_matrix((np.ones(len(bins), np.float32), (np.arange(len(bins)), bins)))
        return self.score(self._logits(Features(flags), self.folds))

    def _may_be_id(self, column: Column) -> bool:
        counts = Counter(value for value in column.values if value is not None)
        is_named = bool(_ID.search(column.feature.name))
        has_many = len(counts) >= max(_MANY_GROUPS, 2 * len(self._task.labels))
        has_fractions = any(isinstance(value, float) and value % 1 for value in counts)
        repeats = sum(count for count in counts.values() if count > 1) >= 0.1 * len(column.values)
        return repeats and not has_fractions and (has_many or (is_named and len(counts) >= _FOLDS))

    def _of_groups(self, column: Column) -> Leak | None:
        bins, name = _bins(column, by_value=True), column.feature.name
        explained, is_named = self._explained(bins), bool(_ID.search(name))
        if explained < _WORTH_A_TRIAL and not is_named:
            return None
        if (
            explained <= self._explained(_bins(column, by_value=False)) + 0.1
            and column.feature.kind == "number"
            and not is_named
        ):
            return None  # a quantity, of which near values mean the same
        has_codes = (
            np.mean([bool(re.search(r"[\d@]", str(value))) for value in column.values if value is not None]) > 0.5
        )
        if explained >= _GIVES_AWAY and (not (is_named or has_codes) or bins.max() <= len(self._task.labels)):
            return None  # more likely a finer label, or the label under another name
        groups = [
            one
            if value is None
            else dataclasses.replace(one, row=dataclasses.replace(one.row, family=repr(value).encode()))
            for one, value in zip(self._examples, column.values, strict=True)
        ]
        without = self._logits(self._words, fold_numbers(groups, _FOLDS, self._seed, tests_all=True))
        scores = self._fall(without, _LEAST_FALL if is_named or has_codes else _LEAST_FALL_OF_WORDS)
        if not scores and not (is_named and explained >= _CARRIED_BY_GROUPS):
            return None
        scores, flag = scores or (self.score(self.of_words), self.score(without)), f"--group_column={typed(name)}"
        return self._leak(
            "group",
            name,
            scores,
            flag,
            f"Rows with the same {shown(name)} tend to have the same label, and a random split puts them on "
            f"both sides. {self._quick(scores, f'on a new {shown(name)}')} If new ones will come, add {flag}."
            + (
                " If it is filled in after the label, keep it out of --feature_columns."
                * bool(explained >= _GIVES_AWAY)
            ),
        )

    def _of_time(self, column: Column, bins: np.ndarray) -> Leak:
        times = np.array([-np.inf if value is None else value for value in column.values])
        is_latest = np.argsort(np.argsort(times, kind="stable")) >= (1 - LATEST_SHARE) * len(times)
        latest = self._logits(self._words, np.where(is_latest, 0, ONLY_TEACHES))
        scores, name = (self.score(self.of_words), self.score(latest, is_latest)), column.feature.name
        flag = f"--time_column={typed(name)}"
        return self._leak(
            "time",
            name,
            scores,
            flag,
            f"The date in {shown(name)} alone scores {_figure(self._alone(bins))}, so the labels change with time, and "
            f"a random split hides that. {self._quick(scores, 'on the latest rows')} To be scored there, add {flag}.",
        )

    def _of_column(self, column: Column, bins: np.ndarray, *, is_read: bool) -> Leak:
        scores, name = (self._alone(bins), self.score(self.of_words)), column.feature.name
        remedy = "take it out of" if is_read else "keep it out of"
        return self._leak(
            "column",
            name,
            scores,
            "--feature_columns",
            f"The column {shown(name)} gives the label away: alone it has {metric_title(self._task.metric)} "
            f"{_figure(scores[0])}, and a quick model of the words without it {_figure(scores[1])}. "
            f"{'The model reads it.' if is_read else 'The model does not read it.'} "
            f"Unless it is known before the label is, {remedy} --feature_columns."
            + f" If it is an id, of which new ones will come, add --group_column={typed(name)}."
            * self._may_be_id(column),
        )

    def _is_set_off(self, label: str, is_own: np.ndarray) -> bool:
        """Whether a good part of a label's texts have its name in brackets, after a hash sign or by a colon."""
        name = _pattern(label)
        marked = re.compile(rf"[\[(<#]\s*{name}|^\W*{name}\s*[:|]|[:=|]\s*{name}\W*$", re.IGNORECASE)
        count = sum(bool(marked.search(self._examples[row].text_a)) for row in np.flatnonzero(is_own).tolist())
        return count >= max(5, 0.25 * is_own.sum())

    def _fall(self, without: np.ndarray, least: float = _LEAST_FALL) -> tuple[float | None, float | None] | None:
        """The scores with and without a leak, if it makes more difference than chance does."""
        kind, targets = self._task.rules, self.labelled.targets
        before, after = (kind.losses_and_slopes(one.astype(float), targets)[0] for one in (self.of_words, without))
        rises, scores = after - before, (self.score(self.of_words), self.score(without))
        is_clear = rises.mean() > _LEAST_ERRORS * rises.std() / np.sqrt(len(rises))
        return scores if is_clear and (scores[0] or 0) - (scores[1] or 0) >= least else None

    def _quick(self, scores: tuple[float | None, float | None], where: str) -> str:
        title = metric_title(self._task.metric)
        return f"A quick model of the words has {title} {_figure(scores[0])}, and {_figure(scores[1])} {where}."

    def _leak(self, kind: str, column: str, scores: tuple[float | None, float | None], flag: str, message: str) -> Leak:
        metric = self._task.metric
        return Leak(
            kind=kind,
            column=column,
            metric=metric,
            score=scores[0],
            score_without=scores[1],
            flag=flag,
            message=message,
        )


def _bins(column: Column, *, by_value: bool) -> np.ndarray:
    """A number for each row. Near numbers and dates share one, unless each value is to stand alone."""
    values = column.values
    numbers = [value for value in values if isinstance(value, float)]
    if not by_value and len(set(numbers)) > _BINS:
        edges = np.quantile(numbers, np.arange(1, min(_BINS, len(numbers) // 10)) / min(_BINS, len(numbers) // 10))
        values = [float(np.searchsorted(edges, value)) if isinstance(value, float) else None for value in values]
    places: dict[object, int] = {}
    return np.array([places.setdefault(value, len(places)) for value in values])


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _pattern(label: str) -> str:
    return r"(?<![^\W_])" + r"[\W_]+".join(map(re.escape, _words(label).split())) + r"(?![^\W_])"


def _figure(score: float | None) -> str:
    return "no score" if score is None else f"{score:.2f}"
