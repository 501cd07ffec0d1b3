"""`--folds`: for each training row, the outputs of a model that was trained like the run's, but without that row."""

import contextlib
import dataclasses
import logging
import math

import numpy as np

from xltune import console
from xltune.linear.blocks import Vectors
from xltune.linear.out_of_fold import LINEAR_FOLDS, ONLY_TEACHES, fold_numbers, out_of_fold, sides
from xltune.linear.regions import fit_region
from xltune.model.opening import Origin
from xltune.model.trained import Trained
from xltune.model.untrained import starting_model, untrained_encoder
from xltune.processors import UserError, files
from xltune.runs.kept_arrays import kept_path, read_arrays, write_arrays
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord, read_record
from xltune.runs.trained_rows import row_digests, rows_trained_on
from xltune.scoring.held_out import HeldOut
from xltune.stages import Call
from xltune.training.fine_tuning import FineTuning
from xltune.training.finishing import Folded, Tested, known_rows, region_of, region_rows
from xltune.training.fit import Run, fit

log = logging.getLogger("xltune")

_MOST_SEEN = 0.2  # if the starting model has learnt a larger share of the rows, the rest would make a poor test


def check_folds(call: Call) -> None:
    if call.settings.iterating.folds and call.training and call.origin:
        _start_and_folds(call, call.training, _start_of_run(call, call.origin))


def cross_validate(call: Call, origin: Origin | None, trained: Trained | None) -> Folded | None:
    if not (call.settings.iterating.folds and call.training and origin and trained) or call.summary.is_unfinished:
        return None
    training, record = call.training, read_record(call.settings.model_dir)
    assert record
    origin = _start_of_run(call, origin)
    start, fine_folds = _start_and_folds(call, training, origin)
    folds = np.where(fine_folds == ONLY_TEACHES, ONLY_TEACHES, fine_folds % call.settings.iterating.folds)
    known = known_rows(trained, training.labelled.targets, call.settings.decision)
    made_from = [record.identity, record.steps, record.select_checkpoint, folds.tolist(), len(known)]
    made_from.append(call.settings.has_familiarity)
    made_from += [training.further.fingerprint] if training.further else []
    of_further = []  # each fold's is 0 outside it
    found: dict[str, np.ndarray] = {
        "logits": np.zeros((len(folds), training.model.head.outputs), np.float32),
        "signs": np.zeros((len(folds), 2)),
    }
    for number, (outside, inside) in enumerate(sides(folds), 1):
        path = kept_path(call.settings.output_dir, f"fold-{number}", made_from)
        if not (outputs := read_arrays(path)):
            with console.quiet():
                of_fold = _linear_fold if training.is_linear else _trained_fold
                outputs = of_fold(call, training, start, outside, inside, np.intersect1d(outside, known), fine_folds)
            write_arrays(path, outputs)
            if not training.is_linear:
                log.info("Trained fold %d of %d", number, folds.max() + 1)
        of_further += [outputs.pop("further")] if "further" in outputs else []
        for name, values in outputs.items():
            found[name][inside] = values
    rows = np.flatnonzero(folds != ONLY_TEACHES)
    if (fine_folds != folds).any():
        found["logits"][rows] += _gain_from_more_rows(training, start, folds, fine_folds)
    if start is not origin and call.settings.has_familiarity:
        _adapt_to_own_encoder(call, training, trained, found, folds, known)
    held = HeldOut(
        data=training.split.store.fingerprint,
        rows=rows,
        digests=row_digests(training.split)[rows],
        folds=fine_folds[rows],
        targets=training.labelled.targets[rows],
        logits=found["logits"][rows],
        guesses=trained.guesses(found["logits"][rows]),
    )
    return Folded(
        start, fine_folds, Tested(held=held, signs=found["signs"][rows]), np.sum(of_further, 0) if of_further else None
    )


def _start_of_run(call: Call, origin: Origin) -> Origin:
    """A later call that names no model has opened the run's own checkpoint."""
    if call.plan.source and call.plan.source.is_own_run:
        with contextlib.suppress(UserError):  # it is gone
            return _with_backbone_of(origin, starting_model(call.plan.run_flags))
    return origin


def _start_and_folds(call: Call, training: FineTuning, origin: Origin) -> tuple[Origin, np.ndarray]:
    """No fold may be tested on rows that its starting weights have learnt.

    Where a probe is fine-tuned, each fold is divided further for the linear models, which are cheap to fit again.
    """
    settings, split, count = call.settings, training.split, call.settings.iterating.folds or 0
    if call.plan.run_flags.get("do_pretrain") or files.is_folder(settings.pretrained_dir):
        raise UserError(
            "This run was pretrained on its own texts, so --folds could not keep rows from it. Leave it out."
        )
    if not split.examples:
        raise UserError("--folds needs texts, and ready records hold none. Give --train_file.")
    is_seen = np.isin(row_digests(split), rows_trained_on(origin.weights))
    if is_seen.mean() > _MOST_SEEN:
        try:
            origin = _with_backbone_of(origin, untrained_encoder(call.plan.run_flags))
            is_seen = np.isin(row_digests(split), rows_trained_on(origin.weights))
        except UserError as error:
            log.info("The folds can test only the %s rows that are new. %s", f"{(~is_seen).sum():,}", error)
    folds = np.full(len(is_seen), ONLY_TEACHES)
    is_corrected = (training.flags.probe_rows or 0) >= len(folds) and not training.is_linear and count > 1
    parts = count * math.ceil(LINEAR_FOLDS / count) if is_corrected else count
    folds[~is_seen] = fold_numbers(
        (one for one, seen in zip(split.examples(), is_seen, strict=True) if not seen), parts, training.flags.seed
    )
    if folds.max() + 1 < count:
        raise UserError(
            f"--folds={count} is more than the {folds.max() + 1} different texts, or groups, that can be tested. "
            "Give fewer folds, more rows or a --dev_file."
        )
    return origin, folds


def _gain_from_more_rows(training: FineTuning, start: Origin, folds: np.ndarray, fine_folds: np.ndarray) -> np.ndarray:
    """A fold's model lacks up to half of the rows, so it is worse than the run's. A probe shows what they would add."""
    block = training.probe_block(start, training.all_rows)
    return out_of_fold(block, training.labelled, fine_folds) - out_of_fold(block, training.labelled, folds)


def _adapt_to_own_encoder(
    call: Call,
    training: FineTuning,
    trained: Trained,
    found: dict[str, np.ndarray],
    folds: np.ndarray,
    known: np.ndarray,
) -> None:
    """The folds began from another encoder than the run, whose vectors lie otherwise and whose logits are larger.

    Its logits are measured on rows that it has learnt, so the calibration errs towards doubt.
    """
    task, store = training.model.task, training.split.store
    outputs = call.scorer.of_model(training.ended(trained, training.all_rows), store, "predict_batch_size", "pooled")
    for outside, inside in sides(folds):
        region = fit_region(outputs["pooled"][np.intersect1d(outside, known)])
        found["signs"][inside] = region.signs(outputs["pooled"][inside])
    own, theirs = (task.rules.without_shared_part(one["logits"]).std() for one in (outputs, found))
    found["logits"] *= own / theirs if task.labels and theirs else 1


def _with_backbone_of(origin: Origin, other: Origin) -> Origin:
    return dataclasses.replace(other, backbone=origin.backbone)


def _linear_fold(
    call: Call,
    training: FineTuning,
    start: Origin,
    outside: np.ndarray,
    inside: np.ndarray,
    known: np.ndarray,
    fine_folds: np.ndarray,
) -> dict[str, np.ndarray]:
    block, store = training.probe_block(start, training.all_rows), training.split.store
    folds = np.where(np.isin(training.all_rows, inside), 0, ONLY_TEACHES)
    region = fit_region(block.values[region_rows(start.backbone, store, known, are_at_hand=True)])
    logits = out_of_fold(block, training.labelled, folds, training.probed_rows)
    return {"logits": logits, "signs": region.signs(block.values[inside])}


def _trained_fold(
    call: Call,
    training: FineTuning,
    start: Origin,
    outside: np.ndarray,
    inside: np.ndarray,
    known: np.ndarray,
    fine_folds: np.ndarray,
) -> dict[str, np.ndarray]:
    model, store, control = training.model, training.split.store, call.settings.control
    evaluation = training.evaluation if control.judges_checkpoints else None
    control = dataclasses.replace(control, stop_after_steps=None, max_save=1)
    with files.scratch_folder(call.settings.model_dir) as scratch, files.guarded_by(None):
        record = RunRecord(model=model.describe(), identity=training.identity(), select_metric=training.select_metric)
        run = Run(
            "Training",
            training.job(outside),
            model.backbone,
            record,
            lambda: training.start(start, outside),
            evaluation,
        )
        fit(run, folder := RunFolder(scratch), control, call.engine, call.scorer)
        weights = folder.selected()
        assert weights
        trained = training.ended(Trained(model, weights), outside)
        outputs = call.scorer.of_model(trained, store.subset(inside), "predict_batch_size", "pooled")
        signs = np.zeros((len(inside), 2))
        if call.settings.has_familiarity:
            signs = region_of(trained, store, known, call.scorer).signs(outputs["pooled"])
        found = {"logits": outputs["logits"], "signs": signs}
        if further := training.further:
            vectors = Vectors(call.scorer.vectors_of(trained, further.store))
            is_inside = np.isin(further.folds(fine_folds), fine_folds[inside])
            found["further"] = np.hstack(
                [one.out_of_fold(vectors, np.where(is_inside, 0, ONLY_TEACHES)) for one in further.targets]
            )
    return found
