"""The plan of a call: every choice between a flag, a stored run and a default, made once."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from xltune.processors import Task, UserError
from xltune.processors.tables.opened_files import reading_has_changed
from xltune.runs.plan.data_sources import DataPlan, plan_data, splits_by_text
from xltune.runs.plan.known_task import known_task, trained_task
from xltune.runs.plan.model_source import Description, ModelSource, Selection, choose_selection, choose_source
from xltune.runs.plan.recall import flags_after_call, recall, with_threshold
from xltune.runs.plan.stored import Stored
from xltune.runs.plan.when_to_dump import DUMP_FLAGS, DumpPlan, may_dump_again, plan_dump
from xltune.runs.run_record import RunRecord
from xltune.settings.groups import TrainingFlags
from xltune.settings.parsing import Settings, build_settings, storable, with_fallback

# Flags of fine-tuning, and those that do their job in pretraining.
_PRETRAINING_FLAGS = {
    "learning_rate": "pretrain_learning_rate",
    "train_batch_size": "pretrain_batch_size",
    "train_steps": "pretrain_steps",
    "warmup_proportion": "pretrain_warmup_proportion",
}
_DIVIDING = ("group_column", "time_column")


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: Settings  # the flags as given, with those that the folder supplies
    flags_of_call: Mapping[str, Any]  # without those that the folder supplies
    source: ModelSource | None  # None: a student is distilled from a dump alone
    selection: Selection
    decides: bool  # the call gives a finished run a new goal, such as --target_accuracy
    head: Literal["needed", "optional", "unused"]  # an export does without one; pretraining has no use for it
    stored_head: Mapping[str, Any] | None
    task: Task | None  # None: the data says
    data: DataPlan
    source_run: RunRecord | None  # of the trained model, which may be another folder's
    run_flags: Mapping[str, Any]  # what the folder's run and its dump store
    fine_tuning: TrainingFlags  # with the family's defaults
    pretraining: TrainingFlags
    has_baselines: bool
    dump: DumpPlan
    student_dir: str
    warnings: tuple[str, ...]


def make_plan(given: Settings, stored: Stored, describe: Callable[[ModelSource], Description]) -> Plan:
    """`describe` opens a model. It is called at most once, with the source that the plan then holds."""
    settings, builds_on = recall(given, stored)
    _check_stages(settings, stored)
    _check_division(settings, stored, builds_on)
    dump, selection = plan_dump(settings, stored), choose_selection(given)
    head = _use_of_head(settings, stored, dump)
    source = choose_source(settings, stored, selection) if head != "unused" or settings.stages.do_pretrain else None
    checkpoint = describe(source) if source else Description()
    trained = trained_task(settings, builds_on, checkpoint)
    source_run = (None if settings.starts_training else checkpoint.run) or stored.run
    answers_as_it_is = source and not settings.starts_training
    own_threshold = stored.run.threshold if stored.run else 0.0
    settings = with_threshold(settings, checkpoint.threshold if answers_as_it_is else own_threshold)
    columns = source_run.columns if source_run and not settings.starts_training else None
    began = None if builds_on else _run_of_earlier_reading(settings, stored)
    data = plan_data(settings, builds_on, *((began.task, began.columns) if began else (trained, columns)))
    # A plain run that starts takes its labels from the dev file too, as the original scripts would list them.
    keeps_unseen = not settings.starts_training or bool(settings.decision.unknown_label) or settings.calibrates
    by_text = splits_by_text(stored.run or stored.pretraining) and not set(_DIVIDING) & set(settings.given)
    data = dataclasses.replace(data, keeps_unseen_labels=keeps_unseen, splits_by_text=by_text)
    is_own_table = "train" in data.source_of("train").tables
    return Plan(
        settings=settings,
        flags_of_call=given.given,
        source=source,
        selection=selection,
        decides=given.decision.has_goal and not settings.stages.do_train,
        head=head,
        stored_head=builds_on.model.get("head") if builds_on else None,
        task=known_task(settings, builds_on, trained),
        data=data,
        source_run=source_run,
        run_flags=flags_after_call(settings, stored.run),
        fine_tuning=build_settings(with_fallback(settings.given, checkpoint.defaults)).training,
        pretraining=_pretraining_flags(settings, checkpoint.defaults),
        has_baselines=settings.stages.do_eval
        and (is_own_table or settings.calibrates or bool(stored.run and stored.run.flags.get("calibrate"))),
        dump=dump,
        student_dir=stored.student_dir,
        warnings=tuple(_warnings(settings, stored, source, dump)),
    )


def _run_of_earlier_reading(settings: Settings, stored: Stored) -> RunRecord | None:
    """The run that the call resumes, if an earlier release read its table. It is then read as it was."""
    run, given = stored.run, storable(settings.given)
    if not (run and settings.stages.do_train and "train_file" in given):
        return None
    if "reading" not in run.columns or not reading_has_changed(run.columns):  # the first release's rules are gone
        return None
    names = ["train_file", *(field.name for field in dataclasses.fields(settings.table))]
    return run if all(given.get(name) == run.flags.get(name) for name in names) else None


def _check_stages(settings: Settings, stored: Stored) -> None:
    stages = settings.stages
    if (settings.starts_training and "[" in settings.model_dir) or (stages.do_distill and "[" in settings.output_dir):
        raise UserError("TensorFlow takes a [ in a checkpoint's path for a pattern. Use a folder without one.")
    if stages.do_pretrain and stored.has_checkpoints and not stored.pretraining:
        raise UserError(f"{settings.model_dir} holds a run that was fine-tuned without pretraining. Use a new folder.")
    if stages.do_train and stored.has_checkpoints and not stored.run and settings.data.train_file is not None:
        raise UserError(
            f"{settings.model_dir} has checkpoints but no run.json, so there is no telling what they were trained on. "
            "Restore that file, or train in a new folder; to start from them, give them as --init_checkpoint."
        )
    names_both = settings.distillation.label_records and settings.data.unlabeled_file is not None
    if stages.do_label and names_both and not stages.do_pretrain:
        raise UserError("--do_label takes only one of --label_records and --unlabeled_file. Run it once for each.")


def _check_division(settings: Settings, stored: Stored, builds_on: RunRecord | None) -> None:
    """A model that has learnt from one division of the rows cannot be tested on another."""
    for name in _DIVIDING if builds_on else ():
        if builds_on and settings.given.get(name) not in (None, builds_on.flags.get(name)):
            raise UserError(
                f"The run in {settings.model_dir} was trained without --{name}={settings.given[name]}, so it cannot "
                "be scored that way. Add the flag to the command that trains, with a new --output_dir or --overwrite."
            )
    if stored.run and not builds_on and settings.iterating.folds == 1 and settings.table.time_column is None:
        raise UserError(
            f"The run in {settings.model_dir} has --time_column={stored.run.flags.get('time_column')}. Add that to go "
            "on with it, or --overwrite to start afresh."
        )


def _use_of_head(settings: Settings, stored: Stored, dump: DumpPlan) -> Literal["needed", "optional", "unused"]:
    stages = settings.stages
    if stages.do_train or stages.do_eval or stages.do_predict or stages.do_label or dump.may_dump:
        return "needed"
    only_student = stages.do_distill and not (stored.has_checkpoints or settings.model.names_model)
    return "optional" if stages.do_export and not (only_student or stages.do_pretrain) else "unused"


def _pretraining_flags(settings: Settings, defaults: Mapping[str, Any]) -> TrainingFlags:
    own = {name: getattr(settings.pretraining, flag) for name, flag in _PRETRAINING_FLAGS.items()}
    own |= {name: defaults.get(name) for name in ("weight_decay", "adam_epsilon", "lr_layer_decay_mode")}
    return TrainingFlags(**own, seed=settings.training.seed)


def _warnings(settings: Settings, stored: Stored, source: ModelSource | None, dump: DumpPlan) -> Iterator[str]:
    """Above all, one for each flag that this call cannot act on."""
    stages, given = settings.stages, settings.given
    if stored.has_lost_record:
        yield f"{settings.model_dir} has lost its run.json. Labels and length are taken from the flags, unchecked."
    named = storable(given).get("init_checkpoint")
    if source and source.is_own_run and stored.run and named not in (None, stored.run.flags.get("init_checkpoint")):
        yield f"{settings.model_dir} has a trained model of its own, so --init_checkpoint={named} is not used."
    if stages.do_pretrain and not stages.do_train and (idle := [name for name in _PRETRAINING_FLAGS if name in given]):
        own = ", ".join(f"--{_PRETRAINING_FLAGS[name]}" for name in idle)
        yield f"{', '.join(f'--{name}' for name in idle)}: no effect on pretraining, which has {own}."
    if not stages.do_distill:
        return
    if idle := [f"--{name}" for name in settings.distillation.idle if name in given]:
        yield f"{', '.join(idle)}: no effect with --student={settings.distillation.student}."
    offers_text = {"unlabeled_file", "label_records"} & set(given)
    if offers_text and not (stages.do_label or stored.has_shards):
        yield f"The student learns from --{min(offers_text)} only once it is labelled. Add --do_label."
    idle = [f"--{name}" for name in DUMP_FLAGS if name in given]
    if idle and not (dump.may_dump or may_dump_again(settings, stored)):
        yield f"{', '.join(idle)}: no effect on the student, which learns from {settings.result_dir} as it is."
