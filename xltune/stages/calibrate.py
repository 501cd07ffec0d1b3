"""`--calibrate` and `--ngrams`: what the dev rows add to a model once it is trained."""

import logging

import numpy as np

from xltune.data.cache import Split
from xltune.linear.blend import fit_blend, fit_thresholds
from xltune.linear.token_ngrams import fit_ngrams
from xltune.model.calibrated import calibrated, uncalibrated, write_ngrams
from xltune.model.trained import Trained
from xltune.runs.plan.call_plan import Plan
from xltune.runs.run_folder import RunFolder
from xltune.training.scorer import Scorer
from xltune.training.weighting import example_weights

log = logging.getLogger("xltune")


def calibrate(plan: Plan, trained: Trained, train: Split, dev: Split, scorer: Scorer) -> Trained:
    """Stores the result in the run folder, where it holds for this checkpoint."""
    settings, folder = plan.settings, RunFolder(plan.settings.model_dir)
    assert folder.record
    made_from = {"step": trained.step, "dev": dev.store.fingerprint, "tried_ngrams": bool(settings.model.ngrams)}
    is_done = made_from.items() <= folder.record.calibration.items()
    scorer.workers.wait()  # everyone has looked before the chief writes
    if is_done:
        return trained

    plain, task = uncalibrated(trained, folder.record), trained.model.task
    head, targets, encoder_logits = plain.model.head, dev.store.columns()["label_ids"], scorer.logits(plain, dev.store)
    ngrams = ngram_logits = None
    if settings.model.ngrams:
        weights = example_weights(train.store.columns(), task, balanced=bool(plan.fine_tuning.class_weights))
        ngrams = fit_ngrams(train.store, task, weights, plan.fine_tuning.seed)
        ngram_logits = ngrams.logits(dev.store)
    blend = fit_blend(task.rules, encoder_logits, ngram_logits, targets)
    ngrams = ngrams if blend.ngrams else None
    offsets = blend.encoder * np.array(head.offsets or 0.0) + blend.offset + np.zeros(head.outputs)
    changes = {
        "scale": blend.encoder * head.scale,
        "offsets": (offsets + blend.ngrams * ngrams.linear.bias if ngrams else offsets).tolist(),
        "ngrams": len(ngrams.keys) if ngrams else 0,
    }
    if task.rules.several_labels and "predict_threshold" not in settings.given:
        changes["thresholds"] = fit_thresholds(blend.logits(encoder_logits, ngram_logits), targets)
    if settings.model.ngrams:
        share = blend.ngrams / (blend.encoder + blend.ngrams)
        log.info(
            "On the dev rows, the n-grams %s.",
            f"help, and get {share:.0%} of the say in each answer" if share else "add nothing",
        )

    if scorer.workers.is_chief:
        checksum = write_ngrams(folder.path, ngrams.weights(blend.ngrams)) if ngrams else None
        folder.record.calibration = made_from | {"head": changes, "ngrams_sha256": checksum}
        folder.write_record()
    scorer.workers.wait()
    return calibrated(plain, RunFolder(folder.path).record)
