"""The server's figures for Prometheus. They hold counts and the model's labels, and never a text."""

import collections
import math
import threading

import numpy as np
import prometheus_client as prometheus

from .decision import Answers
from .signs import signs_of
from .text_predictor import TextPredictor

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"  # which every Prometheus reads
_RECENT = 1000  # texts
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_MEANINGS = {
    "unfamiliar": "have a familiarity below 0.1, as a tenth of texts like the training texts do",
    "needs_review": "need review",
}


class Metrics:
    def __init__(self, model: TextPredictor) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        self._deciders, self._lock = model.deciders, threading.Lock()

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"xltune_{name}", meaning, labels, registry=registry)

        prometheus.ProcessCollector(registry=registry)
        named = {"model": model.title, "fingerprint": str(model.fingerprint)}
        prometheus.Info("xltune_model", "The model that answers.", registry=registry).info(named)
        self._requests = counter("requests", "Requests to /predict.", "status")
        self._seconds = prometheus.Histogram(
            "xltune_request_seconds", "The time of a request to /predict.", buckets=_SECONDS, registry=registry
        )
        self._texts = counter("texts", "Texts that were answered, besides the empty ones.")
        self._empty = counter("empty_texts", "Texts that were empty.")
        self._truncated = counter("truncated_texts", "Texts that were longer than the model reads.")
        self._labels = counter("labels", "Best guesses. The target is empty for the model's first.", "target", "label")
        for target, decider in self._deciders.items():
            for label in decider.labels:
                self._labels.labels(target, label)  # a label that is never given shows as 0
        signs = [sign for sign in _MEANINGS if sign != "unfamiliar" or model.decider.familiarity]
        self._signs = {sign: counter(f"{sign}_texts", f"Texts that {_MEANINGS[sign]}.") for sign in signs}
        self._recent = {sign: collections.deque[bool](maxlen=_RECENT) for sign in signs}
        self._shares = {
            sign: prometheus.Gauge(
                f"xltune_{sign}_share",
                f"Of the last {_RECENT:,} texts, those that {_MEANINGS[sign]}.",
                registry=registry,
            )
            for sign in signs
        }

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        self._seconds.observe(seconds)

    def count_answers(self, answers: Answers, is_empty: np.ndarray) -> None:
        assert answers.truncated is not None
        self._texts.inc(int((~is_empty).sum()))
        self._empty.inc(int(is_empty.sum()))
        self._truncated.inc(int(answers.truncated.sum()))
        for sign, shown in signs_of(answers.columns).items():
            self._signs[sign].inc(int(shown[~is_empty].sum()))
            with self._lock:
                self._recent[sign].extend(shown[~is_empty].tolist())
        for target, decider in self._deciders.items():
            guesses = (answers.further[target] if target else answers).guesses[~is_empty]
            for guess in decider.kind.answers(guesses, decider.labels) if decider.labels else ():
                for label in guess if decider.kind.several_labels else [guess]:
                    self._labels.labels(target, label).inc()

    def page(self) -> bytes:
        with self._lock:
            for sign, recent in self._recent.items():
                self._shares[sign].set(sum(recent) / len(recent) if recent else math.nan)
        return prometheus.generate_latest(self._registry)
