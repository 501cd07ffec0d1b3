"""An encoder that is not being trained, on ONNX Runtime."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xltune.console import Progress
from xltune.data.store import Store
from xltune.export.linked_graph import LinkedGraph
from xltune.export.sample_runs import rows_of
from xltune.modeling.objectives.embedding import Embedder
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.processors.errors import CannotExpress

log = logging.getLogger("xltune")
_BATCH_TOKENS, _PART_TOKENS = 512, 32_768  # a part is read from the store at once


@dataclass(frozen=True)
class _WithLogits(Embedder):
    """The translation is for classifiers, so the vector also stands for the logits."""

    def forward(self, weights: Tensors, batch: Tensors, mode: Mode) -> dict[str, Any]:
        return dict.fromkeys(("logits", "pooled"), super().forward(weights, batch, mode)["pooled"])


@dataclass(frozen=True)
class OnnxEncoder:
    graph: LinkedGraph

    def vectors(self, store: Store) -> np.ndarray:
        order = np.argsort(-store.lengths, kind="stable")  # a batch is fastest if its rows are equally long
        ends = np.flatnonzero(np.diff(np.cumsum(store.lengths[order]) // _PART_TOKENS)) + 1
        found = []
        with Progress(f"Running on {store.name}", len(ends) + 1, unit="part") as progress:
            for places in np.split(order, ends):
                found.append(self.graph.outputs(rows_of(store, places), "embedding", _BATCH_TOKENS))
                progress.advance(1)
        return np.concatenate(found)[np.argsort(order)]


def onnx_encoder(embedder: Embedder, weights: Mapping[str, np.ndarray], sample: Store) -> OnnxEncoder | None:
    """None if ONNX cannot express it. It is compared with TensorFlow on the shortest row of the `sample`."""
    try:
        graph = LinkedGraph(_WithLogits(embedder.config, embedder.parts), dict(weights))
        graph.check(rows_of(sample, np.argsort(sample.lengths)[:1]))
    except CannotExpress as error:
        log.info("The encoder runs on TensorFlow: %s", error)
        return None
    return OnnxEncoder(graph)
