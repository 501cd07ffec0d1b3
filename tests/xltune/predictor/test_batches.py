"""However examples are batched and shared among threads, each gets its own outputs."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xltune.predictor import onnx_predictor
from xltune.predictor.reading import Rows


def rows_of(lengths):
    ids = np.arange(sum(lengths))
    return Rows(ids, 0 * ids, np.array(lengths), np.array(lengths))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(1, 100), st.integers(1, 4))
def test_outputs_come_in_order_from_batches_of_a_bounded_size(lengths, tokens, callers):
    def run(batch):
        ids, sizes = batch["input_ids"], batch["lengths"]
        assert len(ids) == 1 or (sizes[:-1].sum() < tokens and ids.size <= 2 * tokens)
        return {"sums": (ids * (np.arange(ids.shape[1]) < sizes[:, None])).sum(1)}

    expected = [part.sum() for part in np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])]
    assert rows_of(lengths).outputs(run, tokens, callers)["sums"].tolist() == expected


def test_less_than_a_batch_is_still_shared_among_the_callers():
    both = threading.Barrier(2, timeout=10)
    found = rows_of([15] * 20).outputs(lambda batch: {"caller": both.wait() + 0 * batch["lengths"]}, 512, 2)
    assert np.bincount(found["caller"]).tolist() == [10, 10]


@pytest.mark.parametrize(("cores", "own", "callers"), [(1, 1, 1), (2, 1, 2), (3, 2, 2), (16, 8, 9)])
def test_callers_and_the_sessions_threads_keep_within_the_cores(cores, own, callers, monkeypatch):
    monkeypatch.setattr(onnx_predictor, "open_session", lambda _, threads, linked: threads)
    assert onnx_predictor.open_for_callers(b"", cores) == (own, callers)
