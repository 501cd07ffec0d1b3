"""The commands that a report prints: those that repeat its result, and those that go on from it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xltune.processors import files
from xltune.settings import groups
from xltune.settings.parsing import FLAGS, command

Flags = Mapping[str, Any]
_OF_DATA = ("task_name", "data_dir", "train_file", "dev_file", "valid_fraction", "select_metric")
_OF_MODEL = ("init_checkpoint", "bert_config_file", "vocab_file", "model_config_path", "spiece_model_file")


@dataclass(frozen=True, kw_only=True)
class Commands:
    repeating: Sequence[Flags]  # of each call
    folders: Flags = field(default_factory=dict)  # of the run whose own model the report is of, if there is one
    training: Flags = field(default_factory=dict)  # with which `--auto` would learn the same texts, if it can
    time_budget: float | None = None  # None: the run was not made by `--auto`

    @classmethod
    def of(
        cls, repeating: Sequence[Flags], folders: Flags, run: Flags | None = None, auto: Flags | None = None
    ) -> "Commands":
        """`run` has a run's flags, and `auto` the content of its auto.json. What `--auto` chose, it may choose anew."""
        usual_budget = FLAGS["time_budget"].default
        budget, chosen = (auto.get("time_budget", usual_budget), auto.get("chosen", {})) if auto else (None, {})
        wanted = {name for name, flag in FLAGS.items() if flag.group in (groups.TableFlags, groups.DecisionFlags)}
        wanted |= {*_OF_DATA, *(_OF_MODEL if auto else ())}
        training = {name: value for name, value in (run or {}).items() if name in wanted and name not in chosen}
        training |= {} if budget in (None, usual_budget) else {"time_budget": budget}
        has_texts = "train_file" in training or ("task_name" in training and "train_records" not in (run or {}))
        return cls(repeating=repeating, folders=folders, training=training if has_texts else {}, time_budget=budget)

    def on_run(self, **flags: Any) -> str:
        """A later call to the run. Empty if there is no run."""
        return _line({**self.folders, **flags}) if self.folders else ""

    def again(self, **flags: Any) -> str:
        """The call that trains a new model in this one's place. Empty if `--auto` cannot. None drops a flag."""
        if not (self.folders and self.training):
            return ""
        kept = {name: self.training[name] for name in FLAGS if name in self.training and name not in flags}
        data = {name: value for name, value in kept.items() if name != "time_budget"}
        return _line({**data, **self.folders, "auto": True, "overwrite": True, **kept, **flags})


def _line(flags: Flags) -> str:
    """In the order given, so that what is new stands last."""
    typed = ({name: _as_typed(name, value)} for name, value in flags.items() if value is not None)
    return " ".join(["xltune", *(command(one).removeprefix("xltune ") for one in typed)])


def _as_typed(name: str, value: Any) -> Any:
    """A run stores whole paths. One below the working folder is given from there."""
    if isinstance(value, list | tuple):
        return [_as_typed(name, one) for one in value]
    if isinstance(value, float):
        return f"{value:g}"
    if not FLAGS[name].path:
        return value
    path = files.final_path(value)
    return path.removeprefix(os.path.join(os.getcwd(), "")) if name != "init_checkpoint" else path
