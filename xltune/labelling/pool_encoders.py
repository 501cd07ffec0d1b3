"""The encoders that read a pool. The first becomes the model's own, and a second one only improves the guesses."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune import console
from xltune.auto import encoders
from xltune.auto.fetching import Opener
from xltune.data.cache import encode, store_of
from xltune.labelling.pool import Pool
from xltune.model.opening import Origin
from xltune.model.text_model import WORK_A_MINUTE
from xltune.modeling.specs import EMBEDDINGS
from xltune.processors import Example, Task
from xltune.settings.groups import ModelFlags
from xltune.training.frozen_vectors import FrozenVectors

log = logging.getLogger("xltune")

READING_TIME = 0.55  # the share of the budget for encoding the pool
_FEWEST_ROWS, _FEWEST_ROWS_A_CLASS = 1500, 20  # that a large encoder must have the time for
_LEAST_BUDGET = 100  # seconds. In fewer, opening and saving a large encoder would take most of them.


@dataclass(frozen=True)
class PoolEncoders:
    names: list[str | None]  # None: the flags name it
    origins: list[Origin]
    vectors: FrozenVectors

    def __call__(self, examples: Sequence[Example]) -> list[np.ndarray]:
        with console.quiet():
            stores = [store_of(examples, origin.backbone.featurizer) for origin in self.origins]
            return [self.vectors.of(*pair, pairs=False) for pair in zip(self.origins, stores, strict=True)]

    def model_flags(self, *, is_frozen: bool) -> dict[str, Any]:
        """With these, training reads a text as it was read here, and so finds its vector kept."""
        backbone = self.origins[0].backbone
        layers = 1 + max(spec.layer or 0 for spec in backbone.config.specs().values() if spec.layer != EMBEDDINGS)
        return {
            **({"init_checkpoint": self.names[0]} if self.names[0] else {}),
            **{"pooling": "mean", "max_seq_length": backbone.max_seq_length, "truncation": backbone.truncation},
            **({"learning_rate": 0.0, "train_steps": 1, "frozen_layers": layers} if is_frozen else {}),
        }


def open_encoders(
    opener: Opener, flags: ModelFlags, pool: Pool, vectors: FrozenVectors, budget: float, *, is_in_haste: bool
) -> PoolEncoders:
    """With no labels to try them on, they go by the number of classes, the language and the length of the texts.

    `is_in_haste`: someone waits for the page, so one small encoder must do where the large one is slow to open, or
    where all rows of a labelled table must be read.
    """
    if flags.names_model:
        return PoolEncoders([None], [opener.open(flags.init_checkpoint)], vectors)
    examples = [*pool.texts[:300], *pool.table[:300]][:300]
    task = Task.of_kind("custom", "classification", tuple(pool.classes), pairs=False)
    first, origin = opener.for_language([one.text_a[:1000] for one in examples], encoders.first_english(task, budget))
    if is_in_haste and (first == encoders.MULTILINGUAL or not pool.texts):
        return PoolEncoders([first.name], [origin], vectors)

    rivals = encoders.rivals_of(first, task, budget)
    tokens = origin.backbone.read_lengths(encode(examples, origin.backbone.featurizer)[1]).mean()
    rows = min(len(pool.digests), max(_FEWEST_ROWS, _FEWEST_ROWS_A_CLASS * len(pool.classes)))
    affordable = READING_TIME * budget / 60 * WORK_A_MINUTE / (rows * tokens * 1e6) - sum(one.size for one in rivals)
    larger = first.larger
    if larger and larger.size <= affordable and budget >= _LEAST_BUDGET and (opened := opener.if_available(larger)):
        first, origin = larger, opened
    found = {first.name: origin} | {one.name: other for one in rivals if (other := opener.if_available(one))}
    log.info("Reading the texts with %s.", " and ".join(found))
    return PoolEncoders([*found], [*found.values()], vectors)
