"""Reads and writes the config files of the originals and of Hugging Face."""

import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any, get_args

from modeling.checkpoints.families import FAMILIES, Family
from modeling.checkpoints.storage import json_bytes, read_json
from modeling.configs import BertConfig, EncoderConfig, XLNetConfig
from processors import UserError

HUGGINGFACE_CONFIG = "config.json"

# Every name but plain "gelu", whose form depends on who wrote it.
_ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_python": "gelu_erf",
    "relu": "relu",
    "tanh": "tanh",
    "linear": "linear",
}
_HUGGINGFACE_ACTIVATIONS = {"gelu_tanh": "gelu_new", "gelu_erf": "gelu"}
_DROPOUT_FIELDS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "dropout", "dropatt")


@dataclass(frozen=True)
class ConfigFile:
    """A config file of a known family."""

    path: str
    family: Family
    content: dict[str, Any]

    @property
    def is_huggingface(self) -> bool:
        return "model_type" in self.content or "architectures" in self.content

    def stated_fields(self) -> dict[str, Any]:
        """The file's values by field name. The activation stays as it is written."""
        keys = self.family.huggingface_keys if self.is_huggingface else {}
        stated = {}
        for field in dataclasses.fields(self.family.config_class):
            for key in (field.name, keys.get(field.name)):
                if key is not None and self.content.get(key) is not None:
                    stated[field.name] = self.content[key]
        return stated

    def gelu_form(self) -> str | None:
        """Which GELU the file means, if it says."""
        written = self.content.get(self.family.activation_field, "gelu")
        if written != "gelu":
            return {"gelu_tanh": "tanh", "gelu_erf": "erf"}.get(_ACTIVATIONS.get(str(written), ""))
        return self.content.get("gelu_form", "erf" if self.is_huggingface else None)


def family_of(content: dict[str, Any]) -> Family | None:
    if "model_type" in content:
        return FAMILIES.get(str(content["model_type"]))
    if "embedding_size" in content:  # ALBERT's and ELECTRA's TF1 configs are otherwise BERT's.
        return None
    return next((family for family in FAMILIES.values() if content.keys() & family.telltale_keys), None)


def read_config_file(path: str) -> ConfigFile:
    """Reads a config, and refuses other architectures and options that the models here lack."""
    content = read_json(path)
    family = family_of(content)
    if family is None:
        found = f"has model_type {content['model_type']!r}" if "model_type" in content else "is neither family's config"
        raise UserError(f"{path} {found}, and only BERT and XLNet are supported. Use a model of one of these.")
    fixed = dict(family.fixed_options)
    if "summary_use_proj" in content or "summary_activation" in content:
        # The original's tanh is part of the projection; Transformers applies its activation even without one.
        fixed["summary_activation"] = "tanh" if content.get("summary_use_proj", True) else "linear"
        content["summary_activation"] = content.get("summary_activation", "tanh") or "linear"
    for key, supported in fixed.items():
        if content.get(key) not in (None, supported):
            raise UserError(
                f"{path} sets {key} to {json.dumps(content[key])}, and only {json.dumps(supported)} is supported. "
                "Use a model without this option."
            )
    return ConfigFile(path, family, content)


def build_config(file: ConfigFile, *, beside: ConfigFile | None, huggingface_weights: bool) -> EncoderConfig:
    """The config that `file` states. What it leaves open comes from the config that lies `beside` the weights."""
    family = file.family
    huggingface = file.is_huggingface or huggingface_weights
    inherited = {k: v for k, v in beside.stated_fields().items() if k in family.trained_fields} if beside else {}
    values = {**({} if huggingface else family.tf1_defaults), **inherited, **file.stated_fields()}

    activation = values.get(family.activation_field, "gelu")
    if activation == "gelu":
        form = file.gelu_form() or (beside and beside.gelu_form()) or ("erf" if huggingface_weights else "tanh")
        if form not in ("tanh", "erf"):
            raise UserError(f'{file.path} sets gelu_form to {json.dumps(form)}. Use "tanh" or "erf".')
        values[family.activation_field] = f"gelu_{form}"
    elif str(activation) in _ACTIVATIONS:
        values[family.activation_field] = _ACTIVATIONS[activation]
    else:
        raise UserError(
            f"{file.path} sets {family.activation_field} to {json.dumps(activation)}, which is not supported. "
            f"Use a model with one of: gelu, {', '.join(_ACTIVATIONS)}."
        )

    if huggingface and family.config_class is XLNetConfig:
        _fill_in_huggingface_xlnet(values, huggingface_weights)
    for field in dataclasses.fields(family.config_class):
        _check_field(file, field, values)
    config = family.config_class(**values)
    if isinstance(config, BertConfig) and config.hidden_size % config.num_attention_heads:
        raise UserError(
            f"{file.path} sets hidden_size to {config.hidden_size}, which is not a multiple of "
            f"num_attention_heads ({config.num_attention_heads}). Correct one of them."
        )
    return config


def describe(config: EncoderConfig, vocabulary: bytes, lower_case: bool) -> dict[str, bytes]:
    """The files, by name, that make a checkpoint beside them self-contained. The originals read them too."""
    family = FAMILIES[config.family]
    content = {**dataclasses.asdict(config), "do_lower_case": lower_case}
    if content[family.activation_field].startswith("gelu_"):
        content[family.activation_field], content["gelu_form"] = content[family.activation_field].split("_")
    return {family.config_file: json_bytes(content), family.vocabulary_file: vocabulary}


def huggingface_content(config: EncoderConfig) -> dict[str, Any]:
    """The keys of a Hugging Face config that describe the encoder."""
    family = FAMILIES[config.family]
    values = dataclasses.asdict(config)
    activation = values[family.activation_field]
    values[family.activation_field] = _HUGGINGFACE_ACTIVATIONS.get(activation, activation)
    content: dict[str, Any] = {"model_type": family.name}
    for field in dataclasses.fields(config):
        if key := family.huggingface_keys.get(field.name, field.name):
            content[key] = float(values[field.name]) if field.type is float else values[field.name]
    return content


def _fill_in_huggingface_xlnet(values: dict[str, Any], huggingface_weights: bool) -> None:
    if huggingface_weights:
        values["untie_r"] = True  # Transformers keeps biases for each layer, whatever its config says.
    if "dropout" in values:
        values.setdefault("dropatt", values["dropout"])
    if values.get("summary_type") == "cls_index":
        values["summary_type"] = "last"  # A classifier gives no index, and the default one is the last.
    width, heads = values.get("d_model"), values.get("n_head")
    if isinstance(width, int) and isinstance(heads, int) and heads > 0:
        values.setdefault("d_head", width // heads)


def _check_field(file: ConfigFile, field: dataclasses.Field, values: dict[str, Any]) -> None:
    if field.name not in values:
        if field.default is dataclasses.MISSING:
            raise UserError(f"{file.path} lacks the key {field.name}. Add it, or set {file.family.config_flag}.")
        return
    value = values[field.name]
    if field.type is bool:
        valid, expected = isinstance(value, bool), "true or false"
    elif field.name == "clamp_len":
        valid, expected = type(value) is int, "a whole number"
    elif field.type is int:
        valid, expected = type(value) is int and value > 0, "a whole number above 0"
    elif field.name in _DROPOUT_FIELDS:
        valid, expected = type(value) in (int, float) and 0 <= value < 1, "a number from 0 to below 1"
    elif field.type is float:
        valid, expected = type(value) in (int, float) and 0 <= value < math.inf, "a number that is not negative"
    else:
        valid, expected = value in get_args(field.type), f"one of {', '.join(get_args(field.type))}"
    if not valid:
        raise UserError(f"{file.path} sets {field.name} to {json.dumps(value)}. It must be {expected}.")
