"""All that a new family and a new student have to write."""

from dataclasses import dataclass, replace

import tensorflow as tf

from xltune.modeling.families.bert import BERT
from xltune.modeling.network import Encoder
from xltune.modeling.ops.layers import embed
from xltune.modeling.pooling import Pooler
from xltune.modeling.specs import Spec
from xltune.modeling.students.student import SequenceStudent, glorot_kernel


@dataclass(frozen=True, kw_only=True)
class BagConfig(Encoder):
    """A token's state is its embedding."""

    family = "bag"
    table = "bag/table"
    family_pooler = Pooler("mean")

    vocab_size: int
    size: int

    @property
    def width(self):
        return self.size

    def new_kernel(self, *shape):
        return Spec(shape, "normal", 0.1)

    def encoder_specs(self):
        return {self.table: self.new_kernel(self.vocab_size, self.size)}

    def states(self, weights, batch, tokens, mode):
        return embed(weights[self.table], tokens.flatten(batch["input_ids"]))


BAG = replace(BERT, title="Bag", config_class=BagConfig, activation_field=None, telltale_keys=(), tf1_defaults={})


class OneLayer(SequenceStudent):
    title = "One layer"
    parts = 1

    def layer_specs(self):
        return {"student/kernel": glorot_kernel(self.embedding_size, self.hidden_size)}

    def states(self, weights, x, tokens):
        return tokens.pad(tf.tanh(x @ weights["student/kernel"]))
