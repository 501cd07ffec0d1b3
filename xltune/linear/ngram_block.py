"""The block of tokens and pairs of neighbouring tokens. `modeling.ngram_graph` applies the weights that it fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from xltune.data.store import Store
from xltune.data.token_pairs import KERNEL, KEY_BASE, NO_TOKEN, SCALES, TOKENS, ngram_key
from xltune.linear.solver import Labelled, Linear, fit_linear, most_rows, unit_rows
from xltune.processors import Task

MOST_TOKENS = 8_000_000  # of the rows that are fitted
_MOST_NGRAMS, _MOST_WEIGHTS = 400_000, 2_000_000


@dataclass(frozen=True)
class Lexicon:
    """The n-grams that a model knows. A text's features are the scales of those that it holds, at unit length."""

    keys: np.ndarray  # rising
    scales: np.ndarray

    def features(self, texts: Sequence[np.ndarray]) -> "scipy.sparse.csr_matrix":
        keys = np.concatenate(texts)
        columns = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        values = np.where(self.keys[columns] == keys, self.scales[columns], 0).astype(np.float32)
        found = scipy.sparse.csr_matrix(
            (values, columns, np.cumsum([0, *map(len, texts)])), (len(texts), len(self.keys))
        )
        found.eliminate_zeros()
        return unit_rows(found)

    def weights(self, kernel: np.ndarray) -> dict[str, np.ndarray]:
        """For a graph that multiplies the features by `kernel`."""
        first, second = np.divmod(self.keys, KEY_BASE)
        values = {TOKENS: np.stack([first, second + NO_TOKEN], 1), SCALES: self.scales, KERNEL: kernel}
        return {name: value.astype(np.float32) for name, value in values.items()}


@dataclass(frozen=True)
class NGrams:
    texts: list[np.ndarray]  # the keys of each row's distinct n-grams

    @classmethod
    def of(cls, store: Store) -> "NGrams":
        rows = (ids.astype(np.int64) for ids in store.token_ids())
        return cls([np.union1d(ngram_key(ids, NO_TOKEN), ngram_key(ids[:-1], ids[1:])) for ids in rows])

    def logits(self, taught: np.ndarray, labelled: Labelled, asked: np.ndarray) -> np.ndarray:
        lexicon, linear = self.fit(taught, labelled)
        return linear.logits(lexicon.features([self.texts[row] for row in asked]))

    def fit(self, taught: np.ndarray, labelled: Labelled) -> tuple[Lexicon, Linear]:
        task, texts = labelled.task, [self.texts[row] for row in taught]
        keys, counts = np.unique(np.concatenate(texts), return_counts=True)
        most = min(_MOST_NGRAMS, _MOST_WEIGHTS // max(1, len(task.labels)))
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
        lexicon = Lexicon(keys[kept], np.log((1 + len(texts)) / (1 + counts[kept])) + 1)
        if (classes := task.rules.classes(labelled.targets)) is not None:
            leaning = _leaning(lexicon.features(texts) > 0, classes, len(task.labels))
            lexicon = Lexicon(lexicon.keys, lexicon.scales * np.sqrt(leaning))
        inverse_penalty = task.rules.inverse_penalty(len(task.labels), of_vectors=False)
        return lexicon, fit_linear(lexicon.features(texts), labelled, inverse_penalty)


def affordable_rows(store: Store, task: Task, seed: int) -> np.ndarray:
    """As many random rows as one fit of n-grams can take."""
    return store.sampled_rows(min(int(MOST_TOKENS / store.lengths.mean()), most_rows(task)), seed)


def _leaning(presence: "scipy.sparse.csr_matrix", classes: np.ndarray, count: int) -> np.ndarray:
    """How far each n-gram leans to or from a class: naive Bayes's log ratio, as in Wang and Manning 2012."""
    rows = len(classes)
    members = scipy.sparse.csr_matrix((np.ones(rows, np.float32), (classes, np.arange(rows))), (count, rows))
    counts = (members @ presence).toarray()  # [classes, n-grams]
    inside, outside = counts + 1, counts.sum(0) - counts + 1
    return np.abs(np.log(inside / inside.sum(1, keepdims=True) / outside * outside.sum(1, keepdims=True))).max(0)
