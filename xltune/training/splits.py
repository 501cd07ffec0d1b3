"""A call's splits, tokenised: from the cache, or from ready records."""

import collections
import dataclasses
import heapq
import logging
from functools import cached_property

import numpy as np

from xltune.data.cache import Split, cached_split, store_of
from xltune.data.records.tokens import read_labelled
from xltune.data.store import Batch, Store
from xltune.model.text_model import TextModel
from xltune.modeling.checkpoints import Weights
from xltune.processors import Task, UserError, files
from xltune.processors.corpus import Stream
from xltune.processors.duplicates import text_digest
from xltune.processors.errors import listed
from xltune.runs.texts import Texts
from xltune.runs.trained_rows import row_digests, row_digests_of, rows_trained_on
from xltune.settings.parsing import Settings
from xltune.training.workers import Workers

log = logging.getLogger("xltune")


_UNKNOWN = ""  # no label of a table is empty


class Splits:
    def __init__(
        self, texts: Texts, model: TextModel, settings: Settings, workers: Workers, start: Weights | None
    ) -> None:
        """`start` is the checkpoint that the call trains from, or else the one that answers."""
        self._start, self._trains = start, settings.stages.do_train
        self.texts, self._model, self._workers = texts, model, workers
        self._flags, self._folder, family = settings.data, settings.output_dir, model.backbone.family
        self._vocabulary = files.name_of(getattr(settings.model, family.vocabulary_flag) or family.vocabulary_file)
        self._opened: dict[tuple[str, str], Split] = {}
        self._at_hand: dict[int, Store | None] = {}
        self._by_content: dict[str, tuple[str, Split]] = {}

    def for_training(self) -> Split:
        return self._open("train", "train")

    def dev(self) -> Split:
        """The dev rows that can be scored, and whose label is one of the model's."""
        return self.known(self.dev_with_unknown())

    def dev_with_unknown(self) -> Split:
        return self._testable("dev")

    def known(self, split: Split) -> Split:
        task = self._model.task
        classes = task.rules.classes(split.store.columns()["label_ids"])
        return split if classes is None else split.where(classes < len(task.labels))

    def for_scoring(self, *, may_lack_labels: bool = False) -> Split:
        """A label that the model lacks has the number after its last."""
        return self._testable(self.scored_split(may_lack_labels=may_lack_labels))

    def tokens_at_hand(self, most: int) -> Store | None:
        """So many texts, or all there are: dev rows first, then unlabelled ones, then training rows.

        Nothing is downloaded, and no cache is written, as the folder may be read-only.
        """
        if most not in self._at_hand:
            self._at_hand[most] = self._tokens_at_hand(most)
        return self._at_hand[most]

    def _tokens_at_hand(self, most: int) -> Store | None:
        chunks: list[Batch] = []
        for split in ("dev", "unlabeled", "train"):
            source, wanted = self.texts.source_of(split), most - sum(len(chunk["lengths"]) for chunk in chunks)
            if wanted <= 0 or not (source.tables or source.flags.data_dir or source.records(split)):
                continue
            try:
                if store := self._sample(split, wanted):
                    tokens = store.rows(store.sampled_rows(wanted, 0), int(store.lengths.max()))
                    chunks.append({name: tokens[name] for name in ("input_ids", "segment_ids", "lengths")})
            except UserError as error:
                if split in source.tables and not source.is_stored:
                    raise
                log.info("The %s rows cannot be read. %s", split, error)
        return Store(chunks) if chunks else None

    def _sample(self, split: str, rows: int) -> Store | None:
        if patterns := self.texts.records(split):
            return self._ready(patterns, split).store
        if not self.texts.has(split):
            return None
        return store_of(
            heapq.nsmallest(rows, self.texts.stream(split)(), key=text_digest), self._model.backbone.featurizer
        )

    @cached_property
    def trained_rows(self) -> np.ndarray:
        """The digests of all that the call's model has been trained on, or is about to be."""
        earlier = rows_trained_on(self._start)
        if not self._trains:
            return earlier
        of_further = row_digests_of(self.texts.partly_labelled("train") if self.texts.further else ())
        return np.concatenate([earlier, row_digests(self.for_training()), of_further])

    def _testable(self, name: str) -> Split:
        """Without the rows that were trained on. Named tasks and their records keep them, as published scores do."""
        if (name, "testable") in self._opened:
            return self._opened[name, "testable"]
        split, source = self._open(name, "eval"), self.texts.source_of(name)
        is_seen = np.isin(row_digests(split), self.trained_rows)
        if split.examples and "group" in self.texts.columns and name in source.tables:
            split = self._of_new_groups(split)
            is_seen = np.isin(row_digests(split), self.trained_rows)
        seen = f"{is_seen.sum():,} of the {len(is_seen):,} rows of {split.store.name}"
        if is_seen.any() and not source.tables:
            log.info("The training data has %s too. They are scored, as the task is defined.", seen)
        elif is_seen.all():
            raise UserError(
                f"The model is trained on {seen}, so they cannot test it. Give a --dev_file of other texts."
            )
        elif is_seen.any():
            log.warning("The model is trained on %s, so those are left out of its scores.", seen)
            split = split.where(~is_seen)
        return self._opened.setdefault((name, "testable"), split)

    def _of_new_groups(self, split: Split) -> Split:
        assert split.examples
        groups = [one.row.group for one in split.examples()]
        trained = {one.row.group for one in self.texts.stream("train")()} - {None} if any(groups) else set()
        is_new, name = np.array([group not in trained for group in groups]), split.store.name
        if not is_new.any():
            raise UserError(f"The model is trained on every group of {name}, so it cannot test it. Give other groups.")
        if not is_new.all():
            log.warning("%s rows of %s are of groups that are trained on, and are not scored.", (~is_new).sum(), name)
        return split.where(is_new)

    def for_prediction(self) -> Split:
        return self._open(self.predicted_split(), "predict")

    def scored_split(self, *, may_lack_labels: bool) -> str:
        """With `--eval_split=test` the test split, if that has labels. GLUE's has none, and is there to predict."""
        if self._flags.eval_split == "test" and self._flags.predict_file is None:
            if all(example.label is not None for example in self.texts.stream("test")()):
                return "test"
            if not may_lack_labels:
                raise UserError("--eval_split=test has no labels to score. Use --eval_split=dev, or --do_predict.")
        return "dev"

    def predicted_split(self) -> str:
        flags = self._flags
        split = "test" if flags.predict_file is not None else flags.eval_split
        if not split and self.texts.records("dev") and not self.texts.has("test"):
            split = "dev"  # ready records have no test split
        return split or self._model.backbone.defaults["eval_split"]

    def cache_name(self, split: str, use: str) -> str:
        backbone = self._model.backbone
        return backbone.family.cache_names[use].format(
            vocabulary=self._vocabulary, length=backbone.record_length, split=split
        )

    def _open(self, split: str, use: str) -> Split:
        """`use` is train, eval or predict: the originals keep a file for each."""
        if (split, use) not in self._opened:
            patterns = self.texts.records(split)
            self._opened[split, use] = self._ready(patterns, split) if patterns else self._cached(split, use)
        return self._opened[split, use]

    def _ready(self, patterns: str, split: str) -> Split:
        paths = files.expand(patterns, f"--{split}_records")
        store = Store(read_labelled(paths, self._model.backbone.schema, self._model.task), f"--{split}_records")
        if not len(store):
            raise UserError(f"--{split}_records={patterns} holds no examples.")
        return Split(store, store.lengths)

    def _cached(self, split: str, use: str) -> Split:
        backbone, flags, task, examples = self._model.backbone, self._flags, self._model.task, self.texts.stream(split)
        if use == "eval":
            task, examples = _with_unknown_class(task, examples, self.texts.name(split))
        with self._workers.chief_first():
            return cached_split(
                files.join(self._folder, self.cache_name(split, use)),
                examples,
                name=self.texts.name(split),
                task=task,
                featurizer=backbone.featurizer,
                schema=backbone.schema,
                passes=flags.num_passes if use == "train" else 1,
                overwrite=flags.overwrite_data and self._workers.is_chief,
                opened=self._by_content,
            )


def _with_unknown_class(task: Task, examples: Stream, name: str) -> tuple[Task, Stream]:
    """Rows whose label the model was never trained on all get one further class."""
    counts = collections.Counter(one.label for one in examples() if isinstance(one.label, str))
    if not (unknown := [label for label in counts if label not in task.labels]):
        return task, examples
    if len(unknown) == len(counts):
        raise UserError(
            f"No label of {name}, such as {listed(unknown, 3)}, is one of {listed(task.labels)}. Check --label_column."
        )
    rows = f"{sum(counts[label] for label in unknown):,}"
    log.warning(
        "%s rows of %s have a label that was not trained on, and are scored as unknown: %s.",
        rows,
        name,
        listed(unknown),
    )
    return (
        dataclasses.replace(task, labels=(*task.labels, _UNKNOWN)),
        lambda: (one if one.label in task.labels else dataclasses.replace(one, label=_UNKNOWN) for one in examples()),
    )
