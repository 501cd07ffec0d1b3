"""BERT (Devlin et al. 2019), and what the records of its relatives are made from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from xltune.data.features import BERT_LAYOUT
from xltune.data.tokenizers.tokenizer_json import TokenizerJson
from xltune.data.tokenizers.wordpiece import WordPiece
from xltune.modeling.block import WORD_TRANSFORM, BlockConfig
from xltune.modeling.family import Family, HuggingFaceForm
from xltune.modeling.pooling import Pooler, Projection
from xltune.modeling.weight_names import Name, dense_names, layer_norm_names

# What Transformers' BERT calls the parts of a layer. Its relatives rename some.
LAYER_PARTS = {
    "attention/self/query": "attention.self.query",
    "attention/self/key": "attention.self.key",
    "attention/self/value": "attention.self.value",
    "attention/output/dense": "attention.output.dense",
    "attention/output/LayerNorm": "attention.output.LayerNorm",
    "intermediate/dense": "intermediate.dense",
    "output/dense": "output.dense",
    "output/LayerNorm": "output.LayerNorm",
}


@dataclass(frozen=True, kw_only=True)
class BertConfig(BlockConfig):
    family = "bert"
    table = "bert/embeddings/word_embeddings"
    predicts_next_sentence = True

    @property
    def family_pooler(self) -> Pooler:
        return Pooler("first", Projection("bert/pooler/dense"))


def block_names(family: str, prefix: str, layer: str, parts: Mapping[str, str] = LAYER_PARTS) -> Iterator[Name]:
    """The embeddings and the layers. Without `{}` in Transformers' name for a `layer`, there is only one."""
    for table in ("word", "position", "token_type"):
        yield Name(f"{family}/embeddings/{table}_embeddings", f"{prefix}embeddings.{table}_embeddings.weight")
    yield from layer_norm_names(f"{family}/embeddings", f"{prefix}embeddings.LayerNorm")
    scope = f"{family}/encoder/layer_{'{}' if '{}' in layer else 0}"
    for ours, theirs in parts.items():
        names = layer_norm_names if ours.endswith("/LayerNorm") else dense_names
        yield from names(f"{scope}/{ours.removesuffix('/LayerNorm')}", f"{prefix}{layer}.{theirs}")


def classifier_names(output: str) -> tuple[Name, Name]:
    return Name("output_weights", f"{output}.weight"), Name("output_bias", f"{output}.bias")


def masked_lm_names(*, dense: str, norm: str, bias: str) -> Iterator[Name]:
    yield from dense_names(f"{WORD_TRANSFORM}/dense", dense)
    yield from layer_norm_names(WORD_TRANSFORM, norm)
    yield Name("cls/predictions/output_bias", bias)


def head_classes(stem: str) -> dict[str, str]:
    return {"output_bias": f"{stem}ForSequenceClassification", "cls/predictions/output_bias": f"{stem}ForMaskedLM"}


def relative_of_bert(**differences: Any) -> Family:
    """A family with no original script. Its runs have BERT's flags, defaults and files."""
    return replace(replace(BERT, tokenizers=(TokenizerJson,), telltale_keys=(), tf1_defaults={}), **differences)


BERT = Family(
    title="BERT",
    config_class=BertConfig,
    tokenizers=(WordPiece, TokenizerJson),
    huggingface=HuggingFaceForm(
        prefix="bert.",
        names=(
            *block_names("bert", "bert.", "encoder.layer.{}"),
            *dense_names("bert/pooler/dense", "bert.pooler.dense"),
            *classifier_names("classifier"),
            *masked_lm_names(
                dense="cls.predictions.transform.dense",
                norm="cls.predictions.transform.LayerNorm",
                bias="cls.predictions.bias",
            ),
            Name("cls/seq_relationship/output_weights", "cls.seq_relationship.weight"),
            Name("cls/seq_relationship/output_bias", "cls.seq_relationship.bias"),
        ),
        encoder_class="BertModel",
        head_classes={
            "output_bias": "BertForSequenceClassification",
            "cls/seq_relationship/output_bias": "BertForPreTraining",
            "cls/predictions/output_bias": "BertForMaskedLM",
        },
    ),
    activation_field="hidden_act",
    layers_field="num_hidden_layers",
    telltale_keys=("hidden_size", "num_hidden_layers"),
    tf1_defaults={"type_vocab_size": 16},
    trained_fields=("layer_norm_eps",),
    fixed_options={"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
    layout=BERT_LAYOUT,
    config_flag="bert_config_file",
    vocabulary_flag="vocab_file",
    casing_flag="do_lower_case",
    config_fields={"dropout": "hidden_dropout_prob", "dropatt": "attention_probs_dropout_prob"},
    head_kernel="output_weights",
    head_bias="output_bias",
    head_transposed=True,
    cache_names={use: f"{use}.tf_record" for use in ("train", "eval", "predict")},
    defaults={
        "eval_split": "test",
        "train_batch_size": 32,
        "learning_rate": 5e-5,
        "num_train_epochs": 3.0,
        "warmup_proportion": 0.1,
        "weight_decay": 0.01,
        "adam_epsilon": 1e-6,
        "lr_layer_decay_mode": "update",
        "max_save": 5,
        "eval_batch_size": 8,
        "predict_batch_size": 8,
    },
    decay_includes_warmup=True,
    corrects_bias_without_decay=False,
)
