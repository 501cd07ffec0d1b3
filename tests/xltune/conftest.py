import dataclasses

import numpy as np
import pytest

from xltune.processors import Task
from xltune.report import Report
from xltune.scoring.outcome import Outcome


@pytest.fixture
def outputs():
    """Logits and targets of a mediocre model. Rounding gives the ties that ranks must handle."""

    def make(kind, rows, n):
        random = np.random.default_rng(0)
        if kind == "regression":
            targets = random.integers(6, size=rows).astype(np.float32)
            signal = targets[:, None]
        elif kind == "multilabel":
            targets = (random.random((rows, n)) < 0.3).astype(np.int64)
            signal = 2 * targets - 1
        else:
            targets = random.integers(n, size=rows)
            signal = 2 * (np.arange(n) == targets[:, None])
        return (signal + random.normal(size=(rows, n)).round(1)).astype(np.float32), targets

    return make


@pytest.fixture
def outcome():
    def make(kind, logits, targets, labels=None, metric=None, threshold=0.0):
        logits = np.asarray(logits, np.float32)
        labels = () if kind == "regression" else labels or tuple(f"class{i}" for i in range(logits.shape[1]))
        task = Task.of_kind("custom", kind, labels, pairs=False)
        task = dataclasses.replace(task, metric=metric or task.metric)
        return Outcome(task, logits, task.rules.decide(logits, threshold), np.asarray(targets))

    return make


@pytest.fixture
def report(outcome):
    def make(kind, logits, targets, labels=None, metric=None, **changes):
        scored = outcome(kind, logits, targets, labels, metric)
        fields = {
            "title": "reviews.csv",
            "model": "tiny",
            "fingerprint": "0123456789abcdef",
            "results": scored.scores() | {"eval_loss": 0.5, "global_step": 30},
            "lengths": 3 + np.arange(len(targets)) % 20,
            "max_seq_length": 16,
            "texts": lambda rows: [f"text {row}" for row in rows],
            "ids": [f"row{i}" for i in range(len(targets))],
            "command": "xltune --do_eval",
            "seed": 1,
        }
        return Report(outcome=scored, **fields | changes)

    return make
