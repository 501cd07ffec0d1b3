"""Whether a call has any labelling to do, and what it then reads."""

import contextlib
import dataclasses
import difflib
import fnmatch
import functools
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any

from xltune import console
from xltune.labelling.annotation_file import AnnotationFile, read_annotations
from xltune.labelling.class_names import has_meaning, read_classes
from xltune.labelling.label_sheets import ANNOTATIONS, GUESS, SheetReader, is_sheet
from xltune.labelling.pool import Pool, gather, is_plenty, labels_of
from xltune.processors import Corpus, TableOptions, UserError, files, open_tables
from xltune.processors.duplicates import text_digest
from xltune.processors.errors import listed, shown
from xltune.runs.labelling_files import FORMAT, LABELLING, table_of
from xltune.runs.ownership import Written
from xltune.runs.run_record import RunRecord
from xltune.settings import groups
from xltune.settings.parsing import FLAGS, Settings, build_settings, command, parse_flags, storable, with_fallback

log = logging.getLogger("xltune")

_INPUTS, _SUGGESTED = "inputs.json", "to_label*.csv"
_DATA = ("train_file", "unlabeled_file", "labels_file")
_RECALLED = {*_DATA, "seed"} | {name for name, flag in FLAGS.items() if flag.group is groups.TableFlags}
_OF_ENCODER = {name for name, flag in FLAGS.items() if flag.group is groups.ModelFlags}


@dataclass(frozen=True)
class Inputs:
    settings: Settings  # with what the folder supplies
    pool: Pool  # without the answers in `annotations`
    annotations: AnnotationFile | None
    tables: list[Any]  # the user's own training files

    def annotated(self) -> Pool:
        """The folder's answers count for the texts of this call, and for no others."""
        answers = self.annotations.answers() if self.annotations else []
        return self.pool.with_answers(one for one in answers if text_digest(one.example) in self.pool.digests)


def with_listed_labels(settings: Settings) -> Settings:
    """For a call with no labelling to do, `--labels_file` is another way to give `--labels`."""
    if settings.labelling.labels_file is None:
        return settings
    given = {name: value for name, value in settings.given.items() if name != "labels_file"}
    return build_settings(given | {"labels": tuple(read_classes(None, settings.labelling.labels_file))})


def read_inputs(settings: Settings, run: RunRecord | None) -> Inputs | None:
    """None if the call is an ordinary one. `run` is the folder's, unless that is about to be overwritten."""
    is_asked, is_auto = settings.asks_for_labels, settings.automatic.auto
    if not (is_asked or settings.stages.do_train) or table_of(settings.given):
        return None
    if {"task_name", "train_records", "data_dir"} & set(settings.given):
        if is_asked:
            raise UserError(f"{_asking(settings)} needs your own files. Give --unlabeled_file or --train_file.")
        return None
    settings = _with_recalled(settings, run) if is_asked or is_auto else settings
    given, has_pool = _training_files(settings), settings.data.unlabeled_file is not None
    sheets = [table for table in given if _is_sheet(table, settings)]
    tables = [table for table in given if not any(table is sheet for sheet in sheets)]
    path = files.join(settings.output_dir, ANNOTATIONS)
    has_answers = (is_asked or is_auto) and _is_sheet(path, settings)
    is_certain = is_asked or bool(sheets) or (is_auto and has_pool and not given)
    classes = read_classes(settings.table.labels, settings.labelling.labels_file) if is_certain or is_auto else {}
    goes_on = run and not table_of(run.flags) and not has_answers  # an ordinary run is resumed as it began
    if not (is_certain or (is_auto and given and (classes or has_answers) and not goes_on)):
        return None
    if not (given or has_pool):
        raise UserError(f"{_asking(settings)} needs texts. Give --unlabeled_file, with --labels or --labels_file.")
    if not (given or classes):
        raise UserError(
            "The texts have no labels, so the classes must be named. Add --labels=billing,login,shipping or the like, "
            "or --labels_file, or labelled rows as --train_file."
        )

    table_flags = dataclasses.replace(settings.table, labels=(*classes,) or None)
    options = TableOptions(**dataclasses.asdict(table_flags), joins_title=True)
    sources = {"train": tuple(tables) or None, "unlabeled": settings.data.unlabeled_file}
    sources = {split: source for split, source in sources.items() if source is not None}
    with contextlib.nullcontext() if is_certain else console.quiet():
        corpus = open_tables(sources, options) if sources else None
        if corpus and not _is_one_choice_of_labels(corpus):
            if is_asked or not tables:
                raise UserError(
                    f"{_asking(settings)} is for one column of classes on single texts: not for scores, pairs, "
                    "several targets or --time_column. Train on those with --train_file."
                )
            return None
        if corpus and not (is_certain or has_answers or _names_count(settings, corpus, classes)):
            return None
        known = classes or dict.fromkeys(corpus.task.labels if corpus else (), "")
        reader = SheetReader(known, options, corpus.columns if corpus else {}, is_listed=bool(classes or tables))
        named = [*known]  # before the sheets add to them
        read = functools.partial(read_annotations, reader=reader, is_for_page=settings.stages.do_annotate)
        reader.added = [name for answer in read(path) for name in answer.labels] if has_answers and sheets else []
        pool = gather(corpus, sheets, reader, settings.training.seed, _dev_texts(settings, options))

    file = AnnotationFile(path, read, pool.columns) if has_answers or settings.stages.do_annotate else None
    inputs = Inputs(settings, pool, file, tables)
    now = inputs.annotated()
    if corpus and not is_certain and now.answers == pool.answers and not _names_count(settings, corpus, classes):
        return None
    _check_classes(now, settings)
    _say_what_was_read(inputs, now)
    _say_added_classes(now, named)
    return inputs


def remember(settings: Settings) -> None:
    """A later call in this folder need not name the pool and the classes again."""
    flags = {name: value for name, value in storable(settings.given).items() if name in _RECALLED | _OF_ENCODER}
    if "train_file" in flags:  # a sheet that is still blank may be replaced or removed
        kept = [path for path in files.each_table(flags.pop("train_file"), "--train_file") if not _is_blank_sheet(path)]
        flags |= {"train_file": kept} if kept else {}
    files.write_json(files.join(settings.output_dir, LABELLING, _INPUTS), {"format": FORMAT, "flags": flags})


def _dev_texts(settings: Settings, options: TableOptions) -> set[bytes]:
    if settings.data.dev_file is None:
        return set()
    with console.quiet():
        corpus = open_tables({"dev": settings.data.dev_file}, dataclasses.replace(options, unseen_labels=True))
        return {text_digest(example) for example in corpus.split("dev")()}


def _is_sheet(table: Any, settings: Settings) -> bool:
    return is_sheet(table, TableOptions(encoding=settings.table.encoding, separator=settings.table.separator))


def _is_blank_sheet(path: str) -> bool:
    """One that is as `--suggest` wrote it."""
    name = files.name_of(path)
    return fnmatch.fnmatch(name, _SUGGESTED) and Written(files.folder_of(path)).may_replace(name)


def _training_files(settings: Settings) -> list[Any]:
    return [] if settings.data.train_file is None else files.each_table(settings.data.train_file, "--train_file")


def _with_recalled(settings: Settings, run: RunRecord | None) -> Settings:
    """Sheets that are given back join the earlier training files. Other training files take their place."""
    earlier = files.read_stamp(files.join(settings.output_dir, LABELLING, _INPUTS)).get("flags", {})
    if run and not table_of(run.flags):  # an ordinary run, whose own files are the ones to go on from
        earlier = {name: value for name, value in run.flags.items() if name in _RECALLED and settings.asks_for_labels}
    given, tables = dict(settings.given), _training_files(settings)
    has_own_table = bool(earlier) and not all(_is_sheet(table, settings) for table in tables)
    if not earlier or (settings.iterating.overwrite and (has_own_table or "unlabeled_file" in given)):
        return settings
    left_out = {"labels", "labels_file"} if {"labels", "labels_file"} & set(given) else set()
    left_out |= _OF_ENCODER if settings.model.names_model else set()
    recalled = parse_flags({name: value for name, value in earlier.items() if name not in left_out | set(given)})
    if tables and not has_own_table and "train_file" in earlier:
        named = {files.real_path(table) for table in tables if isinstance(table, str)}
        before = files.each_table(earlier["train_file"], "--train_file")
        if more := [path for path in before if files.real_path(path) not in named]:
            recalled["train_file"], given["train_file"] = tuple(more), (*more, *tables)
    if recalled:
        log.info("As before in %s: %s", settings.output_dir, command(recalled).removeprefix("xltune "))
    return build_settings(with_fallback(given, recalled))


def _is_one_choice_of_labels(corpus: Corpus) -> bool:
    return not (corpus.has_scores or corpus.task.pairs or corpus.further or "time" in corpus.columns)


def _names_count(settings: Settings, corpus: Corpus, classes: dict[str, str]) -> bool:
    """Beside a labelled table they do if a class has no row, or if there are few rows and a pool."""
    counts = Counter(name for example in corpus.split("train")() for name in labels_of(example))
    named = [name for name, about in classes.items() if about or has_meaning(name)]
    if any(not counts[name] and name != settings.decision.unknown_label for name in named):
        return True
    stages = settings.stages
    has_other_use = stages.do_distill or stages.do_pretrain or stages.do_label
    has_pool = "unlabeled" in corpus.splits or any(one.text_a.strip() for one in corpus.blank["train"]())
    return bool(named) and has_pool and not (has_other_use or is_plenty(counts.total(), len(classes)))


def _check_classes(pool: Pool, settings: Settings) -> None:
    if len(pool.classes) < 2:
        raise UserError(f"There is only one class, {listed([*pool.classes])}. Give at least two with --labels.")
    used = {name for answer in pool.answers.values() for name in answer.labels}
    codes = [name for name, about in pool.classes.items() if not (about or has_meaning(name) or name in used)]
    if len(codes) > len(pool.classes) / 2 and not (used or settings.stages.do_annotate or settings.stages.suggest):
        raise UserError(
            f"Labels such as {listed(codes, 3)} say nothing of their texts. Use words, or give each a description in "
            "--labels_file."
        )


def _say_what_was_read(inputs: Inputs, now: Pool) -> None:
    labelled = sum(bool(answer.labels) for answer in now.answers.values())
    different = len(now.digests)
    log.info(
        "%s different texts, %s of them labelled, and %s classes.", f"{different:,}", f"{labelled:,}", len(now.classes)
    )
    several = sum(len(answer.labels) > 1 for answer in now.answers.values())
    if several and not now.has_several_labels:
        log.warning("%s row(s) have several labels, which makes the model multi-label.", f"{several:,}")
    folder = inputs.settings.output_dir
    given = {files.real_path(table) for table in _training_files(inputs.settings) if isinstance(table, str)}
    for path in (files.join(folder, name) for name in fnmatch.filter(files.names_in(folder), _SUGGESTED)):
        if files.real_path(path) not in given and not _is_blank_sheet(path):
            log.warning("%s has been edited, but is not used. To use its labels, give it as --train_file.", path)
    path = files.join(folder, ANNOTATIONS)
    if not inputs.annotations and files.exists(path) and files.real_path(path) not in given:
        log.warning("%s is not used. If it has your answers, give it as --train_file.", path)
    if inputs.annotations and (answers := inputs.annotations.answers()):
        others = sum(text_digest(answer.example) not in now.digests for answer in answers)
        log.info("That counts %s answers in %s.", f"{len(answers) - others:,}", inputs.annotations.path)
        if others:
            log.warning("Its %s other answers are of other texts. To use them, give it as --train_file.", f"{others:,}")


def _say_added_classes(pool: Pool, named: list[str]) -> None:
    """One may be a slip of the hand. Where sheets are all there is, their guesses stand for the names."""
    answers = pool.answers.values()
    named = named or sorted({one.example.row.cells.get(GUESS, "") for one in answers} - {""})
    counts = Counter(name for one in answers for name in one.labels if name not in named)
    for name, count in counts.items():
        for nearest in difflib.get_close_matches(name, named, n=1, cutoff=0):
            log.warning(
                "The class %s comes from %s answer(s), not from the names. If it is a slip for %s, correct it.",
                shown(name),
                f"{count:,}",
                shown(nearest),
            )


def _asking(settings: Settings) -> str:
    names = [name for name in ("suggest", "do_annotate", "llm_url") if settings.given.get(name)]
    return f"--{names[0]}" if names else "A model from names"
