"""A goal, such as `--target_accuracy`, for a finished run: a new model with the same weights, without training."""

import contextlib
import dataclasses
import logging

from xltune.model.model_folder import as_trained, classifier_of, open_folder, warn_if_unfinished
from xltune.model.selection import select
from xltune.model.trained import Trained
from xltune.processors import UserError, files
from xltune.runs.locks import locked
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import TOKENISING, read_record
from xltune.scoring.goals import GOALS, check_goals
from xltune.scoring.held_out import HeldOut
from xltune.settings.groups import DecisionFlags
from xltune.settings.parsing import with_fallback
from xltune.stages import Call
from xltune.training import finishing
from xltune.training.further_scores import further_held_out

log = logging.getLogger("xltune")


def check_decide(call: Call) -> None:
    settings, run = call.settings, RunFolder(call.settings.model_dir)
    if call.training and call.plan.selection.path and files.exists(f"{call.plan.selection.path}.index"):
        _named_checkpoint(call)  # refuses a checkpoint of another kind before training, not after
    if call.trained:
        check_same_model(call.trained)
    if call.plan.decides and call.trained:
        if not run.record or run.record.is_finished_model:
            raise UserError(
                f"{settings.model_dir} is not a run's folder, so it has no held-out rows. Give the goal to the run."
            )
        _check_is_model_of(run.path, call.trained)


def check_same_model(trained: Trained) -> None:
    """A flag of one call must not change the checkpoint or the outputs that a model's cut-offs were picked on."""
    run = RunFolder(files.folder_of(trained.weights.path))
    record = (run.finished or run).record
    if record and record.decision.keys() - {"min_confidence", "familiarity_sha256"}:
        _check_is_model_of(run.path, trained)


def _check_is_model_of(folder: str, trained: Trained) -> None:
    own = classifier_of(open_folder(folder))
    if not own or own.fingerprint != trained.fingerprint:
        raise UserError(
            "Cut-offs hold only for the checkpoint, length and threshold that they are picked with. Leave out the "
            "flags that change those, or train with them."
        )


def decide(call: Call, trained: Trained | None) -> Trained | None:
    if not (call.plan.decides and trained and call.splits):
        return trained
    settings, run = call.settings, RunFolder(call.settings.model_dir)
    assert run.record
    _check_is_model_of(run.path, trained)  # --eval_all_ckpt may have picked another
    record = run.finished.record if run.finished and run.finished.record else finishing.model_record(run.record)
    stated = {name: settings.given[name] for name in GOALS if name in settings.given}
    others = {name: value for name, value in record.flags.items() if name not in stated}
    flags = with_fallback({name: value for name, value in stated.items() if value}, others)
    goals = DecisionFlags(**{name: flags[name] for name in GOALS if name in flags})
    check_goals(goals, trained.model.task, trained.threshold)
    trained, held = _held_out_rows(call, trained, run, goals)
    trained = finishing.with_goals(trained, held, goals, must_be_met=True)
    call.engine.workers.wait()  # everyone has read the old model before the chief replaces it
    if call.is_chief:
        is_locked = len(files.distinct([settings.output_dir, run.path])) == 1
        with contextlib.nullcontext() if is_locked else locked(run.path):
            record = dataclasses.replace(record, flags=flags, made_from=None)
            finishing.store_model(run.path, trained, record, held, call.splits.trained_rows)
            kept = {name: value for name, value in run.record.flags.items() if name not in GOALS}
            run.record.flags = kept | {name: flags[name] for name in GOALS if name in flags}
            run.write_record()
    call.engine.workers.wait()
    log.info("%s has a new model, with the same weights.", run.path)
    return classifier_of(open_folder(run.path))


def for_this_call(call: Call, trained: Trained | None) -> Trained | None:
    """With the flags that hold for one call, and leave the run's model as it is."""
    if not trained:
        return None
    if call.training and call.plan.selection.path:
        trained = _named_checkpoint(call)
    if not call.training:
        check_same_model(trained)
    if not call.training or call.plan.selection.path or call.summary.is_unfinished:
        warn_if_unfinished(trained, read_record(files.folder_of(trained.weights.path)))
    return trained.with_min_confidence(call.settings.decision.min_confidence)


def _held_out_rows(
    call: Call, trained: Trained, run: RunFolder, goals: DecisionFlags
) -> tuple[Trained, dict[str, HeldOut]]:
    """The model, with familiarity if it had none, and its outputs by split."""
    assert call.splits
    held = HeldOut.stored_in(run.finished.path) if run.finished else {}
    split = "dev" if "dev" in held else "train"
    names_dev = {"dev_file", "dev_records"} & set(call.plan.flags_of_call)
    if split in held and not names_dev and (trained.familiarity or not (goals.unknown_label or call.texts.has("dev"))):
        return trained, held
    dev = call.splits.dev_with_unknown()
    if trained.familiarity:
        is_stored = "dev" in held and held["dev"].data == dev.store.fingerprint
        if is_stored:
            return trained, held
        of_further = further_held_out(trained, dev, call.texts, call.scorer)
        return trained, held | of_further | {"dev": finishing.tested_on(trained, dev, None, call.scorer).held}
    store = call.splits.for_training().store
    region = finishing.region_of(
        trained, store, finishing.known_rows(trained, store.columns()["label_ids"], goals), call.scorer
    )
    trained, rows = finishing.familiar(trained, finishing.tested_on(trained, dev, region, call.scorer), region, goals)
    return trained, held | {"dev": rows}


def _named_checkpoint(call: Call) -> Trained:
    assert call.training
    model, selected = call.training.model, select(call.plan.selection, call.training.model.backbone)
    assert selected
    if any(getattr(selected.backbone, name) != getattr(model.backbone, name) for name in TOKENISING):
        raise UserError(
            f"--predict_ckpt={call.plan.selection.path} reads text with another length or truncation than this "
            "run. Use it in a call without --do_train."
        )
    return as_trained(model, selected, call.settings.prediction.predict_threshold)
