"""A call's splits, tokenised: from the cache, or from ready records."""

import posixpath

from data.cache import Split, cached_split
from data.store import Store
from data.token_records import read_labelled
from processors import UserError, files
from xltune.model.text_model import TextModel
from xltune.plan.inputs import Inputs
from xltune.settings.groups import DataFlags
from xltune.workers import Workers


class Splits:
    def __init__(
        self, inputs: Inputs, model: TextModel, flags: DataFlags, *, folder: str, vocabulary_name: str, workers: Workers
    ) -> None:
        self._inputs, self._model, self._flags = inputs, model, flags
        self._folder, self._vocabulary_name, self._workers = folder, vocabulary_name, workers
        self._opened: dict[tuple[str, str], Split] = {}
        self._by_content: dict[str, tuple[str, Split]] = {}

    @property
    def train(self) -> Split:
        return self.get("train", "train")

    @property
    def dev(self) -> Split:
        return self.get("dev", "eval")

    def get(self, split: str, use: str) -> Split:
        """`use` is train, eval or predict: the originals keep a file for each."""
        if (split, use) not in self._opened:
            patterns = self._inputs.records(split)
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
        name = backbone.family.cache_names[use].format(
            vocabulary=self._vocabulary_name, length=backbone.max_seq_length, split=split
        )
        with self._workers.chief_first():
            return cached_split(
                posixpath.join(self._folder, name),
                self._inputs.stream(split),
                name=self._inputs.name(split),
                task=self._model.task,
                featurizer=backbone.featurizer,
                schema=backbone.schema,
                passes=flags.num_passes if use == "train" else 1,
                overwrite=flags.overwrite_data and self._workers.is_chief,
                opened=self._by_content,
            )
