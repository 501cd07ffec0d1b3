"""The models that are compared, and their answers to rows that none of them was trained on."""

import dataclasses
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xltune import console
from xltune.predictor.decision import Decider
from xltune.predictor.text_predictor import TextPredictor
from xltune.processors import Example, Task, UserError
from xltune.processors.corpus import parts_of
from xltune.processors.duplicates import text_digest
from xltune.runs.plan.data_sources import plan_data
from xltune.runs.provenance import Provenance, read_provenance
from xltune.runs.run_record import text_columns
from xltune.runs.texts import Texts
from xltune.runs.trained_rows import row_digests_of
from xltune.scoring.held_out import HeldOut, further_split
from xltune.settings.parsing import Settings

log = logging.getLogger("xltune")
_TIMED_ROWS = 200

Reply = tuple[Any, bool]  # the answer, which is the best guess below a cut-off, and whether it needs review
Replies = dict[str, list[Reply | None]]  # by target, for each row. The first target's name is empty.


@dataclass(frozen=True)
class Contender:
    folder: str
    origin: Provenance
    rows: Sequence[Example] = ()  # those of --dev_file or its own held-out ones, as it reads them
    folds: Mapping[str, HeldOut] = field(default_factory=dict)  # its outputs for these rows, if it has learnt them
    groups: frozenset[str] = frozenset()  # of --group_column, that it was trained on

    @property
    def task(self) -> Task:
        assert self.origin.record.task
        return self.origin.record.task

    @property
    def further(self) -> dict[str, Any]:
        """The kind and the labels of each further target, by name."""
        return self.origin.record.columns.get("further_tasks", {})

    def reads_as(self, other: "Contender") -> bool:
        """Whether it can be given the other's examples."""
        mine, theirs = (one.origin.record.columns for one in (self, other))
        joined = [[len(names) for names in text_columns(columns) if names[1:]] for columns in (mine, theirs)]
        features = [[one["name"] for one in columns.get("feature_kinds", ())] for columns in (mine, theirs)]
        return joined[0] == joined[1] and features[0] in ([], features[1])


def open_contenders(folders: Sequence[str]) -> list[Contender]:
    found = []
    for folder in folders:
        if not (origin := read_provenance(folder)):
            raise UserError(
                f"--compare: {folder} holds no trained run. Give the --output_dir of one, a student's folder, an "
                "export or a portable folder."
            )
        found.append(Contender(folder, origin))
    if len({(one.task.kind, one.task.pairs) for one in found}) > 1:
        raise UserError("These runs are of different kinds of task, so no score compares them. Choose others.")
    if any(str(one.origin.record.columns.get("label")) in other.further for one in found for other in found):
        raise UserError("These runs have other first targets. Train them with the same first name in --label_column.")
    return found


def with_rows(one: Contender, task: Task, settings: Settings) -> Contender:
    """`task` has the labels of all the models."""
    record, names_rows = one.origin.record, settings.data.dev_file is not None
    if record.is_finished_model and not names_rows:
        return one
    plan = dataclasses.replace(plan_data(settings, record, task, record.columns), keeps_unseen_labels=True)
    texts, held = Texts(plan), HeldOut.stored_in(one.origin.model_folder) if one.origin.model_folder else {}
    if "group" in record.columns:
        one = dataclasses.replace(one, groups=_trained_groups(one, texts))
    try:
        with console.quiet():
            if "train" not in held or texts.has("dev"):
                return dataclasses.replace(one, rows=list(texts.stream("dev")()))
            train = list(texts.stream("train")())
    except UserError as error:
        if names_rows:
            raise
        log.warning("The held-out rows of %s cannot be read. %s", one.folder, error)
        return one
    tested = set(_digests(held["train"]))  # they are found by their texts, since the file may have been changed
    return dataclasses.replace(one, rows=[row for row in train if text_digest(row) in tested], folds=held)


def _trained_groups(one: Contender, texts: Texts) -> frozenset[str]:
    """From its training table, which may have gained other rows since."""
    cause = "An export does not keep them."
    if not one.origin.record.is_finished_model:
        try:
            with console.quiet():
                rows = list(texts.stream("train")())
        except UserError as error:
            cause = str(error)
        else:
            trained = itertools.compress(rows, np.isin(row_digests_of(rows), one.origin.trained_rows))
            return frozenset(row.row.group for row in trained if row.row.group is not None)
    log.warning("The groups that %s was trained on are not known, so their rows may be scored. %s", one.folder, cause)
    return frozenset()


def shared_rows(contenders: Sequence[Contender], source: Contender, *, of_one_file: bool) -> dict[str, list[Example]]:
    """The rows of `source` that can test every model. By folder, as each model reads them."""
    key: Callable[[Example], Any] = (lambda row: row.row.place) if of_one_file else text_digest
    is_kept, found = np.ones(len(source.rows), bool), {}
    for one in contenders:
        own, may_borrow = _in_turn((key(row), row) for row in one.rows), one.reads_as(source)
        rows = [next(own[key(row)]) if key(row) in own else row for row in source.rows]
        is_own = np.array([key(row) in own for row in source.rows], bool)
        is_of_group = np.array([row.row.group in one.groups for row in rows], bool)
        is_seen = (np.isin(row_digests_of(rows), one.origin.trained_rows) | is_of_group) & ~(is_own & bool(one.folds))
        if is_seen.any():
            seen = f"{is_seen.sum():,} of the rows" + (" or on their groups" if one.groups else "")
            log.warning("%s was trained on %s, so those are left out.", one.folder, seen)
        is_kept &= ~is_seen & (is_own | may_borrow)
        found[one.folder] = rows
    return {folder: list(itertools.compress(rows, is_kept)) for folder, rows in found.items()}


def _in_turn(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Iterator[Any]]:
    """Each key's values, again and again. Rows with one text may differ in their columns, and so in their answers."""
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return {key: itertools.cycle(values) for key, values in found.items()}


def replies_of(one: Contender, model: TextPredictor, rows: Sequence[Example]) -> tuple[Replies, float]:
    """Also gives its texts a second. A row that it has learnt is answered by the fold that did not learn it."""
    stored = _replies_of_folds(one, model) if one.folds else {}
    digests = [*map(text_digest, rows)]
    asked = [n for n, digest in enumerate(digests) if digest not in stored.get("", {}) or n < _TIMED_ROWS]
    items = [parts_of(rows[place]) for place in asked]
    model.answers(items[:1])  # a runtime's first call is slow
    began = time.perf_counter()
    answers = model.answers(items)
    speed, found = len(items) / (time.perf_counter() - began), Replies()
    for name, decider in model.deciders.items():
        own = answers.further[name] if name else answers
        guesses = decider.kind.answers(own.guesses, decider.labels)
        given = (guess if answer is None else answer for answer, guess in zip(own.predictions, guesses, strict=True))
        fresh = dict(zip(asked, zip(given, own.columns["needs_review"].tolist(), strict=True), strict=True))
        found[name] = [
            next(stored[name][digest]) if digest in stored.get("", {}) else fresh[place]
            for place, digest in enumerate(digests)
        ]
    return found, speed


def _replies_of_folds(one: Contender, model: TextPredictor) -> dict[str, dict[bytes, Iterator[Reply | None]]]:
    """By target, and by the digest of the text."""
    first, found = one.folds["train"], {}
    digest_at = dict(zip(first.rows.tolist(), _digests(first), strict=True))
    for number, (name, decider) in enumerate(model.deciders.items()):
        held = one.folds[further_split(number - 1)] if name else first
        replies = dict(zip(held.rows.tolist(), _replies(decider, held), strict=True))
        found[name] = _in_turn((digest, replies.get(row)) for row, digest in digest_at.items())
    return found


def _replies(decider: Decider, held: HeldOut) -> list[Reply]:
    decisions, columns, _ = decider.judged(held.logits, held.under(decider).guesses, held.familiarity)
    answers = decider.kind.answers(decisions, decider.answer_labels)
    return list(zip(answers, columns["needs_review"].tolist(), strict=True))


def _digests(held: HeldOut) -> list[bytes]:
    assert held.digests is not None
    content = held.digests.tobytes()
    return [content[start : start + 8] for start in range(0, len(content), 8)]
