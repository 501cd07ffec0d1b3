"""The one table that a model is trained on: people's labels, a language model's, and guesses, each marked as such."""

import json
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.labelling.answers import FEWEST_TESTING_ROWS, Answer
from xltune.labelling.class_names import has_meaning, in_words
from xltune.labelling.label_sheets import own_cells, text_columns
from xltune.labelling.learner import Learner
from xltune.labelling.pool import Pool, labels_of
from xltune.labelling.refining import most_typical
from xltune.processors import Example, marks
from xltune.processors.duplicates import text_digest
from xltune.processors.near_duplicates import alike_pairs, signature
from xltune.processors.tables.columns import recorded

_WEIGHT = "row_weight"
_PERSON_WEIGHT = 2.0  # among guesses, whose mean weight is 1
_FEW_GUESSES = 5
_LONE_NAME_WEIGHT = 10  # times the rows of a usual class, since a name lies far from any real text


@dataclass(frozen=True)
class Row:
    answer: Answer
    weight: float


@dataclass(frozen=True)
class TrainingTable:
    pool: Pool
    rows: list[Row]

    @property
    def testing_rows(self) -> int:
        """0 if there are too few to give a score."""
        count = len({text_digest(row.answer.example) for row in self.rows if row.answer.tests})
        return count if count >= FEWEST_TESTING_ROWS else 0

    @property
    def sources(self) -> dict[str, int]:
        """How many rows a person, a language model and the names have labelled."""
        counts = Counter(row.answer.by for row in self.rows)
        return {by: counts[by] for by in (marks.PERSON, marks.LLM, marks.NAMES)}

    @property
    def flags(self) -> dict[str, Any]:
        """Those that read it. Its columns are named as the user's, so the model takes the user's files and records."""
        label, own_id = (recorded(self.pool.columns, role) for role in ("label", "id"))
        return {
            "text_column": ",".join(text_columns(self.pool.columns)),
            "label_column": label[0] if len(label) == 1 and isinstance(label[0], str) else "label",
            **({"id_column": own_id[0]} if own_id and isinstance(own_id[0], str) else {}),
            "weight_column": _WEIGHT,
            "labels": tuple(self.pool.classes),
        }

    def json_lines(self) -> Iterator[str]:
        flags, texts = self.flags, text_columns(self.pool.columns)
        kept = [str(name) for role in ("features", "group") for name in recorded(self.pool.columns, role)]
        has_lists = self.pool.has_several_labels or any(len(row.answer.labels) > 1 for row in self.rows)
        for row in self.rows:
            answer, example = row.answer, row.answer.example
            record: dict[str, Any] = {flags["id_column"]: example.id} if "id_column" in flags else {}
            cells = own_cells(example, self.pool.columns)
            record |= {name: cells.get(name, "") for name in (*texts, *kept)}
            record |= {
                flags["label_column"]: [*answer.labels] if has_lists else answer.labels[0],
                marks.LABELLED_BY: answer.by,
                marks.CHOSEN_AS: answer.chosen_as,
                _WEIGHT: round(row.weight, 3),
            }
            yield json.dumps(record) + "\n"


def with_guesses(pool: Pool, learner: Learner) -> TrainingTable:
    """For few labels or none: every text that was read teaches its guess, the more the surer that is."""
    sample, taught = learner.sample, _answered_rows(pool, _PERSON_WEIGHT)
    open_rows = [row for key, row in sample.rows.items() if not (key in pool.answers and pool.answers[key].labels)]
    weights = learner.probabilities[open_rows].max(1).astype(float) ** 3
    weights = np.maximum(weights / weights.mean(), 0.01) if open_rows else weights
    guessed = [
        Row(Answer(sample.examples[row], (learner.guesses[row],), by=marks.NAMES), weight)
        for row, weight in zip(open_rows, weights.tolist(), strict=True)
    ]
    return TrainingTable(pool, _with_names(pool.classes, _apart_from_tests(taught + guessed), _FEW_GUESSES))


def without_guesses(pool: Pool, learner: Learner | None) -> TrainingTable:
    """For many labels: guesses only stand in for the classes that have no row.

    Every row of the user's table may then give the score, so those guesses come from the names alone.
    """
    rows = _answered_rows(pool, 1.0, all_test=True)
    counts = Counter(name for row in rows for name in row.answer.labels)
    if learner:
        sample, usual = learner.sample, int(statistics.median(counts.values() or [1]))
        for number, name in enumerate(sample.classes):
            typical = most_typical(sample.space, sample.prior, number, 0 if counts[name] else len(sample.examples))
            open_rows = [row for row in typical if row not in learner.answered]
            surest = open_rows[: min(usual, (len(open_rows) + 1) // 2)]
            rows += [Row(Answer(sample.examples[row], (name,), by=marks.NAMES), 1.0) for row in surest]
    return TrainingTable(pool, _with_names(pool.classes, rows))


def _answered_rows(pool: Pool, weight: float, *, all_test: bool = False) -> list[Row]:
    """Each row of the user's table, with any correction, and then the other answers."""
    keys = [*map(text_digest, pool.table)]
    rows = []
    for key, example in zip(keys, pool.table, strict=True):
        answer = pool.answers[key]
        is_corrected = answer.labels != labels_of(answer.example)
        labels = answer.labels if is_corrected else labels_of(example)
        by = answer.by if is_corrected else marks.labelled_by(example.row.cells)
        may_test = all_test and not marks.is_marked_to_teach(example.row.cells)
        own = Answer(example, labels, "" if may_test else answer.chosen_as, by)
        rows.append(Row(own, example.weight * (weight if by == marks.PERSON else 1.0)))
    in_table = set(keys)
    others = (answer for key, answer in pool.answers.items() if answer.labels and key not in in_table)
    return rows + [Row(answer, weight if answer.by == marks.PERSON else 1.0) for answer in others]


def _apart_from_tests(rows: list[Row]) -> list[Row]:
    """Without the guesses for near copies of a testing row. It would have to stay on their side, and could not test."""
    if not any(row.answer.tests for row in rows):
        return rows
    pairs = alike_pairs(bytearray().join(signature(row.answer.example.text_a) for row in rows))
    is_test = np.array([row.answer.tests for row in rows])
    near = set(pairs[is_test[pairs].any(1)].ravel().tolist())
    return [row for number, row in enumerate(rows) if row.answer.by != marks.NAMES or number not in near]


def _with_names(classes: Mapping[str, str], rows: list[Row], few: int = 1) -> list[Row]:
    """A class that has few rows or none is taught by its name and its description."""
    counts = Counter(name for row in rows for name in row.answer.labels)
    lone_weight = _LONE_NAME_WEIGHT * statistics.median(counts.values() or [1])
    lacking = {name: in_words(name, about) for name, about in classes.items() if counts[name] < few}
    return rows + [
        Row(
            Answer(Example(f"name:{name}", text), (name,), by=marks.NAMES),
            (_PERSON_WEIGHT if counts[name] else lone_weight) / len(texts),
        )
        for name, texts in lacking.items()
        if classes[name] or has_meaning(name)
        for text in texts
    ]
