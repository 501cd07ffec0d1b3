"""What a model asks of its weights: a name, a shape and a way to start."""

import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Spec:
    shape: tuple[int, ...]
    start: Literal["zeros", "ones", "normal", "truncated_normal", "uniform"] = "zeros"
    scale: float = 0.0

    def draw(self, name: str, seed: int) -> np.ndarray:
        """The starting value. It depends on the name and the seed alone, so every engine and worker agrees on it."""
        if self.start in ("zeros", "ones"):
            return np.full(self.shape, self.start == "ones", np.float32)
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        if self.start == "uniform":
            return rng.uniform(-self.scale, self.scale, self.shape).astype(np.float32)
        value = rng.standard_normal(self.shape, np.float32)
        while self.start == "truncated_normal" and (outside := np.abs(value) > 2).any():
            value[outside] = rng.standard_normal(outside.sum(), np.float32)
        return value * np.float32(self.scale)

    def sized(self, *shape: int) -> "Spec":
        return Spec(shape, self.start, self.scale)


Specs = dict[str, Spec]


def dense_specs(scope: str, kernel: Spec) -> Specs:
    return {f"{scope}/kernel": kernel, f"{scope}/bias": Spec(kernel.shape[-1:])}


def layer_norm_specs(scope: str, width: int) -> Specs:
    return {f"{scope}/LayerNorm/gamma": Spec((width,), "ones"), f"{scope}/LayerNorm/beta": Spec((width,))}
