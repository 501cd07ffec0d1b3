"""What a run stores of its flags, and what a later call takes over from them."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from processors.corpus import SPLIT_FLAGS
from xltune.settings import groups
from xltune.settings.parsing import FLAGS, Settings, build_settings, over, parse_flags, storable

_ALWAYS = ("seed", "predict_threshold")
_ONE_CALL = ("stop_after_steps", "overwrite_data", "predict_file", "predict_ckpt")
_DEV = ("dev_file", "dev_records", "valid_fraction")
_TEXT = ("task_name", "train_file", "train_records", "unlabeled_file", "pretrain_records")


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


def continued_flags(stored: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """The flags that define a run once this call has trained it further."""
    now = run_flags(settings.given)
    if settings.names_training_data:
        data = _names(groups.DataFlags, groups.TableFlags)
        return now if settings.model.names_model else over(now, _without(stored, data))
    now, stored = _without(now, _names(groups.TableFlags)), reading_flags(stored, settings)
    if stored.get("valid_fraction", _lacks_dev(stored)):  # another dev set must not put held-out rows into training
        return over(_without(now, _DEV), stored)
    return over(now, _without(stored, _DEV) if set(_DEV) & set(now) else stored)


def reading_flags(stored: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """How a call reads its run's files: as the run did, but for the table flags that can mean no other file."""
    given, names = settings.given, {"skip_bad_rows"}
    if not any(flag.lstrip("-") in given for flag in SPLIT_FLAGS.values()):
        names = _names(groups.TableFlags)
    if "valid_fraction" in given and "train_records" not in stored:
        stored, names = _without(stored, _DEV), {*names, "valid_fraction"}
    return {**stored, **{name: given[name] for name in names if name in given}}


def with_threshold(stored: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """What is made from a run (a dump, a student, an export) decides as the call that made it did."""
    return {**stored, **{name: value for name, value in settings.given.items() if name == "predict_threshold"}}


def as_identity(flags: Any, *, without: tuple[str, ...]) -> dict[str, Any]:
    """A group's flags, as what a call must share with a run to continue it."""
    return {f"--{name}": value for name, value in dataclasses.asdict(flags).items() if name not in without}


def recalled(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """The model comes from the folder itself, and data only where the call names none: see `Inputs`."""
    given, names = settings.given, set(_ALWAYS)
    if settings.stages.do_train:
        names |= _names(groups.TrainingFlags, groups.ControlFlags)
    if _lacks_dev(given):  # or dev would hold rows that were trained on
        names.update(_DEV)
    if "data_dir" in given:
        names.add("task_name")
    return _completed(settings, stored, names)


def after_pretraining(settings: Settings, stored: Mapping[str, Any]) -> Settings:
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
    return "train_file" in flags and not set(_DEV) & set(flags)


def _names(*wanted: type) -> set[str]:
    return {name for name, flag in FLAGS.items() if flag.group in wanted}


def _without(flags: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name not in names}


def _completed(settings: Settings, stored: Mapping[str, Any], names: set[str]) -> Settings:
    return build_settings(over(settings.given, parse_flags({name: stored[name] for name in stored if name in names})))
