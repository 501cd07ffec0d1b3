"""Explanations on the call's own engine."""

from collections.abc import Iterable, Iterator

import numpy as np

from xltune.explanation import Parts, explain, leading_words, parts_of
from xltune.model.in_process import store_of
from xltune.model.trained import Trained
from xltune.processors import Example
from xltune.training.scorer import Scorer


def words_behind(trained: Trained, examples: Iterable[Example], scorer: Scorer) -> Iterator[list[str]]:
    """For each example, the few words that moved its prediction most. No other worker takes part."""

    def logits_of(items: list[Parts]) -> np.ndarray:
        return scorer.outputs_on_this_worker(trained, store_of(items, trained.model.backbone), ("logits",))["logits"]

    kind = trained.model.task.rules
    return (
        leading_words(words, kind) for words in explain(map(parts_of, examples), logits_of, kind, trained.thresholds)
    )
