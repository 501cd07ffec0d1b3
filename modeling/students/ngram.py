"""A student that adds up one vector for each token, and each pair of neighbouring tokens, that a text holds."""

from dataclasses import dataclass

import tensorflow as tf

from xltune.modeling.ngram_graph import KERNEL, ngram_logits, ngram_specs
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.specs import Spec, Specs, marked
from xltune.modeling.students.student import Student


@dataclass(frozen=True, kw_only=True)
class NGram(Student):
    """It takes no training steps: `xltune.distillation.ngram_student` solves for its weights."""

    title = "N-gram"
    table = KERNEL

    count: int  # of the n-grams that it knows

    def new_kernel(self, *shape: int) -> Spec:
        return Spec(shape)

    def specs(self) -> Specs:
        return marked(ngram_specs(self.count, self.hidden_size), role="encoder")

    def pooled(self, weights: Tensors, batch: Tensors, mode: Mode) -> tf.Tensor:
        return ngram_logits(weights, batch, padded=mode.padded)
