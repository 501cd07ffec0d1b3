"""The rows that the further targets learn from: training rows, rows that lack only the first label, and dev rows."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xltune.data.cache import Split, store_of
from xltune.data.features import Featurizer
from xltune.data.store import Store
from xltune.linear.blocks import Block
from xltune.linear.out_of_fold import ONLY_TEACHES, out_of_fold
from xltune.linear.solver import Labelled
from xltune.processors import Example, Task, UserError, files
from xltune.processors.errors import shown
from xltune.processors.sides import family_of
from xltune.runs.texts import Texts

MOST_ROWS = 10_000  # of each sort, that the heads are fitted on
_ENOUGH_ROWS = 2000  # for one target to learn from, and to be tested on


@dataclass(frozen=True)
class TargetRows:
    """One further target, among some examples."""

    name: str
    rows: np.ndarray  # the places of those that have a label for it
    labelled: Labelled

    @classmethod
    def among(cls, examples: Sequence[Example], number: int, task: Task) -> "TargetRows":
        """`task` is named after its column."""
        labels = [one.row.further[number] for one in examples]
        rows = np.flatnonzero([label is not None for label in labels])
        targets = task.rules.targets([labels[row] for row in rows], task.labels)
        weights = np.array([examples[row].weight for row in rows.tolist()])
        return cls(task.name, rows, Labelled(dataclasses.replace(task, name="custom"), targets, weights))

    def where(self, is_kept: np.ndarray) -> "TargetRows":
        """`is_kept` is of its own rows."""
        return TargetRows(self.name, self.rows[is_kept], self.labelled.at(is_kept))

    def standardised(self) -> "TargetRows":
        targets = self.labelled.task.rules.standardised(self.labelled.targets)[0].astype(self.labelled.targets.dtype)
        return dataclasses.replace(self, labelled=dataclasses.replace(self.labelled, targets=targets))

    def for_all(self, count: int) -> Labelled:
        """Of so many examples. One without a label has no weight."""
        own = self.labelled
        targets, weights = np.zeros((count, *own.targets.shape[1:]), own.targets.dtype), np.zeros(count)
        targets[self.rows], weights[self.rows] = own.targets, own.weights
        return Labelled(own.task, targets, weights)

    def out_of_fold(self, block: Block, folds: np.ndarray) -> np.ndarray:
        """The logits of all the examples, which are 0 for those that are not tested."""
        logits = np.zeros((len(folds), max(1, len(self.labelled.task.labels))), np.float32)
        logits[folds != ONLY_TEACHES] = out_of_fold(block, self.for_all(len(folds)), folds, self.rows)
        return logits


@dataclass(frozen=True, kw_only=True)
class FurtherRows:
    examples: list[Example]
    in_train: np.ndarray  # the places in the training split of the first examples
    learnt: int  # how many the finished heads learn from. Any others are dev rows.
    in_dev: int  # how many of those, the first, are in the dev split
    targets: list[TargetRows]
    featurizer: Featurizer

    @classmethod
    def of(
        cls, texts: Texts, train: Split, dev: Split | None, rows: np.ndarray, featurizer: Featurizer
    ) -> "FurtherRows":
        """`rows` are a sample of the training rows. `dev` is None if folds test the targets."""
        assert train.examples
        rows = _with_scarce_rows(rows, train.examples())
        examples = [*itertools.compress(train.examples(), np.bincount(rows))]
        examples += itertools.islice(texts.partly_labelled("train"), MOST_ROWS)
        learnt = len(examples)
        examples += [*dev.examples(), *texts.partly_labelled("dev")] if dev and dev.examples else []
        targets = [_checked(TargetRows.among(examples, *one), learnt, texts, dev) for one in enumerate(texts.further)]
        for target in targets if "time" in texts.columns else ():
            _check_early_and_late(target, examples)
        in_dev = len(dev.store) if dev else 0
        return cls(
            examples=examples, in_train=rows, learnt=learnt, in_dev=in_dev, targets=targets, featurizer=featurizer
        )

    @cached_property
    def store(self) -> Store:
        return store_of(self.examples, self.featurizer)

    @cached_property
    def fingerprint(self) -> str:
        labels = [(one.name, one.labelled.task.labels) for one in self.targets]
        return files.fingerprint(labels, self.store.fingerprint, [one.row.further for one in self.examples])

    def folds(self, of_train: np.ndarray | None) -> np.ndarray:
        """Each example's, from those of the training split. Without those, the dev rows are the one fold."""
        if of_train is None:
            return np.where(np.arange(len(self.examples)) < self.learnt, ONLY_TEACHES, 0)
        known = dict(zip(map(family_of, self.examples), of_train[self.in_train].tolist(), strict=False))

        def fold_of(one: Example) -> int:
            own = ONLY_TEACHES if one.row.only_teaches else zlib.crc32(family_of(one)) % (of_train.max() + 1)
            return known.get(family_of(one), own)

        return np.array([*of_train[self.in_train], *map(fold_of, self.examples[len(self.in_train) :])], int)


def _with_scarce_rows(rows: np.ndarray, examples: Iterable[Example]) -> np.ndarray:
    """A sample of a large table has few of the latest rows, and few labels of a target that is mostly blank."""
    table = np.array([[one.row.only_teaches, *(label is not None for label in one.row.further)] for one in examples])
    order, enough = np.random.default_rng(0).permutation(len(table)), min(_ENOUGH_ROWS, len(rows))
    for has_label in table[:, 1:].T:
        for is_wanted in (has_label & table[:, 0], has_label & ~table[:, 0]):
            if (lacking := enough - is_wanted[rows].sum()) > 0:
                rows = np.union1d(rows, order[is_wanted[order] & ~np.isin(order, rows)][:lacking])
    return rows


def _check_early_and_late(target: TargetRows, examples: Sequence[Example]) -> None:
    are_early = {examples[row].row.only_teaches for row in target.rows.tolist()}
    if len(are_early) < 2:
        raise UserError(
            f"{'None of' if True in are_early else 'Only'} the latest rows have a label in the column "
            f"{shown(target.name)}, so it cannot be scored by time. Label more rows, or leave out --time_column."
        )


def _checked(target: TargetRows, learnt: int, texts: Texts, dev: Split | None) -> TargetRows:
    """With the metric that suits it, and without dev rows whose label it lacks."""
    task, targets, name = target.labelled.task, target.labelled.targets, shown(target.name)
    if (classes := task.rules.classes(targets)) is not None:
        target = target.where(classes < len(task.labels))
    own = target.labelled.targets[target.rows < learnt]
    if len(np.unique(own, axis=0)) < 2:
        raise UserError(f"The column {name} has fewer than two different labels. Leave it out of --label_column.")
    if dev and not (target.rows >= learnt).any():
        raise UserError(f"No row of {texts.name('dev')} has a label in the column {name}. Add some, or use --folds=5.")
    task = dataclasses.replace(task, metric=task.rules.suitable_metric(own, len(task.labels)))
    return dataclasses.replace(target, labelled=dataclasses.replace(target.labelled, task=task))
