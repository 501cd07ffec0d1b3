"""The `huggingface` folder of an export, which Transformers reads."""

import logging
import tempfile
from collections.abc import Mapping

import numpy as np

from modeling.checkpoints import write_huggingface
from processors import UserError, files
from xltune.model.opening import UNSCOPED
from xltune.model.text_model import Backbone, TextModel

log = logging.getLogger("xltune")


def export_classifier(folder: str, model: TextModel, values: Mapping[str, np.ndarray]) -> None:
    """Writes nothing, and says why, for a model that Transformers cannot express."""
    family, head = model.backbone.family, model.head
    names = {head.kernel: family.head_kernel.format(scope=UNSCOPED), head.bias: family.head_bias.format(scope=UNSCOPED)}
    if (summary := getattr(model.backbone.config, "summary_type", None)) in ("first", "mean"):
        log.warning("With --summary_type=%s, Transformers gives these logits only for unpadded batches.", summary)
    renamed = {names.get(name, name): value for name, value in values.items()}
    with files.writing(folder), tempfile.TemporaryDirectory() as local:
        try:
            _write(local, model.backbone, renamed, model.task.labels, model.task.rules.problem_type)
        except UserError as error:
            log.warning("There is no Hugging Face folder in this export: %s", error)
            return
        with files.replacing(folder) as temporary:
            files.copy(local, temporary)


def export_encoder(folder: str, backbone: Backbone, weights: Mapping[str, np.ndarray]) -> None:
    with files.replacing(folder) as temporary, tempfile.TemporaryDirectory() as local:
        _write(local, backbone, weights, (), None)
        files.copy(local, temporary)


def _write(
    local: str, backbone: Backbone, weights: Mapping[str, np.ndarray], labels: tuple[str, ...], problem_type: str | None
) -> None:
    write_huggingface(
        local,
        config=backbone.config,  # type: ignore[arg-type]  # never a student's
        weights=weights,
        vocabulary=backbone.vocabulary,
        lower_case=backbone.lower_case,
        max_seq_length=backbone.max_seq_length,
        labels=labels,
        problem_type=problem_type,
    )
