"""A call's splits, tokenised: from the cache, or from ready records."""

import logging

from xltune.data.batching import in_chunks
from xltune.data.cache import Split, cached_split, encode
from xltune.data.records.tokens import read_labelled
from xltune.data.store import Batch, Store
from xltune.model.text_model import TextModel
from xltune.processors import Example, UserError, files
from xltune.runs.texts import Texts
from xltune.settings.parsing import Settings
from xltune.training.workers import Workers

log = logging.getLogger("xltune")


class Splits:
    def __init__(self, texts: Texts, model: TextModel, settings: Settings, workers: Workers) -> None:
        self.texts, self._model, self._workers = texts, model, workers
        self._flags, self._folder, family = settings.data, settings.output_dir, model.backbone.family
        self._vocabulary = files.name_of(getattr(settings.model, family.vocabulary_flag) or family.vocabulary_file)
        self._opened: dict[tuple[str, str], Split] = {}
        self._by_content: dict[str, tuple[str, Split]] = {}

    def for_training(self) -> Split:
        return self._open("train", "train")

    def dev(self) -> Split:
        return self._open("dev", "eval")

    def dev_at_hand(self) -> Store | None:
        """The dev rows, if they can be had without a download. No cache is written, as the folder may be read-only."""
        if ("dev", "eval") in self._opened:
            return self.dev().store

        def encoded(examples: list[Example]) -> Batch:
            targets = task.rules.targets([example.label for example in examples], task.labels)
            return encode(examples, self._model.backbone.featurizer)[0] | {"label_ids": targets}

        task, source = self._model.task, self.texts.source_of("dev")
        if not (source.tables or source.flags.data_dir or source.flags.train_records or source.records("dev")):
            return None
        try:
            if self.texts.records("dev"):
                return self.dev().store
            return Store(map(encoded, in_chunks(self.texts.stream("dev")()))) if self.texts.has("dev") else None
        except UserError as error:
            if "dev" in source.tables and not source.is_stored:
                raise
            log.info("The dev rows cannot be read. %s", error)
            return None

    def for_scoring(self, *, may_lack_labels: bool) -> Split:
        return self._open(self.scored_split(may_lack_labels=may_lack_labels), "eval")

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
        backbone, flags = self._model.backbone, self._flags
        with self._workers.chief_first():
            return cached_split(
                files.join(self._folder, self.cache_name(split, use)),
                self.texts.stream(split),
                name=self.texts.name(split),
                task=self._model.task,
                featurizer=backbone.featurizer,
                schema=backbone.schema,
                passes=flags.num_passes if use == "train" else 1,
                overwrite=flags.overwrite_data and self._workers.is_chief,
                opened=self._by_content,
            )
