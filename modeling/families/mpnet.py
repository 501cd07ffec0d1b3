"""MPNet (Song et al. 2020): RoBERTa without segments, and with a learned score for each range of distances."""

import math
from dataclasses import dataclass

import tensorflow as tf

from xltune.modeling.families.bert import (
    LAYER_PARTS,
    block_names,
    head_classes,
    relative_of_bert,
)
from xltune.modeling.families.roberta import RobertaConfig, roberta_head_names
from xltune.modeling.family import HuggingFaceForm
from xltune.modeling.ops.layers import Tensors, embed
from xltune.modeling.specs import EMBEDDINGS, Specs, marked
from xltune.modeling.weight_names import Name

_BUCKETS = 32
_FARTHEST = 128  # from here on, all distances in one direction share a bucket
_BIAS = "mpnet/encoder/relative_attention_bias"


@dataclass(frozen=True, kw_only=True)
class MPNetConfig(RobertaConfig):
    family = "mpnet"
    table = "mpnet/embeddings/word_embeddings"
    has_segment_table = False

    @property
    def first_position(self) -> int:
        return 2

    def encoder_specs(self) -> Specs:
        bias = {_BIAS: self.new_kernel(_BUCKETS, self.num_attention_heads)}
        return super().encoder_specs() | marked(bias, layer=EMBEDDINGS, decays=False)

    def distance_bias(self, weights: Tensors, distances: tf.Tensor) -> tf.Tensor:
        by_distance = tf.constant([_bucket(distance) for distance in range(-_FARTHEST, _FARTHEST + 1)])
        buckets = tf.gather(by_distance, tf.clip_by_value(distances, -_FARTHEST, _FARTHEST) + _FARTHEST)
        by_head = tf.transpose(embed(weights[_BIAS], tf.reshape(buckets, [-1])))
        return tf.reshape(by_head, [self.num_attention_heads, *tf.unstack(tf.shape(distances))])


def _bucket(distance: int) -> int:
    """Each direction has 16: one for each distance below 8, then two for each doubling."""
    size = abs(distance)
    bucket = size if size < 8 else min(15, 8 + int(math.log2(size**2 / 64)))
    return bucket + 16 if distance > 0 else bucket


_PARTS = LAYER_PARTS | {
    "attention/self/query": "attention.attn.q",
    "attention/self/key": "attention.attn.k",
    "attention/self/value": "attention.attn.v",
    "attention/output/dense": "attention.attn.o",
    "attention/output/LayerNorm": "attention.LayerNorm",
}

MPNET = relative_of_bert(
    title="MPNet",
    config_class=MPNetConfig,
    huggingface=HuggingFaceForm(
        prefix="mpnet.",
        names=(
            *block_names("mpnet", "mpnet.", "encoder.layer.{}", _PARTS),
            Name(_BIAS, "mpnet.encoder.relative_attention_bias.weight"),
            *roberta_head_names("mpnet"),
        ),
        encoder_class="MPNetModel",
        head_classes=head_classes("MPNet"),
        keys={"type_vocab_size": None},
    ),
    fixed_options={"relative_attention_num_buckets": _BUCKETS},
)
