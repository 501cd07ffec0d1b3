"""`--do_predict`."""

import logging
import posixpath

from data.cache import Split
from xltune.results.predictions import write_predictions
from xltune.session import Session
from xltune.stages.evaluate import finite_outputs

log = logging.getLogger("xltune")


def predict_split(session: Session) -> Split:
    data = session.settings.data
    split = "test" if data.predict_file is not None else data.eval_split or session.backbone.defaults["eval_split"]
    if not data.eval_split and session.inputs.records("dev") and not session.inputs.has("test"):
        split = "dev"  # ready records have no test split
    return session.splits.get(split, "predict")


def predict(session: Session) -> None:
    settings, model, split = session.settings, session.model, predict_split(session)
    log.info("Predicting %s examples of %s with %s", f"{len(split.store):,}", split.store.name, session.weights.path)
    batches = session.sorted_batches(split.store, "predict_batch_size")
    logits = finite_outputs(session, model, session.weights, batches)["logits"]
    if session.workers.is_chief:
        write_predictions(
            settings.predict_dir,
            ids=split.ids(),
            logits=logits,
            task=model.task,
            family=model.backbone.family.name,
            threshold=settings.prediction.predict_threshold,
            separator=session.inputs.columns.get("label_separator", ","),
        )
    session.written["Predictions"] = posixpath.join(settings.predict_dir, "predictions.csv")
