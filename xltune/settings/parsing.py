"""Flag values to `Settings`, with every check that needs no file."""

import dataclasses
import difflib
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xltune.processors import UserError, files
from xltune.settings import groups
from xltune.settings.fields import Flag, flags_of

# Each pair settles one thing in two ways.
_EITHER = (
    ("train_steps", "num_train_epochs"),
    ("warmup_steps", "warmup_proportion"),
    ("target_accuracy", "min_confidence"),
    ("target_accuracy", "target_recall"),
)
_ANY_CALL = ("serve", "port")  # the other flags of serving mean nothing without --serve
_CLASHES = (
    *_EITHER,
    ("train_file", "train_records"),
    ("train_file", "task_name"),
    ("train_file", "data_dir"),
    ("dev_file", "dev_records"),
    ("dev_file", "valid_fraction"),
    ("dev_records", "valid_fraction"),
    ("train_records", "valid_fraction"),
    ("labels", "labels_file"),
    ("tpu", "master"),
    *(
        (bert, xlnet)
        for bert in ("bert_config_file", "vocab_file")
        for xlnet in ("model_config_path", "spiece_model_file")
    ),
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    automatic: groups.Automatic
    stages: groups.Stages
    folders: groups.Folders
    iterating: groups.IteratingFlags
    model: groups.ModelFlags
    data: groups.DataFlags
    table: groups.TableFlags
    labelling: groups.LabellingFlags
    training: groups.TrainingFlags
    control: groups.ControlFlags
    prediction: groups.PredictionFlags
    decision: groups.DecisionFlags
    prediction_columns: groups.PredictionColumnFlags
    hardware: groups.HardwareFlags
    pretraining: groups.PretrainingFlags
    distillation: groups.DistillationFlags
    export: groups.ExportFlags
    serving: groups.ServingFlags
    given: Mapping[str, Any]  # the flags that were set, by their main names

    @property
    def output_dir(self) -> str:
        return str(self.folders.output_dir or self.folders.model_dir)

    @property
    def model_dir(self) -> str:
        return self.folders.model_dir or self.output_dir

    @property
    def predict_dir(self) -> str:
        return self.folders.predict_dir or self.output_dir

    @property
    def result_dir(self) -> str:
        return self.folders.result_dir or files.join(self.output_dir, "result")

    @property
    def export_dir(self) -> str:
        return self.folders.export_dir or files.join(self.output_dir, "export")

    @property
    def pretrained_dir(self) -> str:
        return files.join(self.model_dir, "pretrained")

    @property
    def labeled_dir(self) -> str:
        return files.join(self.result_dir, "labeled")

    @property
    def starts_training(self) -> bool:
        return self.stages.do_train or self.stages.do_pretrain

    @property
    def only_pretrains(self) -> bool:
        return {name for name, on in dataclasses.asdict(self.stages).items() if on} - {"do_inspect"} == {"do_pretrain"}

    @property
    def streams(self) -> bool:
        return isinstance(self.data.predict_file, str) and self.data.predict_file == "-"

    @property
    def calibrates(self) -> bool:
        return self.stages.do_train and (self.control.calibrate or self.model.ngrams)

    @property
    def has_familiarity(self) -> bool:
        """Whether training ends by fitting anything to held-out rows."""
        return self.calibrates or (self.stages.do_train and self.decision.needs_held_out_rows)

    @property
    def names_training_data(self) -> bool:
        return any(name in self.given for name in ("task_name", "train_file", "train_records"))

    @property
    def asks_for_labels(self) -> bool:
        return bool(self.stages.do_annotate or self.stages.suggest or self.labelling.llm_url)

    @property
    def needs_model(self) -> bool:
        return any(on for name, on in dataclasses.asdict(self.stages).items() if name != "do_inspect")


GROUPS: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Settings) if field.name != "given"}
FLAGS: dict[str, Flag] = {flag.name: flag for group in GROUPS.values() for flag in flags_of(group)}
_BY_ANY_NAME = {name: flag for flag in FLAGS.values() for name in (flag.name, *flag.aliases)}


def parse_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """Checked values by main name, without the unset ones."""
    given: dict[str, Any] = {}
    for name, value in values.items():
        if name not in _BY_ANY_NAME:
            close = difflib.get_close_matches(name, _BY_ANY_NAME, n=1)
            raise UserError(
                f"There is no flag --{name}. " + (f"Did you mean --{close[0]}?" if close else "See --helpfull.")
            )
        flag = _BY_ANY_NAME[name]
        if (parsed := flag.parse(value)) is None:
            continue
        if flag.name in given and given[flag.name] != parsed:
            raise UserError(f"--{flag.name} and --{flag.aliases[0]} are one flag, but are given different values.")
        given[flag.name] = parsed
    return given


def build_settings(given: Mapping[str, Any]) -> Settings:
    for first, second in _CLASHES:
        if first in given and second in given:
            raise UserError(f"--{first} and --{second} cannot be used together. Leave one out.")
    buckets = given.get("seq_bucket_lengths", ())
    if list(buckets) != sorted(set(buckets)):
        raise UserError(f"--seq_bucket_lengths={','.join(map(str, buckets))} must rise, as in 64,128.")
    if "student_layers" in given and "student" not in given:
        given = {**given, "student": "transformer"}
    parts = {
        field: group(**{name: value for name, value in given.items() if FLAGS[name].group is group})
        for field, group in GROUPS.items()
    }
    return Settings(**parts, given=given)


def with_auto_stages(given: Mapping[str, Any]) -> dict[str, Any]:
    """`--auto` trains and evaluates. With no stage, data to learn from means it, and `--predict_file` predicts."""
    names_stage = any(value for name, value in given.items() if FLAGS[name].group is groups.Stages)
    has_names = "unlabeled_file" in given and ("labels" in given or "labels_file" in given)
    means_auto = ("train_file" in given or "llm_url" in given or has_names) and not names_stage
    given = _with_implied_flags(given, trains=bool(given.get("do_train") or means_auto))
    predicts = {"do_predict": True} if "predict_file" in given else {}
    if not given.get("auto", means_auto):
        if not (names_stage or predicts) and build_settings(given).decision.has_goal:
            return {"do_eval": True, **given}  # the scores and the report are then those of the new model
        return dict(given) if names_stage else {**predicts, **given}
    return {"auto": True, "do_train": True, "do_eval": True, **predicts, **given}


def _with_implied_flags(given: Mapping[str, Any], *, trains: bool) -> Mapping[str, Any]:
    """Columns and further targets join where a model is calibrated. The latest rows are scored as one fold."""
    if not (trains or given.get("auto")):
        return given
    needs_finishing = "feature_columns" in given or "," in given.get("label_column", "")
    if needs_finishing and given.get("calibrate") is False:
        raise UserError(
            "--feature_columns and several targets are fitted with the calibration. Leave out --nocalibrate."
        )
    return (
        ({"calibrate": True} if needs_finishing else {})
        | ({"folds": 1} if "time_column" in given else {})
        | dict(given)
    )


def check_request(settings: Settings) -> None:
    stages = {f"--{name}" for name, is_on in dataclasses.asdict(settings.stages).items() if is_on}
    if settings.serving.serve:
        return _check_serving(settings)
    if idle := [name for name in settings.given if FLAGS[name].group is groups.ServingFlags and name not in _ANY_CALL]:
        raise UserError(f"--{idle[0]} is for --serve. Add that, or leave it out.")
    if settings.iterating.compare:
        if stages or len(settings.iterating.compare) < 2:
            raise UserError("--compare takes two or more folders, as in --compare=old,new, and no stage.")
        return
    if settings.iterating.fail_if_worse:
        raise UserError("--fail_if_worse needs the models to judge, as in --compare=old,new.")
    if settings.streams and stages != {"--do_predict"}:
        raise UserError("--predict_file=- only predicts, with a model that is already trained. Leave out other stages.")
    if settings.streams and settings.decision.has_goal:
        raise UserError("--predict_file=- writes to no folder, so it cannot give the model a goal. Do that call first.")
    names_data = settings.names_training_data or (settings.automatic.auto and "unlabeled_file" in settings.given)
    if settings.iterating.overwrite and not (settings.starts_training and (names_data or settings.only_pretrains)):
        raise UserError("--overwrite starts a run afresh, so it needs the whole command that trains, with its data.")
    if settings.iterating.folds and (not settings.stages.do_train or settings.stages.do_pretrain):
        raise UserError("--folds repeats fine-tuning, so it needs --auto or --do_train, without --do_pretrain.")
    is_timed = settings.table.time_column is not None and settings.stages.do_train
    if is_timed and (settings.iterating.folds != 1 or settings.data.dev_file is not None):
        raise UserError("--time_column has the latest rows give the score, so leave out --folds and --dev_file.")
    if settings.iterating.folds == 1 and not is_timed:
        raise UserError("--folds=1 leaves no rows to learn from. Give at least 2.")
    if not settings.labelling.llm_url and (of_llm := {"llm_model", "llm_rows"} & set(settings.given)):
        raise UserError(f"--{min(of_llm)} needs --llm_url, without which no text leaves this machine. Add it.")
    if settings.labelling.llm_url and not settings.labelling.llm_model:
        raise UserError("--llm_url needs --llm_model, the name by which that server knows the model to ask.")
    if "time_budget" in settings.given and not (settings.automatic.auto or settings.asks_for_labels):
        raise UserError("--time_budget is for --auto. Add that, or set the length with --train_steps.")
    if settings.automatic.auto and not settings.stages.do_train:
        raise UserError("--auto chooses how to train, so it cannot go with --nodo_train. Leave one out.")
    does_work = settings.automatic.auto or settings.iterating.overwrite or settings.iterating.folds
    if settings.hardware.compile_for_tpu and (does_work or not settings.starts_training):
        raise UserError(
            "--compile_for_tpu needs --do_train or --do_pretrain, and cannot go with --auto, --overwrite or --folds."
        )
    if not settings.needs_model and not settings.stages.do_inspect:
        raise UserError("There is nothing to do. Give --train_file, a stage such as --do_eval, or --demo. See --help.")
    if settings.needs_model and not (settings.folders.output_dir or settings.folders.model_dir):
        raise UserError("--output_dir is missing. Give the folder that the run is, or is to be, in.")


def _check_serving(settings: Settings) -> None:
    for name in settings.given:
        if FLAGS[name].group is not groups.ServingFlags and name not in ("output_dir", "model_dir"):
            raise UserError(
                f"--serve takes a finished model as it is, so it cannot go with --{name}. Give that in an earlier "
                "call. For a flag that holds for one call, add --do_export there, and serve the export."
            )
    if not (settings.folders.output_dir or settings.folders.model_dir):
        raise UserError("--serve needs --output_dir: the folder of a run, of an export or of a portable model.")


def with_fallback(given: Mapping[str, Any], fallback: Mapping[str, Any]) -> dict[str, Any]:
    """The given flags, and those of `fallback` about which they say nothing."""
    said = set(given).union(*(pair for pair in _EITHER if set(pair) & set(given)))
    return {name: value for name, value in fallback.items() if name not in said} | dict(given)


def storable(given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags as JSON that means the same from any working folder. DataFrames are left out."""

    def anchored(name: str, value: Any) -> Any:
        if FLAGS[name].path and isinstance(value, tuple | list):
            return [anchored(name, one) for one in value]
        if not FLAGS[name].path or (name == "init_checkpoint" and not os.path.exists(os.path.dirname(value) or value)):
            return value
        parts = value.split(",") if name.endswith("_records") else [value]
        return files.final_path(",".join(part if "://" in part else os.path.abspath(part.strip()) for part in parts))

    def has_frame(value: Any) -> bool:
        return any(hasattr(one, "columns") for one in (value if isinstance(value, tuple) else [value]))

    return {name: anchored(name, value) for name, value in given.items() if not has_frame(value)}


def command(flags: Mapping[str, Any]) -> str:
    """A shell command with these storable flags."""

    def word(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no{name}"
        if FLAGS[name].path and isinstance(value, tuple | list):
            return " ".join(word(name, one) for one in value)
        text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        return f"--{name}={shlex.quote(text)}"

    return " ".join(["xltune", *(word(name, flags[name]) for name in FLAGS if name in flags)])


def input_paths(flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each path of an input that the flags name, after its flag."""
    named = [
        (name, value) for name, value in flags.items() if FLAGS[name].path and FLAGS[name].group is not groups.Folders
    ]
    every = ((name, one) for name, value in named for one in (value if isinstance(value, tuple | list) else [value]))
    return [(name, one) for name, one in every if isinstance(one, str)]
