"""The simple models that a run has to beat, on its own split: TF-IDF and the frozen encoder."""

import logging
import random

import numpy as np

from xltune.data.cache import Split
from xltune.linear.probe import frozen_vectors
from xltune.linear.solver import fit_linear, most_rows, unit_rows, usual_penalty
from xltune.linear.tfidf import MOST_CHARACTERS, tfidf_logits
from xltune.model.opening import Origin, with_flags
from xltune.model.warm_start import encoder_weights
from xltune.processors import Task, UserError, files
from xltune.processors.sampling import sample_by_size
from xltune.report import Baseline
from xltune.runs.plan.call_plan import Plan
from xltune.runs.texts import Texts
from xltune.scoring.verdict import read_baselines, write_baselines
from xltune.settings.groups import ModelFlags
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")
_CHEAP = 3e12  # tokens times parameters: about half a minute on two cores
_MOST_TOKENS = 1.5e6  # as long for a tiny encoder, whose parameters understate its cost
_FEWEST_ROWS_A_LABEL = 5  # of a sample that is worth scoring


def baselines(
    plan: Plan, task: Task, texts: Texts, dev: Split, start: tuple[Origin, Split] | None, scorer: Scorer
) -> list[Baseline]:
    """`start` is the encoder and the rows of a run that is about to begin. Later calls find its score stored."""
    folder, seed = plan.settings.output_dir, plan.fine_tuning.seed
    if not dev.examples:
        return []
    try:
        train, total = sample_by_size(texts.stream("train"), MOST_CHARACTERS, seed)
    except UserError as error:
        log.info("There are no baselines without the training data. %s", error)
        return []
    if len(train) > most_rows(task):
        if most_rows(task) < _FEWEST_ROWS_A_LABEL * len(task.labels):
            log.info("There are no baselines: with %s labels they would take too long.", f"{len(task.labels):,}")
            return []
        train = random.Random(seed).sample(train, most_rows(task))
    data = files.fingerprint(dev.store.fingerprint, task.labels, total, [(e.text_a, e.text_b, e.label) for e in train])
    found = None if start else read_baselines(folder, data)  # a new run may have another encoder
    scorer.workers.wait()  # everyone has looked before the chief writes
    if found is not None:
        return found

    targets, found = dev.store.columns()["label_ids"], []
    if (logits := tfidf_logits(train, list(dev.examples()), task)) is not None:
        found.append(Baseline(name="TF-IDF", rows=len(train), of_rows=total, scores=task.rules.score(logits, targets)))
    if start and (frozen := _frozen_encoder(*start, dev, task, scorer, plan.fine_tuning.probe_rows, seed)):
        scores = task.rules.score(frozen[0], targets)
        found.append(Baseline(name="Frozen encoder", rows=frozen[1], of_rows=total, scores=scores))
    if scorer.workers.is_chief:
        write_baselines(folder, data, found)
    return found


def _frozen_encoder(
    origin: Origin, train: Split, dev: Split, task: Task, scorer: Scorer, probe_rows: int | None, seed: int
) -> tuple[np.ndarray, int] | None:
    """Dev logits from mean-pooled vectors of unit length, and the rows that were fitted. None if that is not cheap."""
    if not origin.weights:
        return None
    is_product = origin.backbone.pools_by_product
    backbone = origin.backbone if is_product else with_flags(origin.backbone, ModelFlags(pooling="mean"))
    specs = backbone.config.specs()
    tokens = min(_CHEAP / backbone.token_work, _MOST_TOKENS) - backbone.read_lengths(dev.store.lengths).sum()
    rows = probe_rows or int(tokens / backbone.read_lengths(train.store.lengths).mean())  # a probe needs them anyway
    if not probe_rows and rows < min(len(train.store), max(200, _FEWEST_ROWS_A_LABEL * len(task.labels))):
        return None
    rows = min(rows, most_rows(task))
    sample, weights = train.store.subset(train.store.sampled_rows(rows, seed)), encoder_weights(specs, origin.weights)
    known, unknown = (
        frozen_vectors(backbone, weights, store, scorer, pairs=task.pairs) for store in (sample, dev.store)
    )
    if not is_product:  # whose length says how alike the texts are
        known, unknown = unit_rows(known), unit_rows(unknown)
    return fit_linear(known, sample.columns()["label_ids"], task, usual_penalty(task)).logits(unknown), len(sample)
