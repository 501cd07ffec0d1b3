"""DistilBERT (Sanh et al. 2019): BERT without segments, and with a ReLU before the head."""

from dataclasses import dataclass

from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.modeling.block import BlockConfig
from xltune.modeling.families.bert import block_names, classifier_names, head_classes, masked_lm_names, relative_of_bert
from xltune.modeling.family import HuggingFaceForm
from xltune.modeling.network import Rate, own_option
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.weight_names import dense_names


@dataclass(frozen=True, kw_only=True)
class DistilBertConfig(BlockConfig):
    family = "distilbert"
    table = "distilbert/embeddings/word_embeddings"
    has_segment_table = False
    dropout_after = ("output",)

    num_hidden_layers: int = 6
    seq_classif_dropout: Rate = 0.2
    reads_segments: bool = own_option(False)

    @property
    def head_dropout(self) -> float:
        return self.seq_classif_dropout

    @property
    def family_pooler(self) -> Pooler:
        return Pooler("first", Projection("distilbert/pooler/dense", "relu"))


_PARTS = {
    "attention/self/query": "attention.q_lin",
    "attention/self/key": "attention.k_lin",
    "attention/self/value": "attention.v_lin",
    "attention/output/dense": "attention.out_lin",
    "attention/output/LayerNorm": "sa_layer_norm",
    "intermediate/dense": "ffn.lin1",
    "output/dense": "ffn.lin2",
    "output/LayerNorm": "output_layer_norm",
}

DISTILBERT = relative_of_bert(
    title="DistilBERT",
    config_class=DistilBertConfig,
    tokenizers=(TokenizerJson, WordPiece),
    huggingface=HuggingFaceForm(
        prefix="distilbert.",
        names=(
            *block_names("distilbert", "distilbert.", "transformer.layer.{}", _PARTS),
            *dense_names("distilbert/pooler/dense", "pre_classifier"),
            *classifier_names("classifier"),
            *masked_lm_names(dense="vocab_transform", norm="vocab_layer_norm", bias="vocab_projector.bias"),
        ),
        encoder_class="DistilBertModel",
        head_classes=head_classes("DistilBert"),
        keys={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
            "type_vocab_size": None,
            "layer_norm_eps": None,
        },
        implied_fields={"layer_norm_eps": 1e-12},
    ),
)
