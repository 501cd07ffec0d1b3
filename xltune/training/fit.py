"""Starts or resumes a run in a folder. Fine-tuning, pretraining and distillation all come through here."""

import dataclasses
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xltune.model.text_model import Backbone
from xltune.model.warm_start import check_complete
from xltune.modeling.checkpoints import Weights
from xltune.processors import UserError
from xltune.processors.errors import listed
from xltune.processors.tables.opened_files import reading_has_changed
from xltune.runs.clearing import AnotherRun
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RunRecord, versions
from xltune.runs.saved_steps import step_of
from xltune.settings.groups import ControlFlags
from xltune.training.engine import Engine
from xltune.training.scorer import Evaluation, Scorer
from xltune.training.state import Job
from xltune.training.supervisor import Control, Supervisor

log = logging.getLogger("xltune")
_SAVE_STEPS = 1000
_DATA = ("training data", "labels")  # the parts of a run's identity that come from reading its table


@dataclass(frozen=True)
class Run:
    """A job, with what its folder is to record of it."""

    title: str
    job: Job
    backbone: Backbone
    record: RunRecord  # its model, flags, columns, held_out, identity and select_metric
    start: Callable[[], Weights]  # not called on a resume
    evaluation: Evaluation | None
    write_files: Callable[[], None] | None = None  # further files of the folder, once it is known to be this run's


def fit(run: Run, folder: RunFolder, flags: ControlFlags, engine: Engine, scorer: Scorer) -> bool:
    """Trains until the schedule, the patience or this call ends. True if the run is finished."""
    job, earlier, checkpoint = run.job, folder.record, folder.checkpoints.newest()
    step, schedule = step_of(checkpoint) if checkpoint else 0, job.optimizer.schedule
    record = dataclasses.replace(
        run.record,
        versions=versions(),
        identity=json.loads(json.dumps(run.record.identity)),
        steps=schedule.steps,
        warmup_steps=schedule.warmup_steps,
        select_checkpoint="best" if flags.selects_best else "last",
        dev_fingerprint=run.evaluation.batches.store.fingerprint if run.evaluation else None,
    )
    check_same_run(folder, record.identity, record.steps)
    if earlier:
        record = _continued(earlier, record, step)
        schedule = dataclasses.replace(schedule, warmup_steps=record.warmup_steps)
        if earlier.flags.get("compact") and checkpoint and step < record.steps and _lacks_moments(job, checkpoint):
            record.moments_from = step
        optimizer = dataclasses.replace(job.optimizer, schedule=schedule, moments_from=record.moments_from)
        job = dataclasses.replace(job, optimizer=optimizer)
    if checkpoint:
        check_complete(job.model.specs, checkpoint)
    start = checkpoint or run.start()

    epoch = max(1, len(job.batches.store) // job.batches.size)
    control = Control(
        save_steps=flags.save_steps or (min(_SAVE_STEPS, epoch) if flags.judges_checkpoints else _SAVE_STEPS),
        max_save=run.backbone.defaults["max_save"] if flags.max_save is None else flags.max_save,
        patience=flags.early_stopping_patience,
        last_step=min(schedule.steps, step + (flags.stop_after_steps or schedule.steps)),
        summary_steps=flags.save_summary_steps,
        log_steps=flags.log_step_count_steps,
        compact=flags.compact,
    )
    folder.record = record
    folder.update_best()
    engine.workers.wait()  # everyone has read the folder before the chief changes it
    if engine.workers.is_chief:
        folder.checkpoints.recover()
        run.backbone.write_files(folder.path)
        if run.write_files:
            run.write_files()
        folder.write_record()
    supervisor = Supervisor(
        job, folder, control, start=start, step=step, evaluation=run.evaluation, scorer=scorer, workers=engine.workers
    )
    if supervisor.evaluation_due:  # the last call was killed between a save and its evaluation
        supervisor.evaluate()
    if supervisor.done:
        remedy = "A higher --early_stopping_patience" if supervisor.out_of_patience else "More steps"
        log.info(
            "%s in %s is already finished, at step %s. %s would extend it.",
            run.title,
            folder.path,
            f"{step:,}",
            remedy,
        )
    else:
        _train(run.title, supervisor, checkpoint, engine)
    engine.workers.wait()  # the chief has pruned, so everyone finds the same checkpoints
    return supervisor.out_of_patience or supervisor.step >= schedule.steps


def _train(title: str, supervisor: Supervisor, resumed: Weights | None, engine: Engine) -> None:
    job, steps = supervisor.job, supervisor.job.optimizer.schedule.steps
    if resumed:
        log.info("Resuming from %s", resumed.path)
        if _lacks_moments(job, resumed):
            log.warning("That checkpoint has no moments for this optimiser, so they start again from zero.")
    log.info("%s: %s steps of %d, on %s examples", title, f"{steps:,}", job.batches.size, f"{len(job.batches.store):,}")
    with supervisor.running(title):
        engine.train(supervisor)
    if supervisor.out_of_patience:
        log.info("Stopped early at step %s: the dev score no longer improves.", f"{supervisor.step:,}")
    elif supervisor.step < steps:
        log.info(
            "Stopped at step %d of %d (--stop_after_steps). Run the command again to go on.", supervisor.step, steps
        )


def _lacks_moments(job: Job, checkpoint: Weights) -> bool:
    slot = job.optimizer.slots[0]
    return any(f"{name}/{slot}" not in checkpoint for name, spec in job.model.specs.items() if spec.trains)


def check_same_run(folder: RunFolder, identity: Mapping[str, Any], steps: int | None = None) -> None:
    """Refuses a folder whose run differs in any part of `identity`, or is longer than `steps`."""
    if not (earlier := folder.record):
        return
    if not earlier.identity:
        raise UserError(
            f"{folder.path} is a finished model or an export. To train on from it, give it as --init_checkpoint "
            "and use a new folder."
        )
    before = {name: None for name in identity if name.startswith("--")} | earlier.identity  # a flag newer than the run
    differences = list(_differences(before, {**before, **identity}))
    if steps is not None and steps < earlier.steps:
        differences.append(f"the number of steps was {earlier.steps}, and is now {steps}")
    has_other_data = any(_differences({name: before[name] for name in _DATA if name in before}, {**before, **identity}))
    if has_other_data and reading_has_changed(earlier.columns):
        differences.insert(0, "an earlier release started it, and the same file may be read differently now")
    if differences:
        remedy = "Use a new folder, or delete this one."
        if "labels" in identity:  # it is fine-tuning
            remedy = f"Use a new folder, with --init_checkpoint={folder.path} to build on this run, or add --overwrite."
        raise AnotherRun(f"{folder.path} holds another run: {'; '.join(differences[:6])}. {remedy}")


def _continued(earlier: RunRecord, now: RunRecord, step: int) -> RunRecord:
    """The record to go on with. What the call leaves open is as before."""
    same_dev = now.dev_fingerprint in (None, earlier.dev_fingerprint)
    if not same_dev and earlier.history:
        log.warning("The dev data has changed, so the earlier checkpoints' scores no longer count.")
    return dataclasses.replace(
        now,
        identity=earlier.identity | now.identity,
        choice=earlier.choice if step >= now.steps else {},
        results=earlier.results,
        calibration=earlier.calibration if step >= now.steps else {},
        warmup_steps=earlier.warmup_steps,  # an extended run does not warm up again
        moments_from=min(earlier.moments_from, step),
        dev_fingerprint=now.dev_fingerprint or earlier.dev_fingerprint,
        history=[scores for scores in earlier.history if scores["global_step"] <= step and same_dev],
        train_loss=[point for point in earlier.train_loss if point[0] <= step],
    )


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name, old in before.items():
        new = now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new)
        elif name == "labels" and list(old) != list(new or ()):
            yield _changed_labels(old, new or ())
        elif old != new:
            is_hash = isinstance(old, str) and len(old) == 64
            yield f"it had other {name}" if is_hash else f"{name} was {_brief(old)}, and is now {_brief(new)}"


def _changed_labels(old: Sequence[str], new: Sequence[str]) -> str:
    added, lost = ([label for label in ours if label not in theirs] for ours, theirs in ((new, old), (old, new)))
    changes = [f"{verb} {listed(labels)}" for verb, labels in (("gained", added), ("lost", lost)) if labels]
    return f"the labels have {' and '.join(changes) or 'another order'}"


def _brief(value: Any) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) <= 80 else text[:77] + "..."
