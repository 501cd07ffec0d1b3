"""L-BFGS in float32. On millions of weights, SciPy's spends several times as long on its own vectors as on the loss."""

import collections
from collections.abc import Callable

import numpy as np
import scipy

_MEMORY = 5
_FLAT = 1e-7  # the search ends once a step lowers the loss by less than this share of it


def minimize(loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, steps: int) -> np.ndarray:
    """The lowest point of a smooth, convex loss that this many steps from zero reach."""
    point = np.zeros(size, np.float32)
    loss, gradient = loss_and_gradient(point)
    history: collections.deque[tuple[np.ndarray, np.ndarray, float]] = collections.deque(maxlen=_MEMORY)
    for _ in range(steps):
        move = _direction(gradient, history)
        for _ in range(20):  # shortens the move until the loss falls enough
            new_loss, new_gradient = loss_and_gradient(point + move)
            if new_loss <= loss + 1e-4 * float(gradient @ move):
                break
            move *= 0.3
        else:
            break
        change, gain = new_gradient - gradient, loss - new_loss
        if (curvature := float(move @ change)) > 0:
            history.append((move, change, curvature))
        point, loss, gradient = point + move, new_loss, new_gradient
        if gain <= _FLAT * loss:
            break
    return point


def _direction(gradient: np.ndarray, history: collections.deque[tuple[np.ndarray, np.ndarray, float]]) -> np.ndarray:
    """Newton's step, with the curvature that the last moves and changes of the gradient show (Nocedal 1980)."""
    if not history:
        return gradient / -(float(np.linalg.norm(gradient)) or 1.0)
    direction, shares = -gradient, []
    for move, change, curvature in reversed(history):
        shares.append(scipy.linalg.blas.sdot(move, direction) / curvature)
        direction = scipy.linalg.blas.saxpy(change, direction, a=-shares[-1])  # in place
    _, change, curvature = history[-1]
    direction *= curvature / float(change @ change)
    for (move, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction = scipy.linalg.blas.saxpy(
            move, direction, a=share - scipy.linalg.blas.sdot(change, direction) / curvature
        )
    return direction
