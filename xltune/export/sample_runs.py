"""Runs a graph on sample texts, as a portable folder would."""

import time

import numpy as np

from xltune.data.store import Store
from xltune.export.onnx_graph import Graph
from xltune.predictor.onnx_predictor import open_for_callers
from xltune.predictor.reading import Batch, Rows


def rows_of(sample: Store, places: np.ndarray) -> Rows:
    batch = sample.rows(places, int(sample.lengths.max()))
    lengths = batch["lengths"].astype(np.int64)
    real = np.arange(batch["input_ids"].shape[1]) < lengths[:, None]
    return Rows(
        batch["input_ids"][real].astype(np.int64), batch["segment_ids"][real].astype(np.int64), lengths, lengths
    )


def timed(graph: Graph, rows: Rows, batch_tokens: int) -> tuple[Batch, float]:
    """The outputs, and the texts a second. A pass that is too short to time is repeated."""
    (session, callers), names = open_for_callers(graph.serialized()), list(graph.outputs)

    def run(batch: Batch) -> Batch:
        return dict(zip(names, session.run(names, batch), strict=True))

    seconds: list[float] = []
    while len(seconds) < 3 and sum(seconds) < 1:
        began = time.perf_counter()
        outputs = rows.outputs(run, batch_tokens, callers)
        seconds.append(time.perf_counter() - began)
    return outputs, round(len(rows.lengths) / min(seconds), 1)
