"""The encoder that a fine-tuned model began with. Only that one can be tested on the rows that the model has learnt."""

from collections.abc import Mapping
from typing import Any

from xltune.model.opening import Origin, open_origin
from xltune.processors import UserError
from xltune.settings.groups import ModelFlags

_NAMING = (
    "model_revision",
    "bert_config_file",
    "vocab_file",
    "model_config_path",
    "spiece_model_file",
    "do_lower_case",
)


def starting_model(flags: Mapping[str, Any]) -> Origin:
    """The one that the flags of a run name."""
    naming = ModelFlags(**{name: flags[name] for name in _NAMING if name in flags})
    return open_origin(flags.get("init_checkpoint"), naming)


def untrained_encoder(flags: Mapping[str, Any]) -> Origin:
    """From the flags of a run, back through the runs that it started from."""
    seen = set()
    while True:
        path = flags.get("init_checkpoint")
        origin = starting_model(flags)
        if not (origin.record and origin.record.task):
            return origin
        flags = origin.record.flags
        if path in seen or not {"init_checkpoint", "bert_config_file", "model_config_path"} & set(flags):
            raise UserError(f"{path} is fine-tuned, and does not say what from.")
        seen.add(path)
