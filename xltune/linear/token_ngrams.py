"""Fits the weights of `modeling.ngrams`."""

from dataclasses import dataclass

import numpy as np
import scipy

from xltune.data.store import Store
from xltune.linear.solver import Linear, fit_linear, most_rows, unit_rows, usual_penalty
from xltune.modeling.ngram_graph import KERNEL, KEY_BASE, NO_TOKEN, SCALES, TOKENS
from xltune.processors import Task

MOST_TOKENS = 8_000_000  # of the rows that are fitted
_MOST_NGRAMS, _MOST_WEIGHTS = 400_000, 2_000_000


@dataclass(frozen=True)
class NGramModel:
    keys: np.ndarray  # rising
    scales: np.ndarray
    linear: Linear

    def logits(self, store: Store) -> np.ndarray:
        return self.linear.logits(unit_rows(presence_of(ngrams_of(store), self.keys).multiply(self.scales).tocsr()))

    def weights(self, factor: float) -> dict[str, np.ndarray]:
        """For a graph that gives `factor` times the logits, without their bias."""
        first, second = np.divmod(self.keys, KEY_BASE)
        values = {
            TOKENS: np.stack([first, second + NO_TOKEN], 1),
            SCALES: self.scales,
            KERNEL: self.linear.kernel * factor,
        }
        return {name: value.astype(np.float32) for name, value in values.items()}


def fit_ngrams(store: Store, task: Task, weights: np.ndarray, seed: int) -> NGramModel:
    rows = store.sampled_rows(min(int(MOST_TOKENS / store.lengths.mean()), most_rows(task)), seed)
    store, weights = store.subset(rows), weights[rows]
    found, targets = ngrams_of(store), store.columns()["label_ids"]
    keys, counts = np.unique(np.concatenate(found), return_counts=True)
    most = min(_MOST_NGRAMS, _MOST_WEIGHTS // max(1, len(task.labels)))
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    presence = presence_of(found, keys[kept])
    scales = np.log((1 + len(store)) / (1 + counts[kept])) + 1
    if task.rules.has_labels and not task.rules.several_labels:
        scales *= np.sqrt(_leaning(presence, targets, len(task.labels)))
    features = unit_rows(presence.multiply(scales).tocsr())
    return NGramModel(keys[kept], scales, fit_linear(features, targets, task, usual_penalty(task), weights))


def _leaning(presence: "scipy.sparse.csr_matrix", targets: np.ndarray, classes: int) -> np.ndarray:
    """How far each n-gram leans to or from a class: naive Bayes's log ratio, as in Wang and Manning 2012."""
    members = scipy.sparse.csr_matrix(
        (np.ones(len(targets)), (targets, np.arange(len(targets)))), (classes, len(targets))
    )
    counts = (members @ presence).toarray()  # [classes, n-grams]
    inside, outside = counts + 1, counts.sum(0) - counts + 1
    return np.abs(np.log(inside / inside.sum(1, keepdims=True) / outside * outside.sum(1, keepdims=True))).max(0)


def ngrams_of(store: Store) -> list[np.ndarray]:
    """The keys of each row's distinct n-grams."""
    rows = (ids.astype(np.int64) for ids in store.token_ids())
    return [np.unique(np.concatenate([ids * KEY_BASE, ids[:-1] * KEY_BASE + ids[1:] - NO_TOKEN])) for ids in rows]


def presence_of(found: list[np.ndarray], known: np.ndarray) -> "scipy.sparse.csr_matrix":
    keys = np.concatenate(found)
    columns = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    starts = np.cumsum([0, *map(len, found)])
    presence = scipy.sparse.csr_matrix(
        ((known[columns] == keys).astype(np.float32), columns, starts), (len(found), len(known))
    )
    presence.eliminate_zeros()
    return presence
