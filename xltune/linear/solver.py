"""Ridge-penalised linear models under each task kind's own loss, with a bound on their cost.

scikit-learn has one class for each kind, and they refuse a sample that lacks a class. This is one function for all.

    N rows   F features
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from xltune.linear import lbfgs
from xltune.processors import Task

MOST_KERNEL_ROWS = 3000  # up to here, a wide problem is solved through the N x N products of its rows
_WORK = 4e11  # multiplications for one fit, a few seconds' worth. Larger problems get fewer iterations.
_MOST_LOGITS = 20_000_000  # rows times outputs, which is what a fit holds in memory several times over
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 20, 200


@dataclass(frozen=True)
class Linear:
    kernel: np.ndarray  # [F, outputs]
    bias: np.ndarray  # [outputs]

    def logits(self, features: Any) -> np.ndarray:
        return np.asarray(features @ self.kernel) + self.bias


def fit_linear(
    features: Any,
    targets: np.ndarray,
    task: Task,
    inverse_penalty: float,
    weights: np.ndarray | None = None,
    known: np.ndarray | float = 0.0,
) -> Linear:
    """`features` is [N, F], dense or sparse. `inverse_penalty` is scikit-learn's C. The fit adds to `known` logits."""
    rows = features.shape[0]
    weights = np.ones(rows) if weights is None else weights
    if not task.rules.has_labels:  # scores of any size become ones of about 1
        scale, offset = spread_of(targets)
        fitted = _solve(features, (targets - offset) / scale, task, inverse_penalty / 2, weights, known / scale)
        return Linear(fitted.kernel * scale, fitted.bias * scale + offset)
    has_two_classes = len(task.labels) == 2 and not task.rules.several_labels  # two columns halve the penalty
    return _solve(features, targets, task, inverse_penalty / (2 if has_two_classes else 1), weights, known)


def unit_rows(features: Any) -> Any:
    """Each row at a length of 1."""
    from sklearn.preprocessing import normalize  # a second to import, which a plain run does without

    return normalize(features)


def usual_penalty(task: Task) -> float:
    """The `inverse_penalty` for features of unit length."""
    return 20.0 if task.rules.has_labels else 1.0


def most_rows(task: Task) -> int:
    """How many rows one fit should be given."""
    return _MOST_LOGITS // max(1, len(task.labels))


def spread_of(scores: np.ndarray) -> tuple[float, float]:
    """Their standard deviation, or 1 if all are equal, and their mean."""
    return float(scores.std(dtype=np.float64)) or 1.0, float(scores.mean(dtype=np.float64))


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
        root = scipy.linalg.cholesky((features @ features.T).toarray() + 1e-4 * np.eye(rows), lower=True)
        fitted = _solve(root, targets, task, inverse_penalty, weights, known)
        mix = scipy.linalg.solve_triangular(root, fitted.kernel, lower=True, trans="T")
        return Linear(np.asarray(features.T @ mix, np.float32), fitted.bias)

    features, outputs, row_weights = features.astype(np.float32), max(1, len(task.labels)), weights / rows
    penalty = 1 / (inverse_penalty * rows)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, bias = flat[outputs:].reshape(width, outputs), flat[:outputs]
        losses, slopes = task.rules.losses_and_slopes(features @ kernel + (bias + known), targets)
        slopes = (slopes * row_weights[:, None]).astype(np.float32)
        gradient = np.empty_like(flat)
        gradient[:outputs], gradient[outputs:] = slopes.sum(0), (features.T @ slopes + penalty * kernel).ravel()
        return float(losses @ row_weights) + penalty / 2 * float(np.vdot(kernel, kernel)), gradient

    # A sparse product, the softmax and the solver's own vectors all run far below the speed of a dense product.
    products = 20 * features.nnz if scipy.sparse.issparse(features) else features.size
    iterations = int(_WORK / (outputs * (2 * products + 500 * rows + 1500 * width)))
    steps = min(max(iterations, _FEWEST_ITERATIONS), _MOST_ITERATIONS)
    flat = lbfgs.minimize(loss_and_gradient, (width + 1) * outputs, steps)
    return Linear(flat[outputs:].reshape(width, outputs), flat[:outputs])
