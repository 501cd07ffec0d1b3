"""Weights as 8-bit integers. An n-gram student is rounded when it is made, so that its int8 export loses nothing."""

import numpy as np


def rounded(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 values, and the scale of each row that brings them back."""
    scales = np.abs(matrix).max(1, keepdims=True) / np.float32(127)
    scales[scales == 0] = 1
    return np.rint(matrix / scales).astype(np.int8), scales
