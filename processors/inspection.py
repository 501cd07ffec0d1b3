"""Describes a corpus, and finds what in it would spoil training or its scores."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import islice
from statistics import fmean, pstdev
from typing import Any

from xltune.processors.corpus import Corpus, Example, Label, Task
from xltune.processors.duplicates import text_digest
from xltune.processors.errors import listed, shown

_BATCH = 512
_FIRST_EXAMPLES = 3
_SHOWN_CHARS = 100
_LARGE_SCORE = 20  # a new head starts near 0, and fine-tuning moves it only so far
_PIECE = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[^\w\s]")
_TOKENS_PER_PIECE = 1.1  # rare words split into several tokens


class _Tally:
    """Counts over one split, which keep a digest of each text and not the text."""

    def __init__(self) -> None:
        self.examples = 0
        self.empty = 0
        self.labels: Counter[str] = Counter()
        self.scores: list[float] = []
        self.copies: Counter[bytes] = Counter()
        self.conflicts: dict[bytes, str] = {}  # the id of a row that disagrees with an earlier one
        self._first_label: dict[bytes, Label] = {}

    def add(self, example: Example) -> None:
        self.examples += 1
        label = example.label
        if isinstance(label, float):
            self.scores.append(label)
        elif label is not None:
            self.labels.update(label if isinstance(label, tuple) else (str(label),))
        if not example.text_a.strip() and not (example.text_b or "").strip():
            self.empty += 1
            return
        digest = text_digest(example)
        self.copies[digest] += 1
        if label is not None and self._first_label.setdefault(digest, label) != label:
            self.conflicts.setdefault(digest, example.id)

    def overlap(self, other: "_Tally") -> int:
        """How many of these examples have a text that the other split has too."""
        return sum(count for digest, count in self.copies.items() if digest in other.copies)


def inspect_corpus(
    corpus: Corpus, *, max_seq_length: int, count_tokens: Callable[[Sequence[Example]], Sequence[int]] | None = None
) -> dict[str, Any]:
    """Counts, labels, lengths and faults of every split, ready for `json.dumps`."""
    tallies, splits = {}, {}
    for name, stream in corpus.splits.items():
        tally = tallies[name] = _Tally()
        lengths: list[int] = []
        examples = stream()
        while batch := list(islice(examples, _BATCH)):
            lengths.extend(map(int, (count_tokens or _estimate_tokens)(batch)))
            for example in batch:
                tally.add(example)
        truncated = sum(length > max_seq_length for length in lengths)
        splits[name] = {
            "examples": tally.examples,
            "labels": {label: tally.labels[label] for label in corpus.task.labels} if tally.labels else {},
            **({"scores": _score_summary(tally.scores)} if tally.scores else {}),
            "tokens": _length_summary(lengths),
            "truncated": truncated,
            "truncated_share": round(truncated / max(tally.examples, 1), 4),
            "empty_texts": tally.empty,
            "duplicates": tally.examples - tally.empty - len(tally.copies),
            "conflicting_labels": len(tally.conflicts),
        }
    if "train" in tallies:
        for name in tallies.keys() & {"dev", "test"}:
            splits[name]["also_in_train"] = tallies[name].overlap(tallies["train"])
    return {
        "task": asdict(corpus.task) | {"labels": list(corpus.task.labels)},
        "columns": dict(corpus.columns),
        "max_seq_length": max_seq_length,
        "token_counts": "from the tokenizer" if count_tokens else "estimated from words",
        "first_examples": {name: first_examples(corpus, name) for name in corpus.splits},
        "splits": splits,
        "warnings": _warnings(corpus.task, tallies),
    }


def first_examples(corpus: Corpus, split: str) -> list[dict[str, Any]]:
    """A split's first texts and labels as they were read, so that a misread is seen at a glance."""
    shown_fields = []
    for example in islice(corpus.splits[split](), _FIRST_EXAMPLES):
        label = list(example.label) if isinstance(example.label, tuple) else example.label
        fields = {"text": _both_ends(example.text_a), "text_b": example.text_b and _both_ends(example.text_b)}
        shown_fields.append({name: value for name, value in (fields | {"label": label}).items() if value is not None})
    return shown_fields


def _both_ends(text: str) -> str:
    """A label that was left in a text is at one of its ends."""
    return text if len(text) <= _SHOWN_CHARS else f"{text[: _SHOWN_CHARS - 35]} ... {text[-30:]}"


def data_warnings(corpus: Corpus, *, standardises_scores: bool = False) -> list[str]:
    """The findings in train and dev that are serious enough to tell before training."""
    tallies = {name: _Tally() for name in ("train", "dev") if name in corpus.splits}
    for name, tally in tallies.items():
        for example in corpus.splits[name]():
            tally.add(example)
    return _warnings(corpus.task, tallies, standardises_scores=standardises_scores)


def _warnings(task: Task, tallies: Mapping[str, _Tally], *, standardises_scores: bool = False) -> list[str]:
    found = []
    for name in ("train", "dev"):
        if name not in tallies:
            continue
        tally = tallies[name]
        if tally.empty > 0.01 * tally.examples:
            found.append(f"{tally.empty:,} of {tally.examples:,} {name} texts are empty. Check --text_column.")
        if task.labels and len(tally.conflicts) > 0.001 * len(tally.copies):
            found.append(
                f"{len(tally.conflicts):,} {name} text(s) occur with different labels, for example the one with id "
                f"{shown(next(iter(tally.conflicts.values())))}. No model can get all of those right."
            )
        if not task.rules.several_labels and len(tally.labels) == 1:
            found.append(f"Every {name} example has the label {listed([*tally.labels])}. A single class is not enough.")
        if len(set(tally.scores)) == 1:
            found.append(f"Every {name} example has the score {tally.scores[0]}. Check --label_column.")

    train, dev = tallies.get("train"), tallies.get("dev")
    if train:
        found += _class_warnings(task, train)
    if train and train.scores and not standardises_scores and fmean(map(abs, train.scores)) > _LARGE_SCORE:
        found.append(
            f"The scores run from {min(train.scores):g} to {max(train.scores):g}, but a new model predicts near 0 and "
            "moves slowly. Train with --auto or --probe_rows, which standardise them, or rescale the column."
        )
    if train and dev and (shared := dev.overlap(train)):
        found.append(f"{shared:,} of {dev.examples:,} dev texts are also in train, which flatters the dev scores.")
    return found


def _class_warnings(task: Task, train: _Tally) -> list[str]:
    found = []
    if unseen := [label for label in task.labels if not train.labels[label]]:
        found.append(f"There is no training example of {listed(unseen)}, so the model cannot learn to predict that.")
    if train.examples >= 50 and (lone := [label for label in task.labels if train.labels[label] == 1]):
        found.append(f"There is only one training example of {listed(lone)}. Check for a misspelt label.")
    if not task.rules.several_labels and len(train.labels) > 1:
        label, count = train.labels.most_common(1)[0]
        if count > 0.9 * train.examples:
            found.append(
                f"{count / train.examples:.0%} of the training examples have the label {shown(label)}, so accuracy "
                "says little. Consider --class_weights=balanced."
            )
    return found


def _estimate_tokens(examples: Sequence[Example]) -> list[int]:
    return [
        round(_TOKENS_PER_PIECE * len(_PIECE.findall(f"{example.text_a} {example.text_b or ''}")))
        + (3 if example.text_b else 2)
        for example in examples
    ]


def _length_summary(lengths: Sequence[int]) -> dict[str, float]:
    if not lengths:
        return {}
    ordered = sorted(lengths)
    shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
    quantiles = {name: ordered[max(math.ceil(share * len(ordered)) - 1, 0)] for name, share in shares.items()}
    return {"mean": round(fmean(lengths), 1), **quantiles}


def _score_summary(scores: Sequence[float]) -> dict[str, float]:
    return {"min": min(scores), "max": max(scores), "mean": round(fmean(scores), 6), "std": round(pstdev(scores), 6)}
