"""What differs between BERT and XLNet above the model itself: text, names, defaults and files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from data.features import BERT_LAYOUT, XLNET_LAYOUT, RecordLayout, Tokenizer
from data.spiece import SentencePiece
from data.wordpiece import WordPiece


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    title: str
    tokenizer: Callable[..., Tokenizer]
    layout: RecordLayout
    config_flag: str
    vocabulary_flag: str
    vocabulary_file: str
    config_fields: Mapping[str, str]  # flag to the config field that it overrides
    head_kernel: str  # {scope} is "classification_<task>" or "regression_<task>"
    head_bias: str
    head_transposed: bool
    cache_names: Mapping[str, str]  # by use: train, eval or predict
    defaults: Mapping[str, Any]  # of flags, as the original script has them
    decay_includes_warmup: bool  # the rate starts to fall at step 0, not when the warm-up ends
    corrects_bias_without_decay: bool  # with no weight decay the original uses TF1's Adam


BERT = Family(
    name="bert",
    title="BERT",
    tokenizer=WordPiece,
    layout=BERT_LAYOUT,
    config_flag="bert_config_file",
    vocabulary_flag="vocab_file",
    vocabulary_file="vocab.txt",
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

_XLNET_OPTIONS = ("dropout", "dropatt", "clamp_len", "summary_type", "use_summ_proj", "init", "init_std", "init_range")

XLNET = Family(
    name="xlnet",
    title="XLNet",
    tokenizer=SentencePiece,
    layout=XLNET_LAYOUT,
    config_flag="model_config_path",
    vocabulary_flag="spiece_model_file",
    vocabulary_file="spiece.model",
    config_fields={name: name for name in _XLNET_OPTIONS},
    head_kernel="model/{scope}/logit/kernel",
    head_bias="model/{scope}/logit/bias",
    head_transposed=False,
    cache_names={
        "train": "{vocabulary}.len-{length}.train.tf_record",
        "eval": "{vocabulary}.len-{length}.{split}.eval.tf_record",
        "predict": "{vocabulary}.len-{length}.{split}.predict.tf_record",
    },
    defaults={
        "eval_split": "dev",
        "train_batch_size": 8,
        "learning_rate": 1e-5,
        "train_steps": 1000,
        "warmup_steps": 0,
        "weight_decay": 0.0,
        "adam_epsilon": 1e-8,
        "lr_layer_decay_mode": "gradient",
        "max_save": 0,
        "eval_batch_size": 128,
        "predict_batch_size": 128,
    },
    decay_includes_warmup=False,
    corrects_bias_without_decay=True,
)

FAMILIES = {family.name: family for family in (BERT, XLNET)}
