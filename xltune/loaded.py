"""A trained model or a plain encoder, ready for texts."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xltune import runtime
from xltune.explanation import Parts, Word, explain
from xltune.model.calibrated import as_trained, warn_if_uncalibrated
from xltune.model.in_process import Runner
from xltune.model.opening import Origin, open_origin, task_of_head, with_own_pooling
from xltune.model.selection import as_chosen
from xltune.model.text_model import Backbone, TextModel, new_head
from xltune.model.trained import Trained
from xltune.model.warm_start import encoder_weights, no_trained_head
from xltune.modeling.objectives.embedding import Embedder
from xltune.predictor.kinds.task_kind import Threshold
from xltune.processors import Task, UserError, files
from xltune.runs.choice import outdated_results
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import read_record
from xltune.settings.groups import ModelFlags

Texts = Iterable[str] | Iterable[tuple[str, str]]
log = logging.getLogger("xltune")


class LoadedModel:
    """Each method takes a list of texts, or of (first, second) pairs, and keeps their order.

    A pickle holds the whole model, so it opens without the folder.
    """

    def __init__(self, folder: str, revision: str | None = None) -> None:
        origin = open_folder(folder, revision)
        self._knows_pairs = bool(origin.head)  # only a run says whether it was trained on pairs
        if trained := classifier_of(origin):
            self._start(trained.model, trained.weights, trained.threshold)
        elif origin.weights:
            backbone = with_own_pooling(origin.backbone)
            self._start(backbone, encoder_weights(Embedder(backbone.config).specs, origin.weights), 0.0)
        else:
            raise no_trained_head(origin)

    @property
    def labels(self) -> list[str]:
        """In the order of the columns of `predict_proba`. Empty for regression, and for a plain encoder."""
        return list(self._model.task.labels) if self._model else []

    def predict(self, texts: Texts) -> list[Any]:
        """For each text a label, a score (regression) or a list of labels (multi-label)."""
        task, threshold = self._decision_rule()
        return task.rules.answers(task.rules.decide(self.logits(texts), threshold), task.labels)

    def predict_proba(self, texts: Texts) -> np.ndarray:
        """[texts, labels]."""
        return self._decision_rule()[0].rules.probabilities(self.logits(texts))

    def logits(self, texts: Texts) -> np.ndarray:
        """[texts, labels], or [texts, 1] for regression."""
        return self._outputs(texts, "logits", max(1, len(self._decision_rule()[0].labels)))

    def embed(self, texts: Texts) -> np.ndarray:
        """[texts, width]: the pooled vector that the head reads. A plain encoder pools as it was made to."""
        return self._outputs(texts, "pooled", self._runner.backbone.config.width)

    def explain(self, texts: Texts) -> list[list[Word]]:
        """For each text (word, weight) pairs, the weightiest first. Of a long text, only the words that matter most.

        A weight is how far the log odds of the prediction, or the predicted score, fall when the word is deleted.
        """
        task, threshold = self._decision_rule()
        return list(explain(self._items(texts), self._runner.logits, task.rules, threshold))

    def __getstate__(self) -> dict[str, Any]:
        backbone = self._runner.backbone
        return {
            "description": (self._model or backbone).describe(),
            "vocabulary": backbone.vocabulary,
            "weights": self._runner.weights(),
            "threshold": self._threshold,
            "knows_pairs": self._knows_pairs,
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        runtime.tensorflow()
        description, self._knows_pairs = state["description"], state["knows_pairs"]
        backbone = Backbone.described(description, state["vocabulary"])
        model = TextModel.described(description, backbone) if "task" in description else backbone
        self._start(model, state["weights"], state["threshold"])

    def _start(self, model: TextModel | Backbone, weights: Mapping[str, np.ndarray], threshold: float) -> None:
        self._model, self._threshold = model if isinstance(model, TextModel) else None, threshold
        if isinstance(model, TextModel):
            self._runner = Runner(model.backbone, model.network, weights)
        else:
            self._runner = Runner(model, Embedder(model.config), weights)

    def _decision_rule(self) -> tuple[Task, Threshold]:
        if self._model is None:
            raise UserError(
                "This model has no trained head, so it can only `embed`. Load a fine-tuned run or an export."
            )
        return self._model.task, self._model.thresholds(self._threshold)

    def _outputs(self, texts: Texts, key: str, width: int) -> np.ndarray:
        return np.concatenate([np.zeros((0, width), np.float32), *self._runner.outputs(self._items(texts), key)])

    def _items(self, texts: Texts) -> Iterator[Parts]:
        if isinstance(texts, str) or hasattr(texts, "columns"):
            raise UserError("Pass a list of texts, such as [text] or a DataFrame's column, or a list of pairs.")
        pairs = bool(self._model and self._model.task.pairs)
        for number, item in enumerate(texts):
            parts: list[Any] = list(item) if isinstance(item, tuple | list | np.ndarray) else [item]
            allowed = (1 + pairs,) if self._knows_pairs else (1, 2)
            if len(parts) not in allowed or not all(isinstance(part, str) for part in parts):
                wanted = "pairs of texts" if pairs else "texts"
                raise UserError(f"Item {number} is {item!r:.60}, but this model takes {wanted}.")
            yield parts


def open_folder(folder: str, revision: str | None = None) -> Origin:
    """The model that a run, an export or a hub name stands for."""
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
    return origin


def classifier_of(origin: Origin) -> Trained | None:
    """None for an encoder without a trained head."""
    task = origin.task or task_of_head(origin, None)
    if task is None:
        return None
    model = TextModel(origin.backbone, task, origin.head or new_head(origin.backbone, task))
    trained = as_trained(model, origin, origin.threshold)
    warn_if_uncalibrated(trained, origin.record)
    return trained
