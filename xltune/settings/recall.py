"""What a later call takes over from the flags that a run was trained with."""

from collections.abc import Mapping
from typing import Any

from xltune.settings import groups
from xltune.settings.parsing import FLAGS, Settings, build_settings, over, parse_flags

_ALWAYS = ("seed", "predict_threshold")
_TO_GO_ON = (groups.TrainingFlags, groups.ControlFlags)


def recalled(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """The model comes from the folder itself, and data only where the call names none: see `Session`."""
    kept = {
        name: value
        for name, value in parse_flags(stored).items()
        if name in _ALWAYS or (settings.stages.do_train and FLAGS[name].group in _TO_GO_ON)
    }
    if "train_file" in settings.given and "valid_fraction" in stored and "dev_file" not in settings.given:
        kept["valid_fraction"] = stored["valid_fraction"]  # or dev would hold rows that were trained on
    return build_settings(over(settings.given, kept))


def worth_storing(given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that define a run, without those of one call."""
    once = ("stop_after_steps", "overwrite_data", "predict_file", "predict_ckpt", "demo")
    return {name: value for name, value in given.items() if name not in once and FLAGS[name].group is not groups.Stages}
