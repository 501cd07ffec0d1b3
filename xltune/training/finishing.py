"""From a trained network and its outputs on held-out rows to a finished model. Teachers and students both come here."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xltune.data.cache import Split
from xltune.data.store import Store
from xltune.linear import regions
from xltune.linear.calibration import calibrate
from xltune.linear.solver import Linear
from xltune.model.model_folder import write_model
from xltune.model.opening import Origin
from xltune.model.text_model import WORK_A_MINUTE, Backbone
from xltune.model.trained import Trained
from xltune.model.warm_start import with_values
from xltune.predictor.familiarity import Region, all_signs
from xltune.predictor.ngrams import Lexicon
from xltune.predictor.table_model import TABLE_MODEL, TableModel
from xltune.processors import UserError, files
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import MODEL, RunRecord
from xltune.runs.written import writing_together
from xltune.scoring.goals import label_named, pick_further_rule, pick_rule
from xltune.scoring.held_out import HeldOut, further_split
from xltune.settings.groups import DecisionFlags
from xltune.training.scorer import Scorer

log = logging.getLogger("xltune")

_REGION_WORK, _FEWEST_REGION_ROWS = 0.3 * WORK_A_MINUTE, 200


@dataclass(frozen=True, kw_only=True)
class Tested:
    """A network's own outputs on rows that it did not learn from."""

    held: HeldOut
    signs: np.ndarray | None = None  # of familiarity, against a region that was made without each row


@dataclass(frozen=True)
class Folded:
    """The outputs of `--folds`."""

    start: Origin  # what the folds' models were trained from
    folds: np.ndarray  # of every training row
    tested: Tested
    further: np.ndarray | None = None  # the further targets' logits, side by side, if the folds were trained


@dataclass(frozen=True)
class FittedNGrams:
    lexicon: Lexicon
    linear: Linear
    held_out_logits: np.ndarray


def region_rows(backbone: Backbone, store: Store, rows: np.ndarray, *, are_at_hand: bool = False) -> np.ndarray:
    """As many of these training rows as it is cheap to get the vectors of."""
    affordable = _REGION_WORK / (backbone.token_work * backbone.read_lengths(store.lengths).mean())
    most = regions.MOST_ROWS if are_at_hand else int(np.clip(affordable, _FEWEST_REGION_ROWS, regions.MOST_ROWS))
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def region_of(trained: Trained, store: Store, rows: np.ndarray, scorer: Scorer) -> Region:
    sample = store.subset(region_rows(trained.model.backbone, store, rows))
    return regions.fit_region(scorer.vectors_of(trained, sample))


def tested_on(trained: Trained, split: Split, region: Region | None, scorer: Scorer) -> Tested:
    dev, outputs = split.store, scorer.of_rows(trained, split, "eval_batch_size", *(["pooled"] if region else []))
    held = HeldOut(
        data=dev.fingerprint,
        rows=np.arange(len(dev)),
        folds=np.zeros(len(dev), int),
        targets=dev.columns()["label_ids"],
        logits=outputs["logits"],
        guesses=trained.guesses(outputs["logits"]),
        familiarity=trained.decider.familiarity_of(outputs["logits"], outputs.get("pooled")),
    )
    return Tested(held=held, signs=region.signs(outputs["pooled"]) if region else None)


def calibrated(
    trained: Trained, tested: Tested, ngrams: FittedNGrams | None, *, fits_thresholds: bool
) -> tuple[Trained, Tested, float]:
    """The model with a temperature, thresholds, and n-grams if they help; its outputs; and the n-grams' factor."""
    task, head, held = trained.model.task, trained.model.head, tested.held
    threshold = None if fits_thresholds else trained.threshold
    found = calibrate(task, held.logits, ngrams.held_out_logits if ngrams else None, held.targets, threshold)
    blend, weights = found.blend, trained.weights
    offsets = blend.encoder * np.array(head.offsets or 0.0) + blend.offset + np.zeros(head.outputs)
    if ngrams and blend.ngrams:
        offsets += blend.ngrams * ngrams.linear.bias
        weights = with_values(weights, ngrams.lexicon.weights(blend.ngrams * ngrams.linear.kernel))
        head = dataclasses.replace(head, ngrams=len(ngrams.lexicon.keys))
    if ngrams:
        share = blend.ngrams / (blend.encoder + blend.ngrams)
        log.info("On held-out rows, n-grams %s.", f"help, and get {share:.0%} of the say" if share else "add nothing")
    head = dataclasses.replace(
        head, scale=blend.encoder * head.scale, offsets=offsets.tolist(), thresholds=found.thresholds
    )
    trained = dataclasses.replace(trained, model=dataclasses.replace(trained.model, head=head), weights=weights)
    held = dataclasses.replace(held, logits=found.logits, guesses=found.guesses)
    return trained, dataclasses.replace(tested, held=held), blend.ngrams


def familiar(trained: Trained, tested: Tested, region: Region, goals: DecisionFlags) -> tuple[Trained, HeldOut]:
    """The model with familiarity, and its held-out rows with theirs."""
    assert tested.signs is not None
    task, held = trained.model.task, tested.held
    known = np.array([label != label_named(goals.unknown_label, task) for label in task.labels or ("",)])
    rows = known_rows(trained, held.targets, goals)
    familiarity = regions.fit_familiarity(region, tested.signs[rows], held.logits[rows], known)
    of_rows = familiarity.of_signs(all_signs(tested.signs, held.logits, known))
    return dataclasses.replace(trained, familiarity=familiarity), dataclasses.replace(held, familiarity=of_rows)


def known_rows(trained: Trained, targets: np.ndarray, goals: DecisionFlags) -> np.ndarray:
    """The places of the rows that belong to a class of the model's other than the unknown one."""
    task = trained.model.task
    if (classes := task.rules.classes(targets)) is None:
        return np.arange(len(targets))
    unknown = label_named(goals.unknown_label, task)
    is_known = np.array([*(label != unknown for label in task.labels), False])[classes]
    return np.flatnonzero(is_known) if is_known.any() else np.arange(len(targets))


def with_goals(trained: Trained, held: Mapping[str, HeldOut], goals: DecisionFlags, *, must_be_met: bool) -> Trained:
    """A call that has just trained keeps its model when a goal is out of reach. That model then answers no row.

    Dev rows, which are the more like later traffic, give the cut-offs if there are any.
    """
    picked = pick_rule(goals, trained.model.task, trained.model.head.thresholds, held.get("dev") or held["train"])
    unmet, table = picked.unmet, trained.table
    if table:
        rules = [pick_further_rule(goals, one, held[further_split(number)]) for number, one in enumerate(table.further)]
        further = (dataclasses.replace(one, rule=own.rule) for one, own in zip(table.further, rules, strict=True))
        unmet, table = (
            [*unmet, *(one for own in rules for one in own.unmet)],
            dataclasses.replace(table, further=tuple(further)),
        )
    for sentence in unmet:
        if must_be_met:
            raise UserError(f"{sentence} Give that target, or label more rows. The model is unchanged.")
        log.warning("%s Until it gets such a target, which takes seconds, the model hands every row over.", sentence)
    return dataclasses.replace(trained, rule=picked.rule, table=table)


def store_model(
    run: str, trained: Trained, record: RunRecord, held: Mapping[str, HeldOut], trained_rows: np.ndarray
) -> None:
    """Swaps the model in as the run's own, with its outputs on the held-out rows of each split."""
    with writing_together(files.join(run, MODEL), instead_of=["*"]) as scratch:
        write_model(scratch, trained, record, trained_rows)
        if record.flags.get("compact"):
            from xltune.export.onnx_beside import write_onnx_beside  # ONNX is slow to import

            write_onnx_beside(scratch, trained, files.join(run, MODEL))
        for split, rows in held.items():
            rows.write(scratch, split)


def stored_held_out(run: str, trained: Trained) -> dict[str, HeldOut]:
    """What `store_model` kept, if `trained` is the run's finished model. A cut-off of one call may differ."""
    folder = RunFolder(run).finished
    if not (folder and folder.record):
        return {}
    rule = dataclasses.replace(trained.rule, min_confidence=folder.record.decision.get("min_confidence"))
    table = (
        trained.table and TableModel.from_bytes(files.read_bytes(folder.file(TABLE_MODEL)))
        if folder.record.table_sha256
        else None
    )
    is_same = dataclasses.replace(trained, rule=rule, table=table).fingerprint == folder.record.fingerprint
    return HeldOut.stored_in(folder.path) if is_same else {}


def model_record(run: RunRecord, **fields: object) -> RunRecord:
    """What a finished model says of the run that made it."""
    facts = {"hub": run.hub, "flags": run.flags, "columns": run.columns, "held_out": run.held_out}
    return RunRecord(model={}, **facts | fields)  # type: ignore[arg-type]
