"""A probe: a linear head fitted on the vectors of an encoder that has not been fine-tuned."""

import numpy as np
import scipy

from xltune.data.store import Store
from xltune.linear.solver import Linear, fit_linear, most_rows, unit_rows
from xltune.model.text_model import Backbone
from xltune.modeling.checkpoints import Weights
from xltune.modeling.objectives.embedding import Embedder
from xltune.processors import Task
from xltune.training.scorer import Scorer

_FOLDS = 3
_COSINE_SCALE = 20.0  # from a cosine to a logit, until calibration finds a better one


def frozen_vectors(backbone: Backbone, weights: Weights, store: Store, scorer: Scorer, *, pairs: bool) -> np.ndarray:
    batches = scorer.batches(store, backbone, "predict_batch_size", 32)
    embedder = Embedder(backbone.config, backbone.parts(pairs=pairs))
    return scorer.outputs(embedder, weights, batches, ("pooled",))["pooled"]


def fit_probe(
    vectors: np.ndarray, targets: np.ndarray, task: Task, weights: np.ndarray | None = None, start: Linear | None = None
) -> Linear:
    """Encoders differ in how far apart they put texts, so the penalty applies to centred vectors of length about 1.

    With a `start`, it applies to the change from that.
    """
    centre = vectors.mean(0)
    radius = float(np.sqrt(np.square(vectors - centre).sum(1).mean())) or 1.0
    # Telling many classes apart takes larger weights than telling two.
    inverse_penalty = 3.0 if task.rules.several_labels else float(np.clip(len(task.labels) / 2, 1, 30))
    if len(vectors) > most_rows(task) and not task.rules.several_labels:
        fitted = _class_means(vectors - centre, targets, len(task.labels))
    else:
        known = start.logits(vectors) if start else 0.0
        fitted = fit_linear((vectors - centre) / radius, targets, task, inverse_penalty, weights, known)
        if start:
            fitted = Linear(fitted.kernel + start.kernel * radius, fitted.bias + start.logits(centre))
    return Linear(fitted.kernel / radius, fitted.bias - centre @ fitted.kernel / radius)


def _class_means(vectors: np.ndarray, targets: np.ndarray, classes: int) -> Linear:
    """For thousands of classes, where a regression could not afford a row of each: the nearest mean, by angle."""
    sums = np.zeros((classes, vectors.shape[1]), np.float32)
    np.add.at(sums, targets, vectors)
    return Linear(_COSINE_SCALE * unit_rows(sums).T, np.zeros(classes, np.float32))


def probe_loss(vectors: np.ndarray, targets: np.ndarray, task: Task) -> float:
    """The cross-validated loss of a probe, at its best temperature. It ranks encoders more steadily than accuracy."""
    folds = np.zeros(len(targets), int)
    folds[np.argsort(targets.reshape(len(targets), -1).sum(1), kind="stable")] = np.arange(len(targets)) % _FOLDS
    logits = np.zeros((len(targets), max(1, len(task.labels))))
    for fold in range(_FOLDS):
        held = folds == fold
        logits[held] = fit_probe(vectors[~held], targets[~held], task).logits(vectors[held])

    def loss(scale: float) -> float:
        return float(task.rules.losses_and_slopes(logits * scale, targets)[0].mean())

    return scipy.optimize.minimize_scalar(loss, bounds=(0.3, 5), options={"xatol": 0.02}).fun
