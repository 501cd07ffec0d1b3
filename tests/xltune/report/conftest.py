import numpy as np
import pytest

from xltune.predictor.kinds import KINDS
from xltune.report import Report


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
def report():
    def make(kind, logits, targets, **changes):
        logits, targets = np.asarray(logits, np.float32), np.asarray(targets)
        fields = {
            "title": "reviews.csv",
            "model": "tiny",
            "labels": () if kind == "regression" else tuple(f"class{i}" for i in range(logits.shape[1])),
            "metric": KINDS[kind].metric_names(logits.shape[1])[0],
            "results": KINDS[kind].score(logits, targets) | {"eval_loss": 0.5, "global_step": 30},
            "lengths": 3 + np.arange(len(targets)) % 20,
            "max_seq_length": 16,
            "texts": lambda rows: [f"text {row}" for row in rows],
            "ids": [f"row{i}" for i in range(len(targets))],
            "command": "xltune --do_eval",
            "seed": 1,
        }
        return Report(kind=kind, logits=logits, targets=targets, **fields | changes)

    return make
