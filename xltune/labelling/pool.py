"""All that a call has to go on: the classes, the unlabelled texts, and the labels given so far."""

import dataclasses
import heapq
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from xltune.labelling.answers import FEWEST_TESTING_ROWS, Answer, lot
from xltune.labelling.label_sheets import ANSWERED_AT, SheetReader
from xltune.processors import Corpus, Example, marks
from xltune.processors.duplicates import text_digest

log = logging.getLogger("xltune")

MOST_TEXTS = 20_000  # of a larger pool, a random sample is kept
# With this many labelled rows in all, and for each class on average, fine-tuning beats guessing the pool's labels.
_PLENTY, _PLENTY_A_CLASS = 750, 8
_TESTING_EVERY = 3  # of the rows of the user's own table


@dataclass(frozen=True, kw_only=True)
class Pool:
    classes: Mapping[str, str]
    columns: Mapping[str, Any] = field(default_factory=dict)  # as a run records them
    texts: Sequence[Example] = ()  # different ones, in a random order. Some may have an answer.
    digests: Set[bytes] = frozenset()  # of every text, labelled or not
    table: Sequence[Example] = ()  # the labelled rows of the user's own training files
    answers: Mapping[bytes, Answer] = field(default_factory=dict)  # by text digest, the oldest first
    has_several_labels: bool = False  # the table or the flags say so
    seed: int = 0

    @property
    def counts(self) -> Counter[str]:
        """The labels that people have given."""
        return Counter(name for one in self.answers.values() if one.by == marks.PERSON for name in one.labels)

    @property
    def open_texts(self) -> int:
        """How many of `texts` no person has labelled."""
        labelled = {key for key, one in self.answers.items() if one.labels and one.by == marks.PERSON}
        return sum(text_digest(example) not in labelled for example in self.texts)

    @property
    def is_well_labelled(self) -> bool:
        return is_plenty(self.counts.total(), len(self.classes))

    def with_answers(self, answers: Iterable[Answer]) -> "Pool":
        """A later answer overrides an earlier one, but a language model's never overrides a person's.

        A row of the user's table stays on its side when it is corrected: to test without the hard rows would flatter.
        """
        merged = dict(self.answers)
        for answer in answers:
            earlier = merged.get(key := text_digest(answer.example))
            if not (earlier and earlier.labels):
                merged[key] = answer if answer.labels or not earlier else earlier
            elif answer.labels and answer.by == marks.PERSON:
                keeps_side = earlier.by == marks.PERSON
                merged[key] = dataclasses.replace(earlier, labels=answer.labels) if keeps_side else answer
            if earlier and (earlier.was_shown or answer.was_shown) and not merged[key].was_shown:
                merged[key] = dataclasses.replace(merged[key], was_skipped=True)
        added = (name for answer in merged.values() for name in answer.labels if name not in self.classes)
        return dataclasses.replace(self, answers=merged, classes={**self.classes, **dict.fromkeys(added, "")})


def labels_of(example: Example) -> tuple[str, ...]:
    return example.label if isinstance(example.label, tuple) else (str(example.label),)


def is_plenty(rows: int, classes: int) -> bool:
    return rows >= max(_PLENTY, _PLENTY_A_CLASS * classes)


def gather(corpus: Corpus | None, sheets: Sequence[Any], reader: SheetReader, seed: int, dev: Set[bytes]) -> Pool:
    """`sheets` are the training files that xltune wrote for labelling.

    `dev` has the digests of a dev file's texts. They are left out of the pool, or they could not test the model.
    """
    table = [*corpus.split("train")()] if corpus and "train" in corpus.splits else []
    given = [answer for sheet in sheets for answer in reader.answers(sheet)]
    streams = [corpus.blank.get("train"), corpus.splits.get("unlabeled")] if corpus else []
    unlabelled = itertools.chain(*(stream() for stream in streams if stream), (answer.example for answer in given))
    seen = {text_digest(example) for example in table}

    def new_texts() -> Iterator[Example]:
        for example in unlabelled:
            if example.text_a.strip() and (key := text_digest(example)) not in seen and key not in dev:
                seen.add(key)
                yield example

    texts = heapq.nsmallest(MOST_TEXTS, new_texts(), key=lambda example: lot(example, seed))
    pool = Pool(
        classes=dict(reader.classes),
        columns=reader.columns,
        texts=texts,
        digests=seen,
        table=table,
        answers=_sides_of(table, seed, may_test=not dev),
        has_several_labels=bool(reader.options.label_separator or (corpus and corpus.lists_labels)),
        seed=seed,
    )
    # A blank row of `to_label.csv` is still to be done. One of `annotations.csv` was skipped.
    return pool.with_answers(one for one in given if one.labels or ANSWERED_AT in one.example.row.cells)


def _sides_of(table: Sequence[Example], seed: int, *, may_test: bool) -> dict[bytes, Answer]:
    """A share of the rows is kept out of the guessing, so that it can give a score, unless that would be too few."""
    testing = {text_digest(example) for example in table if lot(example, seed) % _TESTING_EVERY == 0}
    testing -= {text_digest(example) for example in table if marks.is_marked_to_teach(example.row.cells)}
    testing = testing if may_test and len(testing) >= FEWEST_TESTING_ROWS else set()
    keyed = ((text_digest(one), one) for one in sorted(table, key=lambda example: lot(example, seed)))
    return {
        key: Answer(one, labels_of(one), "" if key in testing else marks.GUIDE, marks.labelled_by(one.row.cells))
        for key, one in keyed
    }
