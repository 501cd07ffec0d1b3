"""Writes a model as a Hugging Face folder, without PyTorch or Transformers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy

from xltune.data.tokenizers.tokenizer import PROMPT_PIECE, Tokenizer
from xltune.modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, huggingface_content, json_bytes
from xltune.modeling.checkpoints.safetensors_files import WEIGHTS_FILE
from xltune.modeling.checkpoints.sentence_transformers import module_files
from xltune.modeling.checkpoints.vocabulary import TOKENIZER_CONFIG, TOKENIZER_FILE
from xltune.modeling.families import FAMILIES
from xltune.modeling.network import Encoder
from xltune.modeling.weight_names import for_each_layer
from xltune.processors import UserError, files
from xltune.processors.errors import CannotExpress


def write_huggingface(
    folder: str,
    *,
    config: Encoder,
    weights: Mapping[str, np.ndarray],
    tokenizer: Tokenizer,
    max_seq_length: int,
    prompt: str = "",
    labels: Sequence[str] = (),
    problem_type: str | None = None,
) -> None:
    """Writes config, weights and tokenizer as a folder, which it replaces. Nothing is written for a refused model.

    `weights` has TF1 names, and any classifier head is in no task's scope. Other variables, such as optimiser slots,
    are left out. `labels` may be empty, as for regression. Transformers' classes have only the family's own pooling,
    so with another the folder is a sentence-transformers model whose last module is the head.

    `prompt` is the text of the tokenizer's prompt. The tokenizer.json adds it, so the folder's users do not.
    """
    family, contents = FAMILIES[config.family], {}
    form, (kernel, bias) = family.huggingface, family.head_names()
    options = _head_options(len(weights[bias]), labels, problem_type) if bias in weights else {}
    if config.pooling != "family":
        if config.pooler.tokens == "last":
            raise CannotExpress(f"sentence-transformers cannot pool by {family.title}'s <cls>. Serve the SavedModel.")
        if config.pooling == "product" and bias in weights:
            raise CannotExpress("sentence-transformers has no head for --pooling=product. Serve the SavedModel.")
        head = None
        if bias in weights:
            head = weights[kernel] if family.head_transposed else weights[kernel].T, weights[bias]
        contents = module_files(config, max_seq_length, head)
        weights = {name: weights[name] for name in weights if name not in (kernel, bias)}
    more_options, tensors = form.additions(config, bias in weights)
    tensors |= _tensors(config, weights, bias in weights)
    classes = (name for weight, name in form.head_classes.items() if weight in weights)
    options |= {"architectures": [next(classes, form.encoder_class)], "pad_token_id": tokenizer.id_of("pad") or 0}
    tokenizer_options = _tokenizer_options(config, tokenizer, max_seq_length, "id2label" in options)
    contents |= {
        HUGGINGFACE_CONFIG: json_bytes(options | huggingface_content(config) | more_options),
        WEIGHTS_FILE: safetensors.numpy.save(tensors, metadata={"format": "pt"}),
        TOKENIZER_CONFIG: json_bytes(tokenizer_options | ({PROMPT_PIECE: prompt} if prompt else {})),
        tokenizer.file_name: tokenizer.vocabulary,
        TOKENIZER_FILE: tokenizer.as_library_tokenizer().to_str().encode(),
    }
    with files.replacing(folder) as temporary:
        for name, content in contents.items():
            files.write_bytes(files.join(temporary, name), content)


def _tokenizer_options(config: Encoder, tokenizer: Tokenizer, max_length: int, is_classifier: bool) -> dict[str, Any]:
    # Transformers' own tokenizer classes rebuild their rules, which differ from the originals' in places (long words,
    # final sigma, vowel signs). Its generic class runs the tokenizer.json as it is written.
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "do_lower_case": tokenizer.lower_case,
        "model_max_length": max_length,
        "model_input_names": ["input_ids", *(["token_type_ids"] if config.reads_segments else []), "attention_mask"],
        "padding_side": FAMILIES[config.family].layout.padding_side,
        "split_special_tokens": is_classifier and not tokenizer.matches_special_tokens,
        "pad_token": tokenizer.tokens[0],
        **{f"{role}_token": token for role, token in tokenizer.special_tokens.items()},
    }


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
