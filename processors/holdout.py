"""Takes a dev split out of the training data."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from xltune.processors.corpus import Corpus, Example, Label, Stream
from xltune.processors.errors import UserError, log, shown
from xltune.processors.sides import family_of, same_rows

_SCORE_BANDS = 10
_LEAST_OF_WANTED = 0.5  # if the groups that fit have a smaller share of the wanted rows, larger ones are held out too

Groups = Mapping[bytes, list[Label]]  # the labels of the examples of each family


def hold_out(corpus: Corpus, fraction: float, seed: int) -> Corpus:
    """The corpus with about `fraction` of each class moved from train to dev.

    A family stays together, every class keeps a training example, and the order of the rows does not matter.
    """
    if not 0 < fraction < 1:
        raise UserError(f"--valid_fraction={fraction} must be above 0 and below 1, for example 0.1.")
    train = corpus.split("train")
    groups: dict[bytes, list[Label]] = defaultdict(list)
    digests, teaching = [], set[bytes]()
    for example in train():
        digests.append(family_of(example))
        groups[digests[-1]].append(example.label)
        teaching.update(digests[-1:] if example.row.only_teaches else ())

    has_labels, are_large = corpus.task.rules.has_labels, "group" in corpus.columns
    chosen = _choose(groups, teaching, fraction, seed, has_labels=has_labels, are_large=are_large)
    if not chosen and are_large:
        raise UserError(
            f"No group of {shown(corpus.columns['group'])} can be held out, as each has all the rows of some class. "
            "Name another --group_column, or give --dev_file."
        )
    if not chosen:
        raise UserError(
            f"None of the {len(digests):,} training examples can be held out, as each class needs its only text for "
            "training. Add examples, or give --dev_file."
        )
    held = bytes(digest in chosen for digest in digests)
    log.info("Held out %d of %d training examples for evaluation (--valid_fraction).", sum(held), len(held))

    def side(is_dev: bool) -> Iterator[Example]:
        return (example for example, is_held in same_rows(train, held) if is_held == is_dev)

    def is_held_without_label(example: Example) -> bool:
        """A row that has only the labels of further targets goes with its family, or else by lot."""
        if (family := family_of(example)) in known or all(label is None for label in example.row.further):
            return family in chosen and any(label is not None for label in example.row.further)
        return int.from_bytes(_shuffled(seed, family), "little") < fraction * 2**64

    def blank_side(is_dev: bool) -> Iterator[Example]:
        return (one for one in corpus.blank["train"]() if is_held_without_label(one) == is_dev)

    known = set(groups) if corpus.further else set()
    splits: dict[str, Stream] = {**corpus.splits, "train": partial(side, False), "dev": partial(side, True)}
    return replace(
        corpus,
        splits=splits,
        blank={"train": partial(blank_side, False), "dev": partial(blank_side, True)} if corpus.blank else {},
        cells={split: table for split, table in corpus.cells.items() if split not in ("train", "dev")},
        held_out=hashlib.sha256(b"".join(sorted(chosen))).hexdigest(),
    )


def _shuffled(seed: int, digest: bytes) -> bytes:
    return hashlib.blake2b(f"{seed}:".encode() + digest, digest_size=8).digest()


def _classes(labels: list[Label]) -> list[str]:
    names = (label if isinstance(label, tuple) else (label,) for label in labels)
    return [name for group in names for name in group if isinstance(name, str)]


def _strata(groups: Groups, sizes: Mapping[str, int], *, has_labels: bool) -> list[list[bytes]]:
    """Bands of similar scores, or the texts by their rarest class."""
    if not has_labels:
        ranked = sorted(groups, key=lambda digest: (min(s for s in groups[digest] if isinstance(s, float)), digest))
        step = -(-len(ranked) // _SCORE_BANDS)
        return [ranked[start : start + step] for start in range(0, len(ranked), step)]
    strata = defaultdict(list)
    for digest, labels in groups.items():
        strata[min(((sizes[name], name) for name in _classes(labels)), default=(0, ""))].append(digest)
    return [strata[key] for key in sorted(strata)]


def _choose(
    groups: Groups, teaching: set[bytes], fraction: float, seed: int, *, has_labels: bool, are_large: bool
) -> set[bytes]:
    """`are_large` says that a family may have more rows than its stratum owes. The nearest total is then taken."""
    left_in_train = Counter(name for labels in groups.values() for name in _classes(labels))

    shuffled = partial(_shuffled, seed)

    def can_spare(digest: bytes) -> bool:
        taken = Counter(_classes(groups[digest]))
        return (
            digest not in teaching
            and len(chosen) + 1 < len(groups)
            and all(left_in_train[name] > count for name, count in taken.items())
        )

    def take(digest: bytes) -> int:
        chosen.add(digest)
        left_in_train.subtract(_classes(groups[digest]))
        return len(groups[digest])

    chosen: set[bytes] = set()
    owed = 0.0  # carried from one stratum to the next, so that rounding does not add up
    for stratum in _strata(groups, left_in_train, has_labels=has_labels):
        owed = (owed if are_large else min(owed, 0.5)) + fraction * sum(len(groups[digest]) for digest in stratum)
        for digest in sorted(stratum, key=shuffled):
            if len(groups[digest]) <= (2 * owed if are_large else owed + 0.5) and can_spare(digest):
                owed -= take(digest)
    least = _LEAST_OF_WANTED * fraction * sum(map(len, groups.values())) if are_large else 1
    if (lacking := least - sum(len(groups[digest]) for digest in chosen)) > 0:
        for digest in sorted(groups.keys() - chosen, key=lambda digest: (len(groups[digest]), shuffled(digest))):
            if lacking > 0 and can_spare(digest):
                lacking -= take(digest)
    return chosen
