"""Solves for an n-gram student: a ridge regression from a text's n-grams to the teacher's logits.

Beside its own weights, each token gets a linear function of the teacher's embedding of it. So similar words share what
they learn, and a word that the transfer set lacks still counts.

    N rows   G n-grams   V tokens among them   D the embeddings' width   W the student's width
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import scipy

from xltune.data.store import Store
from xltune.distillation.sequence_student import student_head
from xltune.distillation.teacher import Teacher
from xltune.linear.ngram_block import NGrams, affordable_rows, features_of
from xltune.linear.solver import unit_rows
from xltune.model.text_model import TextModel
from xltune.modeling.rounding import rounded
from xltune.modeling.students import student_config
from xltune.predictor.ngrams import KEY_BASE, Lexicon

_MOST_BYTES, _BYTES_AN_NGRAM = 8_500_000, 20  # in model.onnx. An n-gram also takes a byte for each of W, or 4 if W < 5.
_MOST_WIDTH = 160
_IDF_POWER, _PAIR_SCALE = 0.75, 0.6
_PENALTY, _EMBEDDING_GAIN = 0.2, 1.5
_MOST_ITERATIONS, _TOLERANCE = 100, 3e-3


@dataclass(frozen=True)
class NGramStudent:
    model: TextModel
    weights: dict[str, np.ndarray]
    dev_logits: np.ndarray


def solve_ngram_student(teacher: Teacher, train: Store, dev: Store, seed: int) -> NGramStudent:
    task, tokens = teacher.model.task, len(teacher.model.backbone.tokenizer.tokens)
    train = train.subset(affordable_rows(train, task, seed))
    columns, found = train.columns(), NGrams.of(train).texts
    logits = task.rules.without_shared_part(columns["logit"])
    bias = logits.mean(0)
    basis = _main_directions(logits - bias)  # [W, outputs]

    keys, counts = _chosen_ngrams(found, tokens, _MOST_BYTES // (max(len(basis), 16) + _BYTES_AN_NGRAM))
    is_token = keys % KEY_BASE == 0
    scales = (np.log((1 + len(train)) / (1 + counts)) + 1) ** _IDF_POWER * np.where(is_token, 1, _PAIR_SCALE)
    lexicon = Lexicon(keys, scales)
    features = features_of(found, lexicon)
    table = teacher.table()
    embeddings = _EMBEDDING_GAIN * unit_rows(table[keys[is_token] // KEY_BASE] - table.mean(0))
    root = np.sqrt(columns["weight"])[:, None]
    kernel = _ridge(features.multiply(root).tocsr(), is_token, embeddings, root * (logits - bias) @ basis.T)
    kernel = np.multiply(*rounded(kernel))  # so that the int8 export loses nothing

    config = student_config(architecture="ngram", vocab_size=len(table), hidden_size=len(basis), count=len(keys))
    dev_logits = features_of(NGrams.of(dev).texts, lexicon) @ kernel @ basis + bias
    head = dataclasses.replace(student_head(teacher.model), scale=1.0, offsets=())
    weights = lexicon.weights(kernel) | {head.kernel: basis.astype(np.float32), head.bias: bias.astype(np.float32)}
    return NGramStudent(
        TextModel(dataclasses.replace(teacher.model.backbone, config=config), task, head), weights, dev_logits
    )


def _main_directions(logits: np.ndarray) -> np.ndarray:
    """Among hundreds of labels, the logits vary along far fewer directions, and the student learns only those."""
    if logits.shape[1] <= _MOST_WIDTH:
        return np.eye(logits.shape[1], dtype=np.float32)
    return np.linalg.svd(logits[:: 1 + len(logits) // 5000], full_matrices=False)[2][:_MOST_WIDTH]


def _chosen_ngrams(found: list[np.ndarray], tokens: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Their keys, rising, and the rows that hold each. A token that was not seen ranks just below a pair seen twice."""
    seen, counts = np.unique(np.concatenate(found), return_counts=True)
    unseen = np.setdiff1d(np.arange(tokens, dtype=np.int64) * KEY_BASE, seen)  # vocabularies put common tokens first
    worth = np.concatenate([np.where(seen % KEY_BASE, counts, 3 * counts), np.full(len(unseen), 1.5)])
    keys, counts = np.concatenate([seen, unseen]), np.pad(counts, (0, len(unseen)))
    kept = np.argsort(-worth, kind="stable")[:most]
    kept = kept[np.argsort(keys[kept])]
    return keys[kept], counts[kept]


def _ridge(
    features: "scipy.sparse.csr_matrix", is_token: np.ndarray, embeddings: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """The kernel [G, W], from features [N, G], embeddings [V, D] and targets [N, W].

    It is solved by conjugate gradients, for all columns at once. The unknowns are the own weights of the n-grams that
    occur, and below them the [D, W] function of the embeddings.
    """
    occurs = features.getnnz(0) > 0
    sparse, dense = features[:, occurs], features[:, is_token] @ embeddings
    spread, turn = np.linalg.eigh(dense.T @ dense)  # in this basis, the diagonal is a good preconditioner
    dense, size = dense @ turn, sparse.shape[1]
    diagonal = np.concatenate([np.asarray(sparse.power(2).sum(0))[0], np.abs(spread)])[:, None] + np.float32(_PENALTY)

    def transposed(values: np.ndarray) -> np.ndarray:
        return np.concatenate([sparse.T @ values, dense.T @ values])

    def products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", a, b) + np.float32(1e-30)

    residual = transposed(targets.astype(np.float32))
    solution, direction = np.zeros_like(residual), residual / diagonal
    left = first = products(residual, direction)
    for _ in range(_MOST_ITERATIONS):
        if left.sum() <= _TOLERANCE**2 * first.sum():
            break
        change = transposed(sparse @ direction[:size] + dense @ direction[size:]) + np.float32(_PENALTY) * direction
        step = left / products(direction, change)
        solution += step * direction
        residual -= step * change
        before, left = left, products(residual, scaled := residual / diagonal)
        direction = scaled + left / before * direction
    kernel = np.zeros((features.shape[1], targets.shape[1]), np.float32)
    kernel[occurs] = solution[:size]
    kernel[is_token] += embeddings @ (turn @ solution[size:])
    return kernel
