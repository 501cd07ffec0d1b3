"""The end of training: n-grams, calibration, familiarity and the decision rule join the weights in one model folder."""

import dataclasses
import logging
from typing import Any

import numpy as np

from xltune.data.cache import Split
from xltune.linear.ngram_block import NGrams, affordable_rows, features_of
from xltune.linear.out_of_fold import out_of_fold
from xltune.linear.regions import fit_region
from xltune.model.model_folder import classifier_of, open_folder
from xltune.model.trained import Trained
from xltune.predictor.decision import Rule
from xltune.predictor.familiarity import Region
from xltune.predictor.table_model import TableModel
from xltune.processors import files
from xltune.runs.run_folder import RunFolder
from xltune.scoring.goals import check_goals
from xltune.scoring.held_out import HeldOut, further_split
from xltune.stages import Call
from xltune.training import finishing
from xltune.training.fine_tuning import FineTuning
from xltune.training.finishing import FittedNGrams, Folded
from xltune.training.further_heads import further_heads
from xltune.training.with_columns import with_columns

log = logging.getLogger("xltune")


def check_finish(call: Call) -> None:
    settings = call.settings
    if call.model and not call.plan.decides:
        check_goals(settings.decision, call.model.task, settings.prediction.predict_threshold)
    if call.training and call.splits and settings.has_familiarity and not settings.iterating.folds:
        call.splits.dev()  # which says how to get such rows, if there are none


def finish(call: Call, checkpoint: Trained | None, folded: Folded | None) -> Trained | None:
    """The run's finished model. If this call's flags have made it before, it stays as it is."""
    if not (checkpoint and call.training and call.splits) or call.summary.is_unfinished:
        return checkpoint
    settings, run = call.settings, RunFolder(call.settings.model_dir)
    assert run.record
    dev = call.splits.dev_with_unknown() if settings.has_familiarity and call.texts.has("dev") else None
    flags = [
        settings.calibrates,
        settings.model.ngrams,
        dataclasses.asdict(settings.decision),
        call.training.model.task.metric,
    ]
    inputs = [
        checkpoint.fingerprint,
        checkpoint.chosen_on,
        dev and dev.store.fingerprint,
        folded and folded.folds.tolist(),
    ]
    flags += ["compact"] if settings.control.compact else []
    inputs += _of_table(call, call.training, dev)
    made_from, earlier = files.fingerprint(flags, inputs), run.finished
    is_made = bool(earlier and earlier.record and earlier.record.made_from == made_from)
    call.engine.workers.wait()  # everyone has looked before the chief writes
    if is_made:
        return classifier_of(open_folder(run.path))

    trained = call.training.ended(checkpoint, call.training.all_rows)
    trained = dataclasses.replace(trained, rule=Rule(min_confidence=settings.decision.min_confidence))
    held, facts = {"train": folded.tested.held} if folded else {}, dict[str, Any]()
    if settings.has_familiarity:
        trained, held, facts = _from_held_out_rows(call, call.training, trained, folded)
    if call.is_chief:
        record = finishing.model_record(run.record, made_from=made_from, **facts)
        finishing.store_model(run.path, trained, record, held, call.splits.trained_rows)
    call.engine.workers.wait()
    return trained


def _of_table(call: Call, training: FineTuning, dev: Split | None) -> list[Any]:
    """What a model's feature columns and further targets are made from."""
    splits = [split.examples() for split in (training.split, dev) if call.texts.features and split and split.examples]
    values = (
        [call.texts.columns["feature_kinds"], [one.row.values for rows in splits for one in rows]] if splits else []
    )
    return values + ([training.further.fingerprint] if training.further else [])


def _from_held_out_rows(
    call: Call, training: FineTuning, trained: Trained, folded: Folded | None
) -> tuple[Trained, dict[str, HeldOut], dict[str, Any]]:
    """The folds calibrate if there are any. Also gives the fields that this adds to the model's record."""
    assert call.splits
    settings, region, facts = call.settings, _region(call, training, trained), dict[str, Any]()
    dev = call.splits.dev_with_unknown() if call.texts.has("dev") else None
    if folded:
        split, tested = "train", folded.tested
    else:
        assert dev
        split, tested = "dev", finishing.tested_on(trained, dev, region, call.scorer)
    fits_thresholds, features = "predict_threshold" not in settings.given, call.texts.features
    if settings.calibrates:
        ngrams = _ngrams(training, folded, dev) if settings.model.ngrams else None
        trained, tested, facts["ngram_share"] = finishing.calibrated(
            trained, tested, ngrams, fits_thresholds=fits_thresholds
        )
    if features:
        threshold = None if fits_thresholds else trained.threshold
        trained, tested, facts["worth"] = with_columns(
            trained, tested, training, None if folded else dev, features, threshold
        )
    trained, rows = finishing.familiar(trained, tested, region, settings.decision)
    held = {split: rows}
    if training.further:
        trained, of_further = _with_further_targets(call, training, trained, folded, rows)
        held |= of_further
    if folded and dev:
        held["dev"] = finishing.tested_on(trained, dev, None, call.scorer).held
    elif not dev:
        held |= _dev_rows_of_earlier_goal(call, trained)
    return finishing.with_goals(trained, held, settings.decision, must_be_met=False), held, facts


def _with_further_targets(
    call: Call, training: FineTuning, trained: Trained, folded: Folded | None, first: HeldOut
) -> tuple[Trained, dict[str, HeldOut]]:
    rows, task = training.further, trained.model.task
    assert rows
    if call.origin and _has_vectors_at_hand(call, training):
        encoder = dataclasses.replace(call.origin, backbone=trained.model.backbone)
        vectors = call.vectors.of(encoder, rows.store, pairs=task.pairs)
    else:
        vectors = call.scorer.vectors_of(trained, rows.store)
    widths = np.cumsum([max(1, len(one.labelled.task.labels)) for one in rows.targets])[:-1]
    of_folds = np.split(folded.further, widths, 1) if folded and folded.further is not None else None
    folds, features = rows.folds(folded.folds if folded else None), call.texts.features
    heads = further_heads(
        rows, vectors, folds, of_folds, (task, first), features, with_ngrams=call.settings.model.ngrams
    )
    table = dataclasses.replace(trained.table or TableModel(), further=tuple(target for target, _ in heads))
    return dataclasses.replace(trained, table=table), {further_split(n): held for n, (_, held) in enumerate(heads)}


def _has_vectors_at_hand(call: Call, training: FineTuning) -> bool:
    return training.is_linear and not call.plan.source_run


def _dev_rows_of_earlier_goal(call: Call, trained: Trained) -> dict[str, HeldOut]:
    """A goal may have come with a `--dev_file`, which this call does not name."""
    earlier = RunFolder(call.settings.model_dir).finished
    if not (
        earlier and call.settings.decision.needs_held_out_rows and (rows := HeldOut.stored_in(earlier.path).get("dev"))
    ):
        return {}
    model = classifier_of(open_folder(earlier.path))
    if model and model.logits_fingerprint == trained.logits_fingerprint and not trained.table:
        return {"dev": rows}
    log.warning("This is another model, so its cut-offs are picked on the folds. Give the goal its --dev_file again.")
    return {}


def _region(call: Call, training: FineTuning, trained: Trained) -> Region:
    store = training.split.store
    known = finishing.known_rows(trained, training.labelled.targets, call.settings.decision)
    if not (call.origin and _has_vectors_at_hand(call, training)):
        return finishing.region_of(trained, store, known, call.scorer)
    rows = finishing.region_rows(
        trained.model.backbone, store, np.intersect1d(known, training.probed_rows), are_at_hand=True
    )
    return fit_region(training.probe_block(call.origin, rows).values)


def _ngrams(training: FineTuning, folded: Folded | None, dev: Split | None) -> FittedNGrams:
    store, labelled = training.split.store, training.labelled
    rows = affordable_rows(store, labelled.task, training.flags.seed)
    block = NGrams.of(store if folded else store.subset(rows))
    lexicon, linear = block.fit(rows if folded else np.arange(len(rows)), labelled.at(rows))
    if folded:
        return FittedNGrams(lexicon, linear, out_of_fold(block, labelled, folded.folds, rows))
    assert dev
    return FittedNGrams(lexicon, linear, linear.logits(features_of(NGrams.of(dev.store).texts, lexicon)))
