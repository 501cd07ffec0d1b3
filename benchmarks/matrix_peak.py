"""Prints the machine's best rate of a large float32 matrix product in PyTorch or TensorFlow, in operations a second."""

import timeit

import torch

from xltune import runtime

_SIZE = 2048

if __name__ == "__main__":
    matrices = torch.ones(_SIZE, _SIZE), runtime.tensorflow().ones([_SIZE, _SIZE])
    fastest = min(min(timeit.repeat(lambda m=matrix: m @ m, number=1, repeat=15)) for matrix in matrices)
    print(2 * _SIZE**3 / fastest)
