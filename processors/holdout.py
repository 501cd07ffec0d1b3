"""Takes a dev split out of the training data."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from xltune.processors.corpus import Corpus, Example, Label, Stream
from xltune.processors.duplicates import text_digest
from xltune.processors.errors import UserError, log

_SCORE_BANDS = 10

Groups = Mapping[bytes, list[Label]]  # the labels of the examples that share a text


def hold_out(corpus: Corpus, fraction: float, seed: int) -> Corpus:
    """The corpus with about `fraction` of each class moved from train to dev.

    Identical texts stay together, every class keeps a training example, and the order of the rows does not matter.
    """
    if not 0 < fraction < 1:
        raise UserError(f"--valid_fraction={fraction} must be above 0 and below 1, for example 0.1.")
    train = corpus.split("train")
    groups: dict[bytes, list[Label]] = defaultdict(list)
    digests = []
    for example in train():
        digests.append(text_digest(example))
        groups[digests[-1]].append(example.label)

    chosen = _choose(groups, fraction, seed, has_labels=corpus.task.rules.has_labels)
    if not chosen:
        raise UserError(
            f"None of the {len(digests):,} training examples can be held out, as each class needs its only text for "
            "training. Add examples, or give --dev_file."
        )
    held = bytes(digest in chosen for digest in digests)
    log.info("Held out %d of %d training examples for evaluation (--valid_fraction).", sum(held), len(held))

    def side(is_dev: bool) -> Iterator[Example]:
        examples = train()
        count = 0
        for is_held, example in zip(held, examples, strict=False):
            count += 1
            if is_held == is_dev:
                yield example
        if count != len(held) or next(examples, None) is not None:
            raise UserError("The training data changed while it was being read. Run again once it is saved.")

    splits: dict[str, Stream] = {**corpus.splits, "train": partial(side, False), "dev": partial(side, True)}
    cells = {split: table for split, table in corpus.cells.items() if split not in ("train", "dev")}
    return replace(corpus, splits=splits, cells=cells, held_out=hashlib.sha256(b"".join(sorted(chosen))).hexdigest())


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


def _choose(groups: Groups, fraction: float, seed: int, *, has_labels: bool) -> set[bytes]:
    left_in_train = Counter(name for labels in groups.values() for name in _classes(labels))

    def shuffled(digest: bytes) -> bytes:
        return hashlib.blake2b(f"{seed}:".encode() + digest, digest_size=8).digest()

    def can_spare(digest: bytes) -> bool:
        taken = Counter(_classes(groups[digest]))
        return len(chosen) + 1 < len(groups) and all(left_in_train[name] > count for name, count in taken.items())

    chosen: set[bytes] = set()
    owed = 0.0  # carried from one stratum to the next, so that rounding does not add up
    for stratum in _strata(groups, left_in_train, has_labels=has_labels):
        owed = min(owed, 0.5) + fraction * sum(len(groups[digest]) for digest in stratum)
        for digest in sorted(stratum, key=shuffled):
            size = len(groups[digest])
            if size <= owed + 0.5 and can_spare(digest):
                chosen.add(digest)
                left_in_train.subtract(_classes(groups[digest]))
                owed -= size
    if not chosen:
        spare = sorted(filter(can_spare, groups), key=lambda digest: (len(groups[digest]), shuffled(digest)))
        chosen.update(spare[:1])
    return chosen
