"""Weights as 8-bit integers. An n-gram student is rounded when it is made, so that its int8 export loses nothing."""

import numpy as np


def rounded(matrix: np.ndarray, axis: int = 1, largest: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """int8 values, and the scale of each row (`axis=1`) or column that brings them back."""
    scales = np.abs(matrix).max(axis, keepdims=True) / np.float32(largest)
    scales[scales == 0] = 1
    return np.rint(matrix / scales).astype(np.int8), scales
