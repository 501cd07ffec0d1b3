"""Writes a model as a Hugging Face folder, without PyTorch or Transformers."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from modeling.checkpoints.config_files import HUGGINGFACE_CONFIG, huggingface_content
from modeling.checkpoints.export_tokenizer import tokenizer_files
from modeling.checkpoints.families import FAMILIES
from modeling.checkpoints.names import pairs
from modeling.checkpoints.safetensors_files import WEIGHTS_FILE
from modeling.checkpoints.storage import json_bytes
from modeling.checkpoints.vocabulary import parse_vocabulary
from modeling.configs import BertConfig, EncoderConfig, XLNetConfig
from processors import UserError

# Transformers' class for weights with a head: the first whose tensor is present.
_ARCHITECTURES = {
    "bert": (
        ("classifier.bias", "BertForSequenceClassification"),
        ("cls.seq_relationship.bias", "BertForPreTraining"),
        ("cls.predictions.bias", "BertForMaskedLM"),
    ),
    "xlnet": (("logits_proj.bias", "XLNetForSequenceClassification"), ("lm_loss.bias", "XLNetLMHeadModel")),
}


def write_huggingface(
    folder: str,
    *,
    config: EncoderConfig,
    weights: Mapping[str, np.ndarray],
    vocabulary: bytes,
    lower_case: bool,
    max_seq_length: int,
    labels: Sequence[str],
    problem_type: str | None,
) -> None:
    """Writes config, weights and tokenizer into a local folder. Nothing is written for a model that is refused.

    `weights` has TF1 names, and any classifier head is in no task's scope. Other variables, such as optimiser slots,
    are left out. `labels` may be empty, as for regression.
    """
    family = FAMILIES[config.family]
    is_classifier = family.head_bias in weights
    content = huggingface_content(config)
    if isinstance(config, XLNetConfig):
        content |= _xlnet_options(config, is_classifier)
    parsed = parse_vocabulary(family, vocabulary, "The vocabulary")
    files = tokenizer_files(
        family, parsed, lower_case=lower_case, max_seq_length=max_seq_length, literal_specials=is_classifier
    )
    tensors = _tensors(config, weights, is_classifier)

    heads = (architecture for tensor, architecture in _ARCHITECTURES[family.name] if tensor in tensors)
    content["architectures"] = [next(heads, "BertModel" if isinstance(config, BertConfig) else "XLNetModel")]
    content["pad_token_id"] = next((i for i, token in enumerate(parsed.tokens) if token in ("[PAD]", "<pad>")), 0)
    if is_classifier:
        content |= _head_options(len(weights[family.head_bias]), labels, problem_type)
    files[HUGGINGFACE_CONFIG] = json_bytes(content)

    try:
        os.makedirs(folder, exist_ok=True)
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        safetensors.numpy.save_file(tensors, os.path.join(folder, WEIGHTS_FILE), metadata={"format": "pt"})
        shutil.copymode(Path(folder, HUGGINGFACE_CONFIG), Path(folder, WEIGHTS_FILE))  # Its writer ignores the umask.
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot write to {folder}: {error}. Check its permissions and free space.") from None


def _tensors(config: EncoderConfig, weights: Mapping[str, np.ndarray], is_classifier: bool) -> dict[str, np.ndarray]:
    layers = getattr(config, FAMILIES[config.family].layers_field)
    needed, unused = {"encoder", "summary", "classifier"} if is_classifier else {"encoder"}, set()
    tensors: dict[str, np.ndarray] = {}
    if isinstance(config, XLNetConfig):
        # Only pretraining uses this, so fine-tuned checkpoints lack it; Transformers expects it all the same.
        tensors["transformer.mask_emb"] = np.zeros((1, 1, config.d_model), np.float32)
        if not config.use_summ_proj:
            unused.add("summary")
    for name, targets in pairs(config.family, layers):
        if name.part in unused:
            continue
        if name.tf1 not in weights:
            if name.part in needed:
                raise UserError(f"The weights lack {name.tf1}. Export a whole checkpoint, with its own config.")
            continue
        value = np.asarray(weights[name.tf1], np.float32)
        if name.layout == "stacked":
            values = [value] * layers if value.ndim == 2 else list(value)  # Tied biases have no layer axis.
        else:
            values = [value.T if name.layout == "transposed" else value]
        if len(values) != len(targets):
            raise UserError(f"{name.tf1} has {len(values)} layers, and the config {layers}. Use the weights' config.")
        tensors.update(zip(targets, map(np.ascontiguousarray, values), strict=True))
    return tensors


def _xlnet_options(config: XLNetConfig, is_classifier: bool) -> dict[str, Any]:
    if config.n_head * config.d_head != config.d_model:
        raise UserError(
            f"Transformers' XLNet needs n_head * d_head ({config.n_head} * {config.d_head}) to equal d_model "
            f"({config.d_model}). Serve this model as a SavedModel."
        )
    if config.summary_type == "attn" and is_classifier:
        raise UserError(
            "Transformers' XLNet has no --summary_type=attn. Train with last, or serve this model as a SavedModel."
        )
    return {
        "summary_type": "last" if config.summary_type == "attn" else config.summary_type,
        "summary_activation": "tanh" if config.use_summ_proj else "linear",
        "summary_last_dropout": float(config.dropout),
        "use_mems_eval": False,
    }


def _head_options(outputs: int, labels: Sequence[str], problem_type: str | None) -> dict[str, Any]:
    names = list(labels) or [f"LABEL_{index}" for index in range(outputs)]
    if len(names) != outputs:
        raise UserError(f"The head has {outputs} outputs, but there are {len(names)} labels. Give the run's labels.")
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
        "problem_type": problem_type,
    }
