"""The simple models that a run has to beat, on the rows that it is scored on: TF-IDF and the frozen encoder."""

import dataclasses
import logging
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xltune.data.cache import Split
from xltune.linear.blocks import MOST_CHARACTERS, Features, most_tfidf_rows, tfidf
from xltune.linear.calibration import calibrate
from xltune.linear.out_of_fold import ONLY_TEACHES, out_of_fold, with_dev
from xltune.linear.solver import Labelled, unit_rows
from xltune.model.opening import Origin, with_flags
from xltune.processors import UserError, files
from xltune.processors.sampling import sample_by_size
from xltune.runs.kept_arrays import kept_path, read_arrays, write_arrays
from xltune.runs.texts import Texts
from xltune.scoring.verdict import Baseline
from xltune.settings.groups import ModelFlags
from xltune.training.evaluation import Scored
from xltune.training.frozen_vectors import FrozenVectors
from xltune.training.workers import Workers

log = logging.getLogger("xltune")

BASELINES = "baselines.json"
FROZEN_ENCODER = "Frozen encoder"

_CHEAP = 3e12  # tokens times parameters: about half a minute on two cores
_MOST_TOKENS = 1.5e6  # as long for a tiny encoder, whose parameters understate its cost
_FEWEST_ROWS_A_LABEL = 5  # of a sample that is worth scoring

Outputs = dict[str, np.ndarray]  # `logits` of the scored rows, and how many `rows` were fitted. Empty: no such baseline


@dataclass(frozen=True, kw_only=True)
class Start:
    """The encoder and the rows of a run that this call has trained. Later calls find its baseline kept."""

    origin: Origin
    train: Split
    vectors: FrozenVectors
    probe_rows: int | None

    @property
    def encoder(self) -> Origin:
        """It gives the mean of a text's tokens, unless the run's own gives a pair's product."""
        if self.origin.backbone.pools_by_product:
            return self.origin
        return dataclasses.replace(self.origin, backbone=with_flags(self.origin.backbone, ModelFlags(pooling="mean")))


def baselines(
    scored: Scored, texts: Texts, start: Start | None, folder: str, workers: Workers, seed: int, *, in_folds: bool
) -> list[Baseline]:
    """With `in_folds`, the scored rows are training rows, and the baselines use the model's own folds."""
    task, held = scored.outcome.task, scored.held
    if not (examples := scored.split.examples):
        return []
    try:
        train, total = sample_by_size(texts.stream("train"), MOST_CHARACTERS, seed)
    except UserError as error:
        log.info("There are no baselines without the training data. %s", error)
        return []
    if in_folds and len(train) < total:
        return []
    if not in_folds and len(train) > most_tfidf_rows(task):
        train = random.Random(seed).sample(train, most_tfidf_rows(task))
    folds = np.full(len(train), ONLY_TEACHES) if in_folds else with_dev(len(train), len(held.rows))
    if in_folds:
        folds[held.rows] = held.folds
    data = files.fingerprint(
        held.data, held.folds.tolist(), task.labels, [(e.text_a, e.text_b, e.label) for e in train]
    )

    own = scored.without_rule or scored.outcome

    def of_words() -> Outputs:
        block = tfidf(train, [] if in_folds else list(examples()), task)
        labelled = Labelled(task, task.rules.targets([example.label for example in train], task.labels))
        return {"logits": out_of_fold(block, labelled, folds), "rows": np.array(len(train))} if block else {}

    def kept(name: str, compute: Callable[[], Outputs], *, is_new: bool = False) -> list[Baseline]:
        outputs = read_arrays(path := kept_path(folder, "baseline", name, data))
        workers.wait()  # everyone has looked before the chief writes
        if (is_new or not outputs) and (outputs := compute()) and workers.is_chief:
            write_arrays(path, outputs)
        if not outputs:
            return []
        theirs = own.with_logits(outputs["logits"])
        if scored.trained.model.head.thresholds:  # or the model would win by those alone, where a class is rare
            theirs = dataclasses.replace(
                theirs, decisions=calibrate(task, theirs.logits, None, own.targets, None).guesses
            )
        return [Baseline.of(name, theirs, own, int(outputs["rows"]), total)]

    def of_encoder() -> Outputs:
        return _frozen_encoder(start, scored, folds if in_folds else None, seed) if start else {}

    found = kept("TF-IDF", of_words) + kept(FROZEN_ENCODER, of_encoder, is_new=bool(start))
    if workers.is_chief:
        files.write_json(files.join(folder, BASELINES), {"data": data, "baselines": [*map(dataclasses.asdict, found)]})
    return found


def _frozen_encoder(start: Start, scored: Scored, folds: np.ndarray | None, seed: int) -> Outputs:
    """Mean-pooled vectors of unit length into a linear model, if that is cheap."""
    origin, task, train, dev = start.origin, scored.outcome.task, start.train.store, scored.split.store
    if not origin.weights:
        return {}
    backbone = start.encoder.backbone
    tokens = min(_CHEAP / backbone.token_work, _MOST_TOKENS) - backbone.read_lengths(dev.lengths).sum()
    rows = start.probe_rows or int(tokens / backbone.read_lengths(train.lengths).mean())  # a probe needs them anyway
    if not start.probe_rows and rows < min(len(train), max(200, _FEWEST_ROWS_A_LABEL * len(task.labels))):
        return {}
    taught = train.sampled_rows(min(rows, most_tfidf_rows(task)), seed)
    stores = [train] if folds is not None else [train.subset(taught), dev]
    vectors = np.concatenate([start.vectors.of(start.encoder, store, pairs=task.pairs) for store in stores])
    block = Features(vectors if backbone.pools_by_product else unit_rows(vectors))  # a product's length has a meaning
    labelled = Labelled(task, stores[0].columns()["label_ids"])
    if folds is None:
        return {"logits": out_of_fold(block, labelled, with_dev(len(taught), len(dev))), "rows": np.array(len(taught))}
    return {"logits": out_of_fold(block, labelled, folds, taught), "rows": np.array(len(taught))}
