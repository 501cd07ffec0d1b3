"""A trained model or a plain encoder, ready for texts."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from data.batching import USUAL_LENGTH, Padding, SortedBatches, in_chunks, in_input_order
from data.cache import encode
from data.store import Store
from modeling.model import InferenceModel
from modeling.objectives.embedding import Embedder
from processors import Example, UserError, files
from processors.rows import cell_text
from xltune.engines.strategy import StrategyEngine
from xltune.model.calibrated import as_trained, warn_if_uncalibrated
from xltune.model.opening import Origin, open_origin, task_of_head, with_own_pooling
from xltune.model.selection import as_chosen
from xltune.model.text_model import TextModel, new_head
from xltune.model.trained import Trained
from xltune.model.warm_start import encoder_weights, no_trained_head
from xltune.settings.groups import ModelFlags
from xltune.storage.choice import outdated_results
from xltune.storage.run_folder import RunFolder
from xltune.storage.run_record import read_record
from xltune.training.model_fn import Compute

Texts = Iterable[str] | Iterable[tuple[str, str]]
_CHUNK, _CHUNK_TOKENS = 8192, 8192 * USUAL_LENGTH  # the most that are tokenised, and sorted by length, together
log = logging.getLogger("xltune")


class LoadedModel:
    """Each method takes a list of texts, or of (first, second) pairs, and keeps their order."""

    def __init__(self, folder: str, revision: str | None = None) -> None:
        path = files.without_end_separator(folder)
        parent, name = files.folder_of(path), files.name_of(path)
        if name in ("saved_model", "huggingface") and read_record(parent):
            folder = parent
        try:
            origin = as_chosen(open_origin(folder, ModelFlags(model_revision=revision)), ModelFlags())
        except UserError as error:
            raise UserError(str(error).replace("--init_checkpoint=", "")) from None
        if origin.record and origin.record.is_export:  # which may lie in a run that has moved on
            for sentence in outdated_results(RunFolder(files.folder_of(path)), only=folder):
                log.warning(sentence)
        self._origin, self._classifier = origin, _classifier(origin)
        self._network: InferenceModel
        if self._classifier:
            model = self._classifier.model
            self._backbone, self._network, self._weights = model.backbone, model.network, self._classifier.weights
        elif origin.weights:
            self._backbone = with_own_pooling(origin.backbone)
            self._network = Embedder(self._backbone.config)
            self._weights = encoder_weights(self._network.specs, origin.weights)
        else:
            raise no_trained_head(origin)
        one_device = tf.distribute.get_strategy()
        self._engine = StrategyEngine(one_device, one_device, Compute())
        # An empty run reads the weights now, since the folder may change.
        list(self._engine.predict(self._network, self._weights, []))

    @property
    def labels(self) -> list[str]:
        """In the order of the columns of `predict_proba`. Empty for regression, and for a plain encoder."""
        return list(self._classifier.model.task.labels) if self._classifier else []

    def predict(self, texts: Texts) -> list[Any]:
        """For each text a label, a score (regression) or a list of labels (multi-label)."""
        return self._trained.answers(self.logits(texts))

    def predict_proba(self, texts: Texts) -> np.ndarray:
        """[texts, labels]."""
        return self._trained.model.task.rules.probabilities(self.logits(texts))

    def logits(self, texts: Texts) -> np.ndarray:
        """[texts, labels], or [texts, 1] for regression."""
        return self._run(texts, "logits", self._trained.model.head.outputs)

    def embed(self, texts: Texts) -> np.ndarray:
        """[texts, width]: the pooled vector that the head reads. A plain encoder pools as it was made to."""
        return self._run(texts, "pooled", self._backbone.config.width)

    @property
    def _trained(self) -> Trained:
        if self._classifier is None:
            raise UserError(
                "This model has no trained head, so it can only `embed`. Load a fine-tuned run or an export."
            )
        return self._classifier

    def _run(self, texts: Texts, key: str, width: int) -> np.ndarray:
        if isinstance(texts, str) or hasattr(texts, "columns"):
            raise UserError("Pass a list of texts, such as [text] or a DataFrame's column, or a list of pairs.")
        backbone, parts = self._backbone, [np.zeros((0, width), np.float32)]
        size, chunk = 256 if backbone.is_student else 32, max(1, min(_CHUNK, _CHUNK_TOKENS // backbone.record_length))
        row_length = min(backbone.max_seq_length, USUAL_LENGTH)
        for examples in in_chunks(map(self._example, enumerate(texts)), chunk):
            store = Store([encode(examples, backbone.featurizer)[0]])
            batches = SortedBatches(store, size=size, padding=Padding(), row_length=row_length)
            outputs = self._engine.predict(self._network, self._weights, batches.batches())
            parts.append(in_input_order(outputs, len(store), [key])[key])
        return np.concatenate(parts)

    def _example(self, numbered: tuple[int, Any]) -> Example:
        number, item = numbered
        parts = list(item) if isinstance(item, tuple | list | np.ndarray) else [item]
        pairs = bool(self._classifier and self._classifier.model.task.pairs)
        allowed = (1 + pairs,) if self._origin.head else (1, 2)  # only a run says whether it was trained on pairs
        if len(parts) not in allowed or not all(isinstance(part, str) for part in parts):
            raise UserError(
                f"Item {number} is {item!r:.60}, but this model takes {'pairs of texts' if pairs else 'texts'}."
            )
        return Example(str(number), cell_text(parts[0]), cell_text(parts[1]) if len(parts) == 2 else None)


def _classifier(origin: Origin) -> Trained | None:
    task = origin.task or task_of_head(origin, None)
    if task is None:
        return None
    model = TextModel(origin.backbone, task, origin.head or new_head(origin.backbone, task))
    trained = as_trained(model, origin, origin.threshold)
    warn_if_uncalibrated(trained, origin.record)
    return trained
