"""`--do_predict`."""

import logging

from data.cache import Split
from processors import files
from xltune.evaluation.scorer import Scorer
from xltune.model.trained import Trained
from xltune.results.predictions import PREDICTIONS, write_predictions

log = logging.getLogger("xltune")


def predict(trained: Trained, split: Split, scorer: Scorer, *, folder: str, label_separator: str) -> str:
    """Returns the path of the predictions."""
    log.info("Predicting %s examples of %s with %s", f"{len(split.store):,}", split.store.name, trained.weights.path)
    logits = scorer.logits(trained, split.store)
    if scorer.workers.is_chief:
        write_predictions(folder, trained, split.ids(), logits, label_separator)
    return files.join(folder, PREDICTIONS)
