"""The `huggingface` folder of an export, which Transformers or sentence-transformers reads."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from xltune.model.text_model import Backbone
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import write_huggingface
from xltune.modeling.network import Encoder
from xltune.processors import files
from xltune.processors.errors import CannotExpress
from xltune.runs.run_record import TOKENISING

log = logging.getLogger("xltune")


def export_classifier(folder: str, trained: Trained, values: Mapping[str, np.ndarray]) -> None:
    """Writes nothing, and says why, for a model that Transformers cannot express."""
    model, head = trained.model, trained.model.head
    if head.ngrams:
        log.warning(
            "The model has n-grams, so this export has no Hugging Face folder. To drop them from the run and get one, "
            "give its --output_dir with --do_train --nongrams --do_export. That trains nothing again."
        )
        return
    values = {**values, head.kernel: values[head.kernel] * head.scale}
    values[head.bias] = values[head.bias] * head.scale + np.array(head.offsets or 0, np.float32)
    names = dict(zip((model.head.kernel, model.head.bias), model.backbone.family.head_names(), strict=True))
    config = model.backbone.config.describe()
    if (summary := config.get("summary_type")) in ("first", "mean") and "pooling" not in config:
        log.warning("With --summary_type=%s, Transformers gives these logits only for unpadded batches.", summary)
    if model.backbone.truncation == "window":
        log.warning(
            "The Hugging Face export reads one window of %d tokens. For a longer text, average its windows' logits.",
            model.backbone.max_seq_length,
        )
    renamed = {names.get(name, name): value for name, value in values.items()}
    try:
        _write(folder, model.backbone, renamed, labels=model.task.labels, problem_type=model.task.rules.problem_type)
    except CannotExpress as error:
        log.warning("There is no Hugging Face folder in this export: %s", error)
        return
    added = {  # Transformers keeps these keys, but does not act on them
        "predict_threshold": np.array(trained.thresholds).tolist(),
        "reading": {name: getattr(model.backbone, name) for name in TOKENISING},
    }
    path = files.join(folder, "config.json")
    files.write_json(path, files.read_json(path) | added)


def export_encoder(folder: str, backbone: Backbone, weights: Mapping[str, np.ndarray]) -> None:
    _write(folder, backbone, weights)


def _write(folder: str, backbone: Backbone, weights: Mapping[str, np.ndarray], **head: Any) -> None:
    assert isinstance(backbone.config, Encoder)
    write_huggingface(
        folder,
        config=backbone.config,
        weights=weights,
        tokenizer=backbone.tokenizer,
        max_seq_length=backbone.max_seq_length,
        prompt=backbone.prompt,
        **head,
    )
