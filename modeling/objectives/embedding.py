"""An encoder without a head, which gives only its pooled vectors."""

from dataclasses import dataclass
from functools import cached_property

import tensorflow as tf

from xltune.modeling.network import Network
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.pairs import Product
from xltune.modeling.specs import Specs
from xltune.modeling.windows import Windows


@dataclass(frozen=True)
class Embedder:
    config: Network
    parts: Windows | Product | None = None

    @cached_property
    def specs(self) -> Specs:
        return self.config.specs()

    def forward(self, weights: Tensors, batch: Tensors, mode: Mode) -> dict[str, tf.Tensor]:
        if self.parts:
            return {"pooled": self.parts.pooled(self.config, weights, batch, mode)}
        return {"pooled": self.config.pooled(weights, batch, mode)}
