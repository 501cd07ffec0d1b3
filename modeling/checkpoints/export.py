"""Writes a model as a Hugging Face folder, without PyTorch or Transformers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from data.tokenizers.base import Tokenizer
from modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, huggingface_content, json_bytes
from modeling.checkpoints.safetensors_files import WEIGHTS_FILE
from modeling.checkpoints.vocabulary import TOKENIZER_CONFIG, TOKENIZER_FILE
from modeling.families import FAMILIES
from modeling.names import for_each_layer
from modeling.network import Encoder
from processors import UserError, files


def write_huggingface(
    folder: str,
    *,
    config: Encoder,
    weights: Mapping[str, np.ndarray],
    tokenizer: Tokenizer,
    max_seq_length: int,
    labels: Sequence[str] = (),
    problem_type: str | None = None,
) -> None:
    """Writes config, weights and tokenizer as a folder, which it replaces. Nothing is written for a refused model.

    `weights` has TF1 names, and any classifier head is in no task's scope. Other variables, such as optimiser slots,
    are left out. `labels` may be empty, as for regression.
    """
    family = FAMILIES[config.family]
    form, head_bias = family.huggingface, family.head_names()[1]
    is_classifier = head_bias in weights
    options, tensors = form.additions(config, is_classifier)
    tensors |= _tensors(config, weights, is_classifier)
    classes = (name for weight, name in form.head_classes.items() if weight in weights)
    options |= {"architectures": [next(classes, form.encoder_class)], "pad_token_id": tokenizer.id_of("pad") or 0}
    if is_classifier:
        options |= _head_options(len(weights[head_bias]), labels, problem_type)
    # Transformers' own tokenizer classes rebuild their rules, which differ from the originals' in places (long words,
    # final sigma, vowel signs). Its generic class runs the tokenizer.json as it is written.
    tokenizer_options = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "do_lower_case": tokenizer.lower_case,
        "model_max_length": max_seq_length,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        "padding_side": family.layout.padding_side,
        "split_special_tokens": is_classifier,  # [MASK] in a text is plain text, as it is to the originals
        "pad_token": tokenizer.tokens[0],
        **{f"{role}_token": token for role, token in tokenizer.special_tokens.items()},
    }
    contents = {
        HUGGINGFACE_CONFIG: json_bytes(huggingface_content(config) | options),
        TOKENIZER_FILE: tokenizer.as_library_tokenizer().to_str().encode(),
        TOKENIZER_CONFIG: json_bytes(tokenizer_options),
        tokenizer.file_name: tokenizer.vocabulary,
        WEIGHTS_FILE: safetensors.numpy.save(tensors, metadata={"format": "pt"}),
    }
    with files.replacing(folder) as temporary:
        for name, content in contents.items():
            files.write_bytes(files.join(temporary, name), content)


def _tensors(config: Encoder, weights: Mapping[str, np.ndarray], is_classifier: bool) -> dict[str, np.ndarray]:
    family = FAMILIES[config.family]
    layers = getattr(config, family.layers_field)
    needed = [name for name, spec in config.specs().items() if is_classifier or not spec.may_be_new]
    tensors: dict[str, np.ndarray] = {}
    for name, targets in for_each_layer(family.huggingface.names, layers):
        if name.tf1 not in weights:
            if name.tf1 in needed:
                raise UserError(f"The weights lack {name.tf1}. Export a whole checkpoint, with its own config.")
            continue
        value = np.asarray(weights[name.tf1], np.float32)
        if name.conversion == "stacked":
            values = [value] * layers if value.ndim == 2 else list(value)  # Tied biases have no layer axis.
        else:
            values = [value.T if name.conversion == "transposed" else value]
        if len(values) != len(targets):
            raise UserError(f"{name.tf1} has {len(values)} layers, and the config {layers}. Use the weights' config.")
        tensors.update(zip(targets, map(np.ascontiguousarray, values), strict=True))
    return tensors


def _head_options(outputs: int, labels: Sequence[str], problem_type: str | None) -> dict[str, Any]:
    names = list(labels) or [f"LABEL_{index}" for index in range(outputs)]
    if len(names) != outputs:
        raise UserError(f"The head has {outputs} outputs, but there are {len(names)} labels. Give the run's labels.")
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
        "problem_type": problem_type,
    }
