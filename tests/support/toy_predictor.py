"""Predictors whose network only counts cue words, and a server for one in this process."""

import contextlib
import socket
import threading
import time

import numpy as np
import uvicorn

from xltune.predictor.column_model import ColumnModel, Encoding
from xltune.predictor.decision import Decider, Rule
from xltune.predictor.familiarity import Familiarity, Region
from xltune.predictor.feature_values import Feature
from xltune.predictor.kinds import kind_named
from xltune.predictor.reading import Reader
from xltune.predictor.routes import make_app
from xltune.predictor.table_model import TableModel, Target
from xltune.predictor.text_predictor import TextPredictor

LABELS = ("billing", "login", "shipping")
_IDS = {word: number for number, word in enumerate((*LABELS, "strange", "broken", "slow"))}
_OTHER = len(_IDS)


class Toy(TextPredictor):
    """A label's name adds 4 to its logit. "strange" is unfamiliar, "broken" fails, and "slow" waits for `go_on`."""

    title, fingerprint, megabytes, _batch_tokens = "toy", "f1f2", 0.0, 512

    def __init__(self, kind="classification", labels=LABELS, *, pairs=False, columns=(), table=None, **decision):
        self._pairs, self._text_columns, self.table = pairs, columns, table
        self.go_on, self.is_waiting, self.batches = threading.Event(), threading.Event(), []
        single = [(_OTHER, 0), ("A", 0)]
        self.reader = Reader(encode=_encode, single=single, pair=[*single, ("B", 1)], length=16, truncation="head")
        self._outputs_count = max(1, len(labels))
        region = Region(np.array([[0, 0, 0, 0, 1.0]]), np.zeros(5), np.zeros((1, 5)))
        known = Familiarity(region, np.ones(self._outputs_count, bool), np.array([1.0, 0, 0]), np.linspace(0.5, 1, 200))
        self._decider = Decider(kind=kind_named(kind), labels=labels, familiarity=known, **decision)

    def _run(self, batch):
        is_real = np.arange(batch["input_ids"].shape[1]) < batch["lengths"][:, None]
        counts = np.stack([((batch["input_ids"] == number) & is_real).sum(1) for number in range(_OTHER)], 1)
        self.batches.append(len(counts))
        if counts[:, _IDS["slow"]].any():
            self.is_waiting.set()
            assert self.go_on.wait(30)
        logits = np.where(counts[:, _IDS["broken"], None], np.nan, 4.0 * counts[:, : self._outputs_count] - 2)
        vectors = np.column_stack([counts[:, :4] * [0.1, 0.1, 0.1, 9], np.ones(len(counts))])
        return {"logits": logits.astype(np.float32), "embedding": vectors}


def _encode(texts):
    return [[_IDS.get(word, _OTHER) for word in text.split()] for text in texts]


def wide_toy():
    """A high fee means billing. Its further targets are `tags`, which are multi-label, and `hours`, a score."""
    none, ranks = np.zeros(0), np.array([-1.0, 1.0])
    features = (Feature("fee", "number", ","), Feature("shop", "category"), Feature("day", "date"))
    encodings = (
        Encoding((), np.array([0.0, 100.0]), ranks, False, 50.0),
        Encoding(("north", "south"), none, none, False, "north"),
        Encoding((), np.array([0.0, 3e7]), ranks, True, 28_401_120.0),
    )
    kernel = np.zeros((33, 3), np.float32)
    kernel[1, 0] = 9
    tags = {"kind": "multilabel", "labels": ("refund", "urgent"), "metric": "eval_micro_f1", "thresholds": (0.0, 1.0)}
    further = (
        Target(name="tags", kernel=40 * np.eye(5, 2), bias=np.full(2, -2.0), **tags),
        Target(
            name="hours", kind="regression", labels=(), metric="eval_pearsonr", kernel=np.ones((5, 1)), bias=np.ones(1)
        ),
    )
    table = TableModel(
        features=features, columns=ColumnModel(encodings, 1.0, kernel, np.zeros(3), None), further=further
    )
    return Toy(columns=[["subject", "body"]], table=table, rule=Rule(min_confidence=0.6))


@contextlib.contextmanager
def served(model, **options):
    """Yields the address."""
    server = uvicorn.Server(uvicorn.Config(make_app(model, **options), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            while thread.is_alive() and not server.started:
                time.sleep(0.005)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            model.go_on.set()
            server.should_exit = True
            thread.join()
