"""What each family calls its files, flags and config keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from modeling.configs import BertConfig, XLNetConfig


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str  # also the `model_type` of a Hugging Face config
    title: str
    config_class: type[BertConfig] | type[XLNetConfig]

    config_file: str
    config_flag: str
    vocabulary_file: str
    vocabulary_flag: str
    casing_flag: str  # true means lower case

    embedding_table: str
    head_bias: str
    # A config of the family has one of these keys.
    telltale_keys: tuple[str, ...]
    activation_field: str
    layers_field: str
    # Where the original's default for an absent key is not the config class's.
    tf1_defaults: Mapping[str, Any]
    # The Hugging Face key of each field whose name differs; None where there is no such key.
    huggingface_keys: Mapping[str, str | None]
    # Options that change the numbers and that the models here lack, with the one value that they match.
    fixed_options: Mapping[str, Any]
    # Fields that the original's config file cannot state, and that trained weights depend on.
    trained_fields: tuple[str, ...]


BERT = Family(
    name="bert",
    title="BERT",
    config_class=BertConfig,
    config_file="bert_config.json",
    config_flag="--bert_config_file",
    vocabulary_file="vocab.txt",
    vocabulary_flag="--vocab_file",
    casing_flag="--do_lower_case",
    embedding_table="bert/embeddings/word_embeddings",
    head_bias="output_bias",
    telltale_keys=("hidden_size", "num_hidden_layers"),
    activation_field="hidden_act",
    layers_field="num_hidden_layers",
    tf1_defaults={"type_vocab_size": 16},
    huggingface_keys={},
    fixed_options={"position_embedding_type": "absolute", "is_decoder": False, "add_cross_attention": False},
    trained_fields=("layer_norm_eps",),
)
XLNET = Family(
    name="xlnet",
    title="XLNet",
    config_class=XLNetConfig,
    config_file="xlnet_config.json",
    config_flag="--model_config_path",
    vocabulary_file="spiece.model",
    vocabulary_flag="--spiece_model_file",
    casing_flag="--uncased",
    embedding_table="model/transformer/word_embedding/lookup_table",
    head_bias="model/classification/logit/bias",
    telltale_keys=("n_token", "d_inner"),
    activation_field="ff_activation",
    layers_field="n_layer",
    tf1_defaults={},
    huggingface_keys={
        "n_token": "vocab_size",
        "use_summ_proj": "summary_use_proj",
        "init_std": "initializer_range",
        "untie_r": None,
        "dropatt": None,
        "init": None,
        "init_range": None,
    },
    fixed_options={"attn_type": "bi", "bi_data": False, "summary_proj_to_labels": False},
    trained_fields=("layer_norm_eps", "clamp_len", "summary_type", "use_summ_proj"),
)
FAMILIES = {family.name: family for family in (BERT, XLNET)}
