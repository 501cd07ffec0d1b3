"""Before training: guesses from the classes' names, a language model's labels, the page, and the rows to label next.

What follows is a call like any other, on one table that has all of those labels, each marked with its source.
"""

import contextlib
import dataclasses
import logging
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xltune.labelling import language_model, overview, recipe_of_guesses, training_table
from xltune.labelling.annotation_file import corrections_path
from xltune.labelling.answers import FEWEST_TESTING_ROWS
from xltune.labelling.label_sheets import GUESS, LABEL, TO_LABEL, free_path, own_cells, sheet_bytes
from xltune.labelling.labelling_inputs import Inputs, read_inputs, remember, with_listed_labels
from xltune.labelling.language_model import KeptAnswers, LanguageModel
from xltune.labelling.learner import Learner
from xltune.labelling.next_rows import for_a_person
from xltune.labelling.pool import Pool
from xltune.labelling.pool_encoders import PoolEncoders
from xltune.labelling.sample_reader import SampleReader
from xltune.labelling.suspects import suspects_of
from xltune.processors import UserError, files, marks
from xltune.runs.labelling_files import LABELLING, facts_path
from xltune.runs.locks import locked
from xltune.runs.ownership import protect_inputs
from xltune.runs.plan.stored import Stored, read_stored
from xltune.runs.written import guarding_writes
from xltune.settings.parsing import Settings, command, input_paths
from xltune.training.workers import cluster_size

log = logging.getLogger("xltune")


@dataclass
class Gathered:
    settings: Settings  # of the call that follows
    recipe: dict[str, Any] | None = None  # the flags that --auto is to fill in, if they are settled
    facts: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # the last ones on the terminal
    # By title, a name and a content. They are written last, since a new run would take the place of these files too.
    sheets: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # each path with its flag
    waited_seconds: float = 0.0  # for a person or a language model, which the budget leaves out
    needs_overwrite: bool = False  # for a later call to train on more labels


def gather_labels(given: Settings, began: float) -> Gathered:
    """For an ordinary call, its settings as they are."""
    stored = _stored(given)
    if not (inputs := read_inputs(given, None if given.iterating.overwrite else stored.run)):
        return Gathered(with_listed_labels(given))
    settings, flags = inputs.settings, inputs.settings.labelling
    if cluster_size() > 1:
        raise UserError("Labelling is for one machine, and TF_CONFIG names several. Unset it.")
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listening(settings)) if settings.stages.do_annotate else None
        kept = KeptAnswers(settings.output_dir)
        pool = inputs.annotated()
        requests = _planned_requests(settings, pool, kept)
        teacher = LanguageModel(str(flags.llm_url), str(flags.llm_model)) if requests else None
        pool = pool.with_answers(kept.answers(pool, flags.llm_model))
        _check(settings, stored, pool, gets_labels=bool(requests or listener))
        if teacher:
            teacher.check()
        stack.enter_context(locked(files.join(settings.output_dir, LABELLING)))
        stack.enter_context(guarding_writes())
        remember(settings)

        lines, waited_seconds = [], 0.0
        if listener:
            with PoolEncoders(settings, pool, began, is_for_page=True) as reading:
                lines += _annotate(inputs, stored, kept, reading.reader, listener)
            pool = inputs.annotated().with_answers(kept.answers(inputs.pool, flags.llm_model))
            waited_seconds = time.monotonic() - began
        reading = stack.enter_context(PoolEncoders(settings, pool, began + waited_seconds))
        if teacher:  # after the page, so that it is shown the person's answers
            sample, asked_at = reading.sample(pool), time.monotonic()
            pool = language_model.ask(teacher, pool, sample, kept, requests)
            waited_seconds += time.monotonic() - asked_at
        gathered = Gathered(recipe_of_guesses.without_labelling(given))
        if settings.stages.do_train:
            gathered = _for_training(settings, stored, pool, reading)
        if settings.stages.suggest:
            _add_suggestions(gathered, settings.stages.suggest, pool, reading.learner(pool))
    will_need_overwrite = gathered.recipe is None and (settings.stages.do_train or _has_run_to_keep(settings, stored))
    gathered.needs_overwrite = will_need_overwrite or settings.stages.do_export or settings.decision.has_goal
    gathered.lines[:0], gathered.waited_seconds = lines, waited_seconds
    gathered.inputs = {path: flag for flag, path in input_paths(settings.given)}
    return gathered


def write_sheets(gathered: Gathered) -> dict[str, Any]:
    """Once any training is done. Returns what `xltune.run` adds to its results."""
    folder, lines, paths = gathered.settings.output_dir, [*gathered.lines], {}
    if gathered.sheets:
        with locked(folder), guarding_writes():
            protect_inputs(gathered.inputs)
            for title, (name, content) in gathered.sheets.items():
                paths[name] = free_path(folder, name)
                files.write_bytes(paths[name], content)
                lines.append(f"{title}: {paths[name]}")
    if TO_LABEL in paths:
        again = _training_command(folder, paths[TO_LABEL], overwrite=gathered.needs_overwrite)
        lines.append(f'Fill in its column "label". Then: {again}')
    if lines:
        log.info("\n".join(lines))
    facts = {name: value for name, value in gathered.facts.items() if name in ("labels_by_source", "classes")}
    facts |= {"to_label": paths[TO_LABEL]} if TO_LABEL in paths else {}
    return {"labelling": facts} if facts else {}


def _stored(settings: Settings) -> Stored:
    """`--overwrite` also replaces a run that cannot be read."""
    try:
        return read_stored(settings)
    except UserError:
        if not settings.iterating.overwrite:
            raise
        return Stored()


def _has_run_to_keep(settings: Settings, stored: Stored) -> bool:
    return bool(recipe_of_guesses.reason_to_keep(settings, stored))


def _training_command(folder: str, sheet: str, *, overwrite: bool) -> str:
    return command({"output_dir": folder, "train_file": sheet} | ({"overwrite": True} if overwrite else {}))


@contextlib.contextmanager
def _listening(settings: Settings) -> Iterator[socket.socket]:
    from xltune.labelling.annotation_server import listen  # FastAPI is slow to import

    with listen(settings.serving.port) as listener:
        yield listener


def _planned_requests(settings: Settings, pool: Pool, kept: KeptAnswers) -> int:
    flags = settings.labelling
    if not flags.llm_url:
        return 0
    language_model.check_address(flags.llm_url)
    requests, known = language_model.requests_left(pool, kept, str(flags.llm_model), flags.llm_rows)
    earlier = f" {known:,} of its answers are kept from before." if known else ""
    log.info("%s requests will be made to %s at %s.%s", f"{requests:,}", flags.llm_model, flags.llm_url, earlier)
    return requests


def _check(settings: Settings, stored: Stored, pool: Pool, *, gets_labels: bool) -> None:
    if (settings.stages.suggest or settings.labelling.llm_url) and not pool.texts:
        raise UserError("Every text has a label, so none is left to choose. Give more with --unlabeled_file.")
    if not pool.digests:
        raise UserError("The files hold no text. Check --text_column.")
    if settings.stages.do_train:
        path = None if gets_labels else recipe_of_guesses.path_of_table(pool, settings)
        recipe_of_guesses.replaces_run(settings, stored, path)
        if not settings.stages.do_annotate:
            recipe_of_guesses.check_can_be_scored(pool, settings)


def _annotate(
    inputs: Inputs, stored: Stored, kept: KeptAnswers, reader: SampleReader, listener: socket.socket
) -> list[str]:
    from xltune.labelling import annotating

    settings, file, lines = inputs.settings, inputs.annotations, []
    assert file
    if inputs.pool.texts:
        taught = inputs.pool.with_answers(kept.answers(inputs.pool, settings.labelling.llm_model))
        annotating.label_pool(taught, reader, file, listener)
    else:
        table = inputs.tables[0]
        is_beside = isinstance(table, str) and not files.is_read_only(files.folder_of(files.real_path(table)))
        folder = files.folder_of(files.real_path(table)) if is_beside else settings.output_dir
        path = corrections_path(folder, table if isinstance(table, str) else "train_file", inputs.pool, file.answers())
        suspects = suspects_of(inputs.pool, reader)
        if count := annotating.check_suspects(inputs.pool, suspects, file, listener, path):
            lines.append(f"{count:,} corrections: {path}")
    if answers := file.answers():
        lines.append(f"{len(answers):,} answers: {file.path}")
        again = _training_command(settings.output_dir, file.path, overwrite=_has_run_to_keep(settings, stored))
        lines += [] if settings.stages.do_train else [f"To train on them: {again}"]
    return lines


def _for_training(settings: Settings, stored: Stored, pool: Pool, reading: PoolEncoders) -> Gathered:
    recipe_of_guesses.check_can_be_scored(pool, settings)
    path = recipe_of_guesses.path_of_table(pool, settings)
    if not (files.exists(path) and (facts := files.read_stamp(facts_path(path)))):
        more: dict[str, Any] = {}
        if recipe_of_guesses.needs_guesses(pool, settings):
            table = training_table.with_guesses(pool, reading.learner(pool))
            more["encoder"] = reading.model_flags(is_frozen=not recipe_of_guesses.TUNING & set(settings.given))
            more["classes"] = [*map(dataclasses.asdict, overview.overview(reading.learner(pool)))]
        else:
            lacks_class = settings.automatic.auto and pool.open_texts and len(pool.counts) < len(pool.classes)
            table = training_table.without_guesses(pool, reading.learner(pool) if lacks_class else None)
        facts = recipe_of_guesses.keep_table(path, table, settings, stored, **more)
    gathered = Gathered(*recipe_of_guesses.training_call(settings, stored, path, facts), facts)
    if groups := [overview.Group(**group) for group in facts.get("classes", ())]:
        gathered.lines += overview.as_lines(groups)
        gathered.sheets["Shares and typical texts"] = overview.CLASSES, overview.as_table(groups)
    gathered.lines.append(_of_sources(facts["labels_by_source"]))
    if not gathered.settings.stages.do_eval and settings.stages.do_eval:
        gathered.lines.append(
            f"The accuracy is unknown: that takes {FEWEST_TESTING_ROWS} random rows that a person has labelled."
        )
        if not settings.stages.suggest:
            page = command({"output_dir": settings.output_dir})
            gathered.lines.append(f"To find out: {page} --do_annotate, or --suggest=100 for a spreadsheet")
    return gathered


def _of_sources(counts: dict[str, int]) -> str:
    sources = {marks.PERSON: "from a person", marks.LLM: "from a language model", marks.NAMES: "guessed"}
    return f"Training labels: {', '.join(f'{counts[by]:,} {sources[by]}' for by in sources if counts[by])}."


def _add_suggestions(gathered: Gathered, count: int, pool: Pool, learner: Learner) -> None:
    picks, last = for_a_person(learner, count), (GUESS, LABEL, marks.CHOSEN_AS)
    rows = [
        own_cells(learner.sample.examples[pick.row], pool.columns)
        | dict(zip(last, (learner.guesses[pick.row], "", pick.chosen_as), strict=True))
        for pick in picks
    ]
    if len(rows) < count:
        log.warning("Only %s texts are left to suggest, of those that were read.", f"{len(rows):,}")
    if rows:
        gathered.sheets[f"{len(rows):,} rows to label"] = TO_LABEL, sheet_bytes(rows, last)
