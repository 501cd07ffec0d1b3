"""Which flags a run stores, and which of them a later call takes over."""

from collections.abc import Collection, Mapping
from typing import Any

from xltune.processors.corpus import SPLIT_FLAGS
from xltune.runs.plan.stored import Stored
from xltune.runs.run_record import RunRecord
from xltune.settings import groups
from xltune.settings.parsing import FLAGS, Settings, build_settings, parse_flags, storable, with_fallback

_ONE_CALL = (
    *("stop_after_steps", "overwrite_data", "overwrite", "compile_for_tpu"),
    *("predict_file", "predict_ckpt", "explain"),
)
PREDICTION_COLUMNS = ("keep_columns", "top_k")
_FINISHING = ("select_metric", "calibrate", "ngrams", "compact")
_DEV = ("dev_file", "dev_records", "valid_fraction")
_NO_PART_IN_SCORES = (
    *(groups.Stages, groups.Folders, groups.HardwareFlags),
    *(groups.PredictionColumnFlags, groups.DistillationFlags, groups.ExportFlags),
)
_TEXT = ("task_name", "train_file", "train_records", "unlabeled_file", "pretrain_records")


def recall(settings: Settings, stored: Stored) -> tuple[Settings, RunRecord | None]:
    """The settings with what the folder supplies, and the folder's run if the call builds on it.

    A call that trains on data of its own does not build on the run. It is only compared with it, to see if it resumes.
    """
    stages = settings.stages
    if stored.pretraining and (stages.do_pretrain or (stages.do_train and not stored.run)):
        settings = _after_pretraining(settings, stored.pretraining.flags)
    if stages.do_pretrain and not (stages.do_train or stored.has_checkpoints):
        settings = build_settings({**settings.given, "do_eval": False})  # pretraining scores itself
    if stages.do_train and stored.run:  # or finishing the run again would make another model
        selection = {name: stored.run.flags.get(name) for name in (*_FINISHING, *_names(groups.DecisionFlags))}
        is_scored_on_folds = stored.run.flags.get("valid_fraction") == 0 or "time_column" in stored.run.flags
        if selection["calibrate"] or selection["ngrams"] or is_scored_on_folds:
            selection["folds"] = stored.run.flags.get("folds")
        if stored.run.select_checkpoint == "best":
            selection["select_checkpoint"] = "best"
        settings = _completed(settings, selection, set(selection))
    if (
        stages.do_audit
        and stored.run
        and (stored.run.dev_fingerprint or "folds" in stored.run.flags)
        and not settings.names_training_data
    ):
        settings = _completed(settings, {"do_eval": True}, {"do_eval"})  # so that the report shows the suspects
    starts_own_run = (stages.do_train and settings.names_training_data) or settings.only_pretrains
    if starts_own_run or not stored.run:
        return settings, None
    return _after_training(settings, stored.run.flags), stored.run


def with_threshold(settings: Settings, stored: float) -> Settings:
    """A trained model decides by its own threshold, unless the call gives one."""
    return build_settings(with_fallback(settings.given, {"predict_threshold": stored})) if stored else settings


def run_flags(given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that define a run, as JSON, without those of one call."""
    kept = {
        name: value
        for name, value in storable(given).items()
        if name == "do_pretrain" or (name not in _ONE_CALL and FLAGS[name].group is not groups.Stages)
    }
    if "dev_file" in given and "dev_file" not in kept:  # a DataFrame: no later call may hold out trained rows instead
        kept["valid_fraction"] = 0.0
    return kept


def flags_after_call(settings: Settings, run: RunRecord | None) -> dict[str, Any]:
    """The flags that define the folder's run once this call is done."""
    now = run_flags(settings.given)
    if not run:
        return now
    if not settings.stages.do_train:
        return run.flags
    if settings.names_training_data:
        data = _names(groups.DataFlags, groups.TableFlags)
        return now if settings.model.names_model else with_fallback(now, _without(run.flags, data))
    now, stored = _without(now, _names(groups.TableFlags)), reading_flags(run.flags, settings)
    if stored.get("valid_fraction", _lacks_dev(stored)):  # another dev set must not put held-out rows into training
        return with_fallback(_without(now, _DEV), stored)
    return with_fallback(now, _without(stored, _DEV) if set(_DEV) & set(now) else stored)


def reading_flags(stored: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The flags with which a call reads its run's files again.

    They are the run's. If the call names no file, its table flags, such as --encoding, can only be meant for those
    files, and win.
    """
    given, names = settings.given, {"skip_bad_rows"}
    if not any(flag.lstrip("-") in given for flag in SPLIT_FLAGS.values()):
        names = _names(groups.TableFlags)
    if "valid_fraction" in given and "train_records" not in stored:
        stored, names = _without(stored, _DEV), {*names, "valid_fraction"}
    return {**stored, **{name: given[name] for name in names if name in given}}


def repeating_commands(settings: Settings, run: RunRecord | None) -> list[dict[str, Any]]:
    """The flags of the calls that repeat a result: the one that fine-tuned, and this one if it scores otherwise."""
    this_call = _without(storable(settings.given), ["overwrite"])
    if not run or not run.steps:
        return [this_call]
    stored = parse_flags({name: value for name, value in run.flags.items() if name in this_call})
    differing = {name for name, value in parse_flags(this_call).items() if stored.get(name) != value}
    if not run.is_distilled and differing <= _names(*_NO_PART_IN_SCORES) | set(_ONE_CALL) - {"predict_ckpt"}:
        return [run.flags | {"do_train": True, "do_eval": True}]
    if settings.stages.do_train:
        return [with_fallback(this_call, run.flags)]
    return [run.flags | {"do_train": True}, this_call]


def _after_training(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """The model comes from the folder itself, and data only where the call names none: see `DataPlan`."""
    given, names = settings.given, {"seed", *PREDICTION_COLUMNS}
    if settings.stages.do_train:
        names |= {"ngrams", *_names(groups.TrainingFlags, groups.ControlFlags)}
    if _lacks_dev(given):  # or dev would hold rows that were trained on
        names.update(_DEV)
    if "data_dir" in given:
        names.add("task_name")
    return _completed(settings, stored, names)


def _after_pretraining(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """A call that names no model goes on from the pretraining in its folder, on the same text unless it names some.

    It keeps the seed, so that the rows it holds out are those that pretraining did not read.
    """
    if settings.model.names_model:
        return settings
    names = {"seed"}
    if settings.stages.do_pretrain:
        names |= {"seq_bucket_lengths", *_names(groups.ModelFlags, groups.PretrainingFlags, groups.ControlFlags)}
    if set(_TEXT) & set(settings.given):
        return _completed(settings, stored, names - {"pretrain_records"})
    if set(_DEV) & set(settings.given):
        stored = _without(stored, _DEV)
    return _completed(settings, stored, names | _names(groups.DataFlags, groups.TableFlags))


def _lacks_dev(flags: Mapping[str, Any]) -> bool:
    """Whether the flags name a training file and no dev data, so that the default share is held out."""
    return "train_file" in flags and not {*_DEV, "time_column"} & set(flags)


def _names(*wanted: type) -> set[str]:
    return {name for name, flag in FLAGS.items() if flag.group in wanted}


def _without(flags: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name not in names}


def _completed(settings: Settings, stored: Mapping[str, Any], names: set[str]) -> Settings:
    recalled = parse_flags({name: value for name, value in stored.items() if name in names})
    return build_settings(with_fallback(settings.given, recalled))
