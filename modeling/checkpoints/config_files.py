"""Reads and writes the config files of the originals and of Hugging Face."""

import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any, get_args

from xltune.modeling.families import FAMILIES
from xltune.modeling.family import Family
from xltune.modeling.network import AnyInt, Encoder, Rate
from xltune.processors import UserError, files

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
        keys = self.family.huggingface.keys if self.is_huggingface else {}
        stated = {}
        for field in dataclasses.fields(self.family.config_class):
            if self.is_huggingface and field.metadata.get("own"):
                continue
            for key in (field.name, keys.get(field.name)):
                if key is not None and self.content.get(key) is not None:
                    stated[field.name] = self.content[key]
        return stated

    def gelu_form(self) -> str | None:
        """Which GELU the file means, if it says."""
        written = self.stated_fields().get(str(self.family.activation_field), "gelu")
        if written != "gelu":
            return {"gelu_tanh": "tanh", "gelu_erf": "erf"}.get(_ACTIVATIONS.get(str(written), ""))
        return self.content.get("gelu_form", "erf" if self.is_huggingface else None)


def family_of(content: dict[str, Any]) -> Family | None:
    if name := content.get("model_type") or content.get("xltune_family"):
        return FAMILIES.get(str(name))
    if "embedding_size" in content:  # ALBERT's and ELECTRA's TF1 configs are otherwise BERT's.
        return None
    return next((family for family in FAMILIES.values() if content.keys() & family.telltale_keys), None)


def read_config_file(path: str) -> ConfigFile:
    """Reads a config, and refuses other architectures and options that the models here lack."""
    content = files.read_json(path)
    family = family_of(content)
    if family is None:
        found = (
            f"has model_type {content['model_type']!r}"
            if "model_type" in content
            else "is not the config of a known encoder"
        )
        titles = ", ".join(family.title for family in FAMILIES.values())
        raise UserError(f"{path} {found}. Use a model of a family that is supported: {titles}.")
    try:
        content = family.read_options(content)
        for key, supported in family.fixed_options.items():
            if content.get(key) not in (None, supported):
                raise ValueError(
                    f"sets {key} to {json.dumps(content[key])}, and only {json.dumps(supported)} is supported"
                )
    except ValueError as error:
        raise UserError(f"{path} {error}. Use a model without this option.") from None
    return ConfigFile(path, family, content)


def build_config(file: ConfigFile, *, beside: ConfigFile | None, huggingface_weights: bool) -> Encoder:
    """The config that `file` states. What it leaves open comes from the config that lies `beside` the weights."""
    family = file.family
    huggingface = file.is_huggingface or huggingface_weights
    inherited = {k: v for k, v in beside.stated_fields().items() if k in family.trained_fields} if beside else {}
    values = {**({} if huggingface else family.tf1_defaults), **inherited, **file.stated_fields()}

    if family.activation_field:
        written = values.get(family.activation_field, "gelu")
        values[family.activation_field] = _activation(written, file, beside, huggingface_weights)
    if huggingface_weights:
        values |= family.huggingface.implied_fields
    for field in dataclasses.fields(family.config_class):
        _check_field(file, field, values)
    try:
        return family.config_class(**values)
    except ValueError as error:  # fields that do not go together
        raise UserError(f"{file.path} {error}") from None


def config_file_content(config: Encoder, lower_case: bool) -> bytes:
    """With the vocabulary, this file makes a checkpoint beside it self-contained. The originals read it too."""
    family = FAMILIES[config.family]
    content = {**config.describe(), "do_lower_case": lower_case}
    if not family.telltale_keys:
        content["xltune_family"] = family.name
    if (key := family.activation_field) and content[key].startswith("gelu_"):
        content[key], content["gelu_form"] = content[key].split("_")
    return json_bytes(content)


def huggingface_content(config: Encoder) -> dict[str, Any]:
    """The keys of a Hugging Face config that describe the encoder."""
    family = FAMILIES[config.family]
    values = config.describe()
    if key := family.activation_field:
        values[key] = _HUGGINGFACE_ACTIVATIONS.get(values[key], values[key])
    content: dict[str, Any] = {"model_type": family.name}
    for field in dataclasses.fields(config):
        if (key := family.huggingface.keys.get(field.name, field.name)) and not field.metadata.get("own"):
            content[key] = float(values[field.name]) if field.type in (float, Rate) else values[field.name]
    return content


def json_bytes(content: Any) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _activation(written: Any, file: ConfigFile, beside: ConfigFile | None, huggingface_weights: bool) -> str:
    if written == "gelu":
        form = file.gelu_form() or (beside and beside.gelu_form()) or ("erf" if huggingface_weights else "tanh")
        if form not in ("tanh", "erf"):
            raise UserError(f'{file.path} sets gelu_form to {json.dumps(form)}. Use "tanh" or "erf".')
        return f"gelu_{form}"
    if str(written) not in _ACTIVATIONS:
        raise UserError(
            f"{file.path} sets {file.family.activation_field} to {json.dumps(written)}, which is not supported. "
            f"Use a model with one of: gelu, {', '.join(_ACTIVATIONS)}."
        )
    return _ACTIVATIONS[written]


def _check_field(file: ConfigFile, field: dataclasses.Field, values: dict[str, Any]) -> None:
    if field.name not in values:
        if field.default is dataclasses.MISSING:
            raise UserError(f"{file.path} lacks the key {field.name}. Add it, or set --{file.family.config_flag}.")
        return
    value = values[field.name]
    if field.type is bool:
        valid, expected = isinstance(value, bool), "true or false"
    elif field.type == AnyInt:
        valid, expected = type(value) is int, "a whole number"
    elif field.type is int:
        valid, expected = type(value) is int and value > 0, "a whole number above 0"
    elif field.type == Rate:
        valid, expected = type(value) in (int, float) and 0 <= value < 1, "a number from 0 to below 1"
    elif field.type is float:
        valid, expected = type(value) in (int, float) and 0 <= value < math.inf, "a number that is not negative"
    else:
        valid, expected = value in get_args(field.type), f"one of {', '.join(get_args(field.type))}"
    if not valid:
        raise UserError(f"{file.path} sets {field.name} to {json.dumps(value)}. It must be {expected}.")
