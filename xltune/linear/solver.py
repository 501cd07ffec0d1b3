"""The one solver: a ridge-penalised linear model under the task's own loss, with a bound on its cost.

scikit-learn has a class for each kind of task, and they refuse a sample that lacks a class.

    N rows   F features
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import threadpoolctl

from xltune.processors import Task

MOST_KERNEL_ROWS = 3000  # up to here, a wide problem is solved through the N x N products of its rows
_WORK = 4e11  # multiplications for one fit, a few seconds' worth. Larger problems get fewer iterations.
_MOST_LOGITS = 20_000_000  # rows times outputs, which is what a fit holds in memory several times over
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 20, 200
_FLAT = 2e-6  # the search ends once a step lowers the loss by less than this share of it


@dataclass(frozen=True)
class Labelled:
    """What some rows teach."""

    task: Task
    targets: np.ndarray
    weights: np.ndarray | None = None

    def at(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.task, self.targets[rows], None if self.weights is None else self.weights[rows])


@dataclass(frozen=True)
class Linear:
    kernel: np.ndarray  # [F, outputs]
    bias: np.ndarray  # [outputs]

    def logits(self, features: Any) -> np.ndarray:
        return np.asarray(features @ self.kernel) + self.bias


def fit_linear(features: Any, labelled: Labelled, inverse_penalty: float, known: np.ndarray | float = 0.0) -> Linear:
    """`features` is [N, F], dense or sparse. `inverse_penalty` is scikit-learn's C. The fit adds to `known` logits."""
    targets, scale, offset = labelled.task.rules.standardised(labelled.targets)
    weights = np.ones(len(targets)) if labelled.weights is None else labelled.weights
    with one_thread_each():
        fitted = _solve(features, targets, labelled.task, inverse_penalty, weights, known / scale)
    return Linear(fitted.kernel * scale, fitted.bias * scale + offset)


def one_thread_each() -> Any:
    """NumPy and SciPy each have their own threads, which fight for the cores. One each is 4 times as fast."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    import scipy.optimize  # noqa: F401 - slow to import, and its threads can be limited only once it is loaded

    return threadpoolctl.ThreadpoolController()


def unit_rows(features: Any) -> Any:
    """Each row at a length of 1."""
    from sklearn.preprocessing import normalize  # a second to import, which a plain run does without

    return normalize(features)


def most_rows(task: Task) -> int:
    """How many rows one fit should be given."""
    return _MOST_LOGITS // max(1, len(task.labels))


def _solve(
    features: Any,
    targets: np.ndarray,
    task: Task,
    inverse_penalty: float,
    weights: np.ndarray,
    known: np.ndarray | float,
) -> Linear:
    rows, width = features.shape
    if scipy.sparse.issparse(features) and rows <= min(width, MOST_KERNEL_ROWS):
        # The best kernel is a mix of the rows, so any N features with the same products give the same model.
        root = scipy.linalg.cholesky(_products(features) + 1e-4 * np.eye(rows), lower=True)
        fitted = _solve(root, targets, task, inverse_penalty, weights, known)
        mix = scipy.linalg.solve_triangular(root, fitted.kernel, lower=True, trans="T")
        return Linear(np.asarray(features.T @ mix, np.float32), fitted.bias)

    features, outputs = features.astype(np.float32), max(1, len(task.labels))
    row_weights = weights.astype(np.float32)[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, bias = np.float32(flat[outputs:]).reshape(width, outputs), np.float32(flat[:outputs])
        losses, slopes = task.rules.losses_and_slopes(features @ kernel + (bias + known), targets)
        slopes = slopes.astype(np.float32, copy=False) * row_weights
        gradient = np.concatenate(
            [slopes.sum(0), (features.T @ slopes + kernel / inverse_penalty).ravel()], dtype=float
        )
        return float(losses @ weights) + float(np.vdot(kernel, kernel)) / (2 * inverse_penalty), gradient

    # A sparse product, the softmax and the solver's own vectors all run far below the speed of a dense product.
    products = 20 * features.nnz if scipy.sparse.issparse(features) else features.size
    iterations = int(_WORK / (outputs * (2 * products + 500 * rows + 3000 * width)))
    steps = min(max(iterations, _FEWEST_ITERATIONS), _MOST_ITERATIONS)
    flat = scipy.optimize.fmin_l_bfgs_b(
        loss_and_gradient, np.zeros((width + 1) * outputs), m=4, factr=_FLAT / np.finfo(float).eps, maxiter=steps
    )[0].astype(np.float32)
    return Linear(flat[outputs:].reshape(width, outputs), flat[:outputs])


def _products(features: Any) -> np.ndarray:
    """Of every row with every row. The few features that most rows have are far quicker as a dense matrix."""
    is_common = features.getnnz(0) > features.shape[0] / 30
    common, rare = features[:, is_common].toarray(), features[:, ~is_common]
    return common @ common.T + (rare @ rare.T).toarray().astype(np.float64)
