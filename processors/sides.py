"""Which training rows must stay on one side of every split and fold, and which may give a score.

Rows of one group, and rows whose texts are nearly the same, make a family. A family's key decides its side. The key
comes from the group, or else from all columns that hold prose, whichever of them the model reads. So two runs on one
table are tested alike.
"""

import functools
import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from xltune.predictor import dates
from xltune.processors.corpus import Corpus, Example, Stream
from xltune.processors.duplicates import text_digest
from xltune.processors.errors import UserError, log, shown
from xltune.processors.marks import is_marked_to_teach
from xltune.processors.near_duplicates import alike_pairs, signature
from xltune.processors.tables.columns import recorded

LATEST_SHARE, _MOST_LATEST = 0.2, 2000
_SAMPLE = 2000
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W\d_]{2,}(?![\w-]*\d)")
# More near duplicates than this, of a table, are a form that people fill in. Its texts are told apart as any others.
_FORM_SHARE, _FORM_ROWS = 0.02, 20
# Texts that tie more of a table's groups together than this, such as "Thanks", will come from new groups too.
_TIED_SHARE = 1 / 3


def family_of(example: Example) -> bytes:
    return example.row.family or text_digest(example)


def with_families(corpus: Corpus, latest_share: float | None = None) -> Corpus:
    """With `family` and `only_teaches` on each training row. They are worked out when a row is first asked for."""
    streams = [corpus.splits["train"], *([corpus.blank["train"]] if corpus.further else [])]

    @functools.cache
    def found() -> list[tuple[np.ndarray, np.ndarray]]:
        keys, only_teaches, counts = _families(streams, corpus, latest_share)
        return list(zip(np.split(keys, counts[:1]), np.split(only_teaches, counts[:1]), strict=True))

    def marked(number: int) -> Iterator[Example]:
        for one, key, only_teaches in same_rows(streams[number], *found()[number]):
            yield replace(one, row=replace(one.row, family=key.tobytes(), only_teaches=bool(only_teaches)))

    blank = {"train": functools.partial(marked, 1)} if corpus.further else {}
    splits: dict[str, Stream] = {**corpus.splits, "train": functools.partial(marked, 0)}
    return replace(corpus, splits=splits, blank={**corpus.blank, **blank}, columns={**corpus.columns, "families": True})


def same_rows(stream: Stream, *columns: Sequence | np.ndarray) -> Iterator[tuple]:
    """Each example with what an earlier pass over the stream found of it."""
    examples, count = stream(), 0
    for *own, example in zip(*columns, examples, strict=False):
        count += 1
        yield example, *own
    if count != len(columns[0]) or next(examples, None) is not None:
        raise UserError("The training data changed while it was being read. Run again once it is saved.")


def only_teaches(example: Example) -> bool:
    """Whether the row itself says that no score may come from it."""
    return example.row.only_teaches or is_marked_to_teach(example.row.cells)


def _families(
    streams: Sequence[Stream], corpus: Corpus, latest_share: float | None
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    prose = _prose_columns(
        streams[0], [str(one) for role in ("label", "further") for one in recorded(corpus.columns, role)]
    )
    keys, texts, groups, times, teaches, counts = bytearray(), bytearray(), [], [], [], list[int]()
    signatures = [bytearray() for _ in prose or [""]]
    for stream in streams:
        for one in stream():
            own = [one.row.cells.get(name, "") for name in prose] or [f"{one.text_a} {one.text_b or ''}"]
            keys += _key(one, own if prose else ())
            texts += text_digest(one) if f"{one.text_a}{one.text_b or ''}".strip() else bytes(8)
            for found, text in zip(signatures, own, strict=True):
                found += signature(text)
            groups.append(one.row.group)
            times.append(np.nan if one.row.time is None else one.row.time)
            teaches.append(only_teaches(one))
        counts.append(len(groups) - sum(counts))
    rows = len(groups)

    def connected(*pairs: np.ndarray) -> np.ndarray:
        first, second = np.concatenate(pairs).T
        return connected_components(coo_matrix((np.ones(len(first), bool), (first, second)), (rows, rows)), False)[1]

    alike = np.concatenate([*map(alike_pairs, signatures)])
    clusters = connected(alike)
    alike = alike[
        np.bincount(clusters)[clusters[alike[:, 0]]] <= max(np.clip(rows // 10, 2, _FORM_ROWS), _FORM_SHARE * rows)
    ]
    names = [hashlib.blake2b(name.encode(), digest_size=8).digest() if name else bytes(8) for name in groups]
    group_keys = np.frombuffer(b"".join(names), "<u8")
    by_text, by_group = np.concatenate([alike, _equal_pairs(texts)]), _equal_pairs(b"".join(names))
    families = connected(by_text, by_group)
    is_overgrown = np.bincount(families)[families[by_text[:, 0]]] > _TIED_SHARE * rows
    families = connected(by_text[~(is_overgrown & group_keys[by_text].any(1))], by_group)
    _check_groups(groups, corpus)

    lowest = np.full(rows, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(lowest, families, np.where(group_keys, group_keys, np.frombuffer(keys, "<u8")))
    is_taught = np.array(teaches, bool)
    if "time" in corpus.columns:
        is_taught |= ~_latest(np.array(times), families, latest_share, str(corpus.columns["time"]))
    return lowest[families].astype("<u8"), np.isin(families, families[is_taught]), counts


def _key(example: Example, prose: Sequence[str]) -> bytes:
    """Rows without any text are told apart by their feature columns."""
    if "".join(prose).strip():
        return text_digest(Example("", prose[0], "\0".join(prose[1:])))
    has_only_values = example.row.values and not f"{example.text_a}{example.text_b or ''}".strip()
    return text_digest(Example("", repr(example.row.values)) if has_only_values else example)


def _prose_columns(stream: Stream, labels: Sequence[str]) -> list[str]:
    """By name, since files may have their columns in any order."""
    cells: dict[str, list[str]] = defaultdict(list)
    for one in itertools.islice(stream(), _SAMPLE):
        for name, cell in one.row.cells.items():
            cells[name] += [cell[:300]] if cell.strip() else []

    def is_prose(values: list[str]) -> bool:
        words = sum(len(_WORD.findall(value)) for value in values if not dates.readings(value[:80]))
        return words >= 3 * len(values) and len(set(values)) > 0.6 * len(values)

    return sorted(name for name, values in cells.items() if name not in labels and is_prose(values))


def _equal_pairs(digests: bytes | bytearray) -> np.ndarray:
    """Each row with the first that has its digest. A digest of zeros stands for none."""
    values = np.frombuffer(digests, "<u8")
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return np.stack([np.arange(len(values)), first[which]], 1)[values != 0]


def _check_groups(groups: Sequence[str | None], corpus: Corpus) -> None:
    if "group" not in corpus.columns:
        return
    name, distinct = shown(corpus.columns["group"]), set(groups) - {None}
    if len(distinct) < 2:
        raise UserError(f"--group_column: {name} has {len(distinct)} group(s), so none can be held out. Name another.")


def _latest(times: np.ndarray, families: np.ndarray, share: float | None, name: str) -> np.ndarray:
    """The rows whose whole family is among the latest. Rows of one time stay together, and one without is early."""
    earliest = np.full(len(times), np.inf)
    np.minimum.at(earliest, families, np.where(np.isnan(times), -np.inf, times))
    began = earliest[families]
    starts, before = np.unique(np.sort(began), return_index=True)
    if len(starts) < 2:
        raise UserError(f"--time_column: no row is later than the others in {shown(name)}. Name another column.")
    wanted = share * len(times) if share else min(LATEST_SHARE * len(times), _MOST_LATEST)
    is_latest = began >= starts[1:][np.abs(len(times) - before[1:] - wanted).argmin()]
    log.info("The score will come from the latest %s of the %s rows, by %s.", is_latest.sum(), len(times), shown(name))
    return is_latest
