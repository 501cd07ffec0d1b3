"""What training and prediction need of a model.

A batch holds `input_ids` and `segment_ids` [B, L] with the real tokens first, `lengths` [B], `is_real_example` [B],
and the model's own targets.
"""

from typing import Protocol

import tensorflow as tf

from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.specs import Specs


class InferenceModel(Protocol):
    @property
    def specs(self) -> Specs: ...

    def forward(self, weights: Tensors, batch: Tensors, mode: Mode) -> dict[str, tf.Tensor]:
        """Results with one row an example. For a model that trains, `loss` is among them."""


class Model(InferenceModel, Protocol):
    @property
    def lookup_table(self) -> str | None:
        """The weight of which only the rows named by `input_ids` are read, if there is one."""

    def loss_sums(self, outputs: Tensors, batch: Tensors) -> tf.Tensor:
        """Each term of the training loss, summed over the batch."""

    def loss_counts(self, batch: Tensors) -> tf.Tensor:
        """What each term is a mean over. Kept apart from the sums, so that a batch can be split in any way."""
