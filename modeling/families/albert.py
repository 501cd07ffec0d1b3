"""ALBERT (Lan et al. 2020): BERT with narrow embeddings, and one layer that is applied again and again."""

from dataclasses import dataclass

from xltune.modeling.block import BlockConfig
from xltune.modeling.families.bert import (
    BERT,
    block_names,
    classifier_names,
    head_classes,
    masked_lm_names,
    relative_of_bert,
)
from xltune.modeling.family import HuggingFaceForm
from xltune.modeling.network import Rate
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.weight_names import dense_names


@dataclass(frozen=True, kw_only=True)
class AlbertConfig(BlockConfig):
    family = "albert"
    table = "albert/embeddings/word_embeddings"
    dropout_after = ("attention/output",)

    embedding_size: int
    classifier_dropout_prob: Rate = 0.1

    @property
    def projected_embedding_size(self) -> int:
        return self.embedding_size

    @property
    def layer_scopes(self) -> list[str]:
        return ["albert/encoder/layer_0"] * self.num_hidden_layers

    @property
    def head_dropout(self) -> float:
        return self.classifier_dropout_prob

    @property
    def family_pooler(self) -> Pooler:
        return Pooler("first", Projection("albert/pooler/dense"))


_PARTS = {
    "attention/self/query": "attention.query",
    "attention/self/key": "attention.key",
    "attention/self/value": "attention.value",
    "attention/output/dense": "attention.dense",
    "attention/output/LayerNorm": "attention.LayerNorm",
    "intermediate/dense": "ffn",
    "output/dense": "ffn_output",
    "output/LayerNorm": "full_layer_layer_norm",
}

ALBERT = relative_of_bert(
    title="ALBERT",
    config_class=AlbertConfig,
    huggingface=HuggingFaceForm(
        prefix="albert.",
        names=(
            *block_names("albert", "albert.", "encoder.albert_layer_groups.0.albert_layers.0", _PARTS),
            *dense_names("albert/embeddings/projection", "albert.encoder.embedding_hidden_mapping_in"),
            *dense_names("albert/pooler/dense", "albert.pooler"),
            *classifier_names("classifier"),
            *masked_lm_names(dense="predictions.dense", norm="predictions.LayerNorm", bias="predictions.bias"),
        ),
        encoder_class="AlbertModel",
        head_classes=head_classes("Albert"),
    ),
    fixed_options={**BERT.fixed_options, "num_hidden_groups": 1, "inner_group_num": 1},
)
