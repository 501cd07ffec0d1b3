"""What a model asks of its weights: a name, a shape, a way to start and a way to train."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

EMBEDDINGS = -1  # as a layer's number


@dataclass(frozen=True)
class Spec:
    shape: tuple[int, ...]
    start: Literal["zeros", "ones", "normal", "truncated_normal", "uniform"] = "zeros"
    scale: float = 0.0
    role: Literal["encoder", "pooler", "classifier", "pretraining"] = "encoder"
    layer: int | None = None  # None for a weight above the layers, or across them
    decays: bool = True
    trains: bool = True

    @property
    def may_be_new(self) -> bool:
        """Whether training may start from a checkpoint that lacks this weight."""
        return self.role != "encoder"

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


Specs = dict[str, Spec]


def parameter_count(specs: Iterable[Spec]) -> int:
    return sum(math.prod(spec.shape) for spec in specs)


def marked(specs: Specs, **changes: Any) -> Specs:
    """The specs with some fields changed, such as their `layer`."""
    return {name: replace(spec, **changes) for name, spec in specs.items()}


def bias_spec(width: int) -> Spec:
    return Spec((width,), decays=False)


def dense_specs(scope: str, kernel: Spec, *, bias: bool = True) -> Specs:
    return {f"{scope}/kernel": kernel} | ({f"{scope}/bias": bias_spec(kernel.shape[-1])} if bias else {})


def layer_norm_specs(scope: str, width: int, *, bias: bool = True) -> Specs:
    gamma = Spec((width,), "ones", decays=False)
    return {f"{scope}/LayerNorm/gamma": gamma} | ({f"{scope}/LayerNorm/beta": bias_spec(width)} if bias else {})
