"""`--auto`: fills in the flags that the user left unset. What follows is a plain call with those flags."""

import contextlib
import dataclasses
import functools
import logging
from typing import Any

from xltune import console
from xltune.auto.encoder_search import Chooser
from xltune.auto.survey import MOST_FOLDED_ROWS, survey, with_rows_held_out
from xltune.auto.trials import bfloat16_gain
from xltune.processors import UserError, files
from xltune.processors.errors import shown
from xltune.processors.tables.columns import recorded
from xltune.runs.locks import locked
from xltune.runs.ownership import Written
from xltune.runs.plan.data_sources import plan_data
from xltune.runs.plan.known_task import check_trainable, named_task
from xltune.runs.plan.recall import run_flags
from xltune.runs.plan.stored import Stored
from xltune.runs.run_record import AUTO, FORMAT, RECORD, check_format
from xltune.runs.texts import Texts
from xltune.runs.written import guarding_writes
from xltune.scoring.goals import check_goals
from xltune.settings.parsing import Settings, build_settings, command, parse_flags, storable, with_fallback
from xltune.training.engines.devices import device_count, device_kind
from xltune.training.engines.which_engine import open_engine, uses_jax
from xltune.training.workers import cluster_size

log = logging.getLogger("xltune")
_FEWEST_TELLING_ROWS = 30
_LEAST_BFLOAT16_GAIN = 1.4  # of a matrix product. The rest of a step gains nothing, and conversions are added.


def choose(settings: Settings, stored: Stored, began: float, recipe: dict[str, Any] | None = None) -> Settings:
    """`began` is when the call started, by `time.monotonic`. A model from names comes with its `recipe`."""
    path = files.join(settings.model_dir, AUTO)
    if not settings.hardware.uses_tpu and not uses_jax(settings.hardware):  # the Estimator takes longer to start
        settings = build_settings(with_fallback(settings.given, {"engine": "strategy"}))
    earlier = files.read_stamp(path)
    if recipe:
        chosen = recipe
    elif stored.run or stored.has_checkpoints:
        if "chosen" not in earlier:
            raise UserError(
                f"{settings.model_dir} holds a run that --auto did not choose. Use a new folder, or name a stage such "
                "as --do_eval to work with that run."
            )
        check_format(earlier, path)
        chosen = earlier["chosen"]
        if chosen.get("learning_rate") == 0 and {"train_steps", "num_train_epochs"} & set(settings.given):
            raise UserError(
                f"The run in {settings.model_dir} left its encoder as it is, so more steps would change nothing. "
                "Use a new folder."
            )
        remedy = "" if settings.iterating.overwrite else " To choose again, add --overwrite."
        log.info("%s holds a run already, so its choices stand.%s", settings.model_dir, remedy)
    else:
        chosen = _choose_afresh(settings, earlier, began)
    given = {name: value for name, value in settings.given.items() if name not in ("auto", "time_budget")}
    given = with_fallback(given, {"keep_columns": ("all",), "top_k": 0})
    if not stored.run or stored.run.flags.get("compact"):
        given = with_fallback(given, {"compact": True})
    has_pool = settings.data.unlabeled_file is not None
    if settings.stages.do_distill:
        given = with_fallback(given, {"student": "auto"} | ({"do_label": True} if has_pool else {}))
    elif has_pool and not (settings.stages.do_label or settings.stages.do_pretrain):
        log.warning(
            "--auto does not learn from --unlabeled_file here. That is for --labels with few labelled rows, and for "
            "--suggest, --do_annotate, --do_distill and --do_pretrain."
        )
    if stored.run and not settings.names_training_data:
        return build_settings(given)  # a plain call recalls the rest from the run
    if settings.data.dev_file is not None and chosen.get("valid_fraction") == 0:  # the run began without that file
        chosen = {name: value for name, value in chosen.items() if name != "valid_fraction"}
    plain = build_settings(with_fallback(given, parse_flags(chosen)))
    log.info("The same run, without --auto:\n  %s", command(storable(plain.given)))
    return plain


def _choose_afresh(settings: Settings, earlier: dict[str, Any], began: float) -> dict[str, Any]:
    if settings.data.train_records or settings.data.dev_records or not settings.names_training_data:
        raise UserError(
            "--auto needs labelled text, as --train_file or --task_name, or else --unlabeled_file with --labels. "
            "Ready records will not do."
        )
    whole = dataclasses.replace(settings, data=dataclasses.replace(settings.data, valid_fraction=0.0))
    texts, folder = Texts(dataclasses.replace(plan_data(whole, None), joins_title=True)), settings.model_dir
    task = named_task(settings.data, settings.table) or texts.task  # which says what is read, before any long work
    assert task
    with console.quiet():  # the plain call says what else it finds in the data
        data = survey(settings, texts, task)
    of_text = _title_with_body(settings, texts)
    check_trainable(task)
    check_goals(settings.decision, task, settings.prediction.predict_threshold)
    is_timed = settings.table.time_column is not None  # then the fraction is that of the latest rows, which also teach
    seed, fraction = settings.training.seed, None if is_timed else settings.data.valid_fraction
    hold_out = functools.partial(with_rows_held_out, data, texts, fraction, seed)
    may_fold = (
        data.dev_rows is None and not fraction and (is_timed or _may_fold(settings, data.rows, is_whole=data.is_whole))
    )
    with console.quiet():
        if fraction or (data.dev_rows is None and not may_fold):
            data = hold_out()
        elif may_fold and not is_timed:
            with_rows_held_out(data, texts, None, seed)  # refuses a table in which no class has a second text
    sample = [(example.text_a, example.label) for example in data.sample]
    asked = files.fingerprint(run_flags(settings.given), data.rows, data.dev_rows, sample)
    if earlier.get("asked") == asked:  # by a call that was killed before its first checkpoint
        return earlier["chosen"]

    hardware = dataclasses.replace(settings.hardware, train_in_bfloat16=_may_train_in_bfloat16(settings))
    settings = dataclasses.replace(settings, hardware=hardware)
    with contextlib.ExitStack() as stack:
        with console.quiet():
            engine = stack.enter_context(contextlib.closing(open_engine(hardware, folder)))
        if engine.workers.is_chief:
            for path in files.distinct([folder, settings.output_dir]):
                stack.enter_context(locked(path))
            stack.enter_context(guarding_writes())
            for name in (AUTO, RECORD, "report.html"):
                Written(folder).check(name)
        log.info(
            "Choosing a model for %s rows, to finish within %s.",
            f"{data.rows:,}",
            console.duration(settings.automatic.time_budget),
        )
        chosen, seconds = Chooser(settings, data, hold_out if may_fold else None, engine, began).flags()
        chosen |= of_text
        if engine.workers.is_chief:
            facts = {"format": FORMAT, "asked": asked, "time_budget": settings.automatic.time_budget}
            files.write_json(files.join(folder, AUTO), facts | {"chosen": chosen})
        engine.workers.wait()
    flags = dict(settings.given) | chosen
    _announce(flags, seconds, settings.automatic.time_budget)
    if (data.dev_rows or data.rows * (flags.get("valid_fraction") or 1)) < _FEWEST_TELLING_ROWS:
        log.warning("Fewer than %d rows can be scored, so the score will say little. Label more.", _FEWEST_TELLING_ROWS)
    return chosen


def _title_with_body(settings: Settings, texts: Texts) -> dict[str, str]:
    """The flag that joins them, if the table has both and the user has not named the text."""
    if settings.table.text_column or len(names := recorded(texts.columns, "text")) < 2:
        return {}
    log.info("The text is %s and %s together. To choose, give --text_column.", *map(shown, names))
    return {"text_column": ",".join(names)}


def _may_fold(settings: Settings, rows: int, *, is_whole: bool) -> bool:
    """Whether the score can come from folds, so that every row both teaches and tests."""
    is_pretrained = settings.stages.do_pretrain or files.is_folder(settings.pretrained_dir)
    is_one_machine = cluster_size() == 1 and not settings.hardware.uses_tpu
    is_small = (rows <= MOST_FOLDED_ROWS and is_whole) or bool(settings.iterating.folds)
    needs_dev = settings.control.judges_checkpoints or settings.stages.do_distill
    return is_small and is_one_machine and not (is_pretrained or needs_dev)


def _may_train_in_bfloat16(settings: Settings) -> bool:
    """It is measured only on one CPU, which is where it is known to score the same."""
    hardware = settings.hardware
    if {"use_bfloat16", "train_in_bfloat16"} & set(settings.given):
        return hardware.train_in_bfloat16
    is_one_cpu = hardware.engine == "strategy" and device_kind(hardware) == "CPU" and cluster_size() == 1
    return is_one_cpu and device_count(hardware) == 1 and bfloat16_gain() > _LEAST_BFLOAT16_GAIN


def _announce(flags: dict[str, Any], seconds: float, budget: float) -> None:
    model = flags.get("init_checkpoint", "random weights")
    parts = [f"fit a head on {model}"]
    if flags["learning_rate"]:
        length = f"{flags['train_steps']:,} steps" if "train_steps" in flags else f"{flags['num_train_epochs']} epochs"
        parts.append(f"fine-tune it for {length} of {flags['train_batch_size']} rows")
    parts += [f"test that in {flags['folds']} folds"] if "folds" in flags else []
    parts.append("add n-grams if they help, and calibrate" if flags["ngrams"] else "calibrate")
    log.info("Plan: %s. About %s in all.", ", ".join(parts), console.duration(seconds))
    if uncounted := [
        f"--{stage}" for stage in ("do_audit", "do_pretrain", "do_distill", "do_export") if flags.get(stage)
    ]:
        log.info("That leaves out the time for %s.", " and ".join(uncounted))
    if seconds > 1.2 * budget:
        log.warning(
            "That is more than --time_budget=%g: this data, with these flags, cannot be done sooner here.", budget
        )
