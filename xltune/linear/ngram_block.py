"""The block of tokens and pairs of neighbouring tokens. `modeling.ngram_graph` applies the weights that it fits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from xltune.data.store import Store
from xltune.linear.solver import Labelled, Linear, fit_linear, most_rows, unit_rows
from xltune.predictor.ngrams import Lexicon, keys_of
from xltune.processors import Task

MOST_TOKENS = 8_000_000  # of the rows that are fitted
_MOST_NGRAMS, _MOST_WEIGHTS = 400_000, 2_000_000


def features_of(texts: Sequence[np.ndarray], lexicon: Lexicon) -> "scipy.sparse.csr_matrix":
    columns, values = lexicon.found(np.concatenate(texts))
    starts = np.cumsum([0, *map(len, texts)])
    found = scipy.sparse.csr_matrix((values, columns, starts), (len(texts), len(lexicon.keys)))
    found.eliminate_zeros()
    return unit_rows(found)


@dataclass(frozen=True)
class NGrams:
    texts: list[np.ndarray]  # the keys of each row's distinct n-grams

    @classmethod
    def of(cls, store: Store) -> "NGrams":
        return cls([*map(keys_of, store.token_ids())])

    def logits(self, taught: np.ndarray, labelled: Labelled, asked: np.ndarray) -> np.ndarray:
        lexicon, linear = self.fit(taught, labelled)
        return linear.logits(features_of([self.texts[row] for row in asked], lexicon))

    def fit(self, taught: np.ndarray, labelled: Labelled) -> tuple[Lexicon, Linear]:
        task, texts = labelled.task, [self.texts[row] for row in taught]
        keys, counts = np.unique(np.concatenate(texts), return_counts=True)
        most = min(_MOST_NGRAMS, _MOST_WEIGHTS // max(1, len(task.labels)))
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
        lexicon = Lexicon(keys[kept], np.log((1 + len(texts)) / (1 + counts[kept])) + 1)
        if (classes := task.rules.classes(labelled.targets)) is not None:
            leaning = _leaning(features_of(texts, lexicon) > 0, classes, len(task.labels))
            lexicon = Lexicon(lexicon.keys, lexicon.scales * np.sqrt(leaning))
        inverse_penalty = task.rules.inverse_penalty(len(task.labels), of_vectors=False)
        return lexicon, fit_linear(features_of(texts, lexicon), labelled, inverse_penalty)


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
