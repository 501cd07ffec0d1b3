import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xltune.data.batching import Padding, Share, SortedBatches, TrainingBatches, in_input_order
from xltune.data.store import Store
from xltune.processors import UserError

BUCKETS = Padding((4, 8, 16))
PADDINGS = st.sampled_from([Padding(), BUCKETS])


def numbered(count):
    """Each row's tokens and `row` are its place, counted from 1 and from 0."""
    lengths, ids = np.random.default_rng(count).integers(1, 17, count), np.arange(1, count + 1)[:, None].repeat(16, 1)
    return Store([{"input_ids": ids, "segment_ids": 0 * ids, "lengths": lengths, "row": np.arange(count)}], "the set")


def note_pass(batch, rows, passes):
    batch.update(given_row=rows, given_pass=passes)


def training(count, size, **options):
    return TrainingBatches(
        numbered(count), size=size, **{"seed": 0, "padding": Padding(), "finish": note_pass} | options
    )


def column(batches, steps, key="row"):
    return np.concatenate([batches.at(step, Share())[key] for step in range(steps)])


def assert_padded(batch, padding):
    longest, width = batch["lengths"].max(), batch["input_ids"].shape[1]
    assert width == min((bucket for bucket in padding.buckets if bucket >= longest), default=longest)
    real = np.arange(width) < batch["lengths"][:, None]
    np.testing.assert_array_equal(batch["input_ids"], real * (batch["row"][:, None] + 1))


@given(st.integers(1, 30), st.integers(1, 12), PADDINGS)
def test_every_epoch_is_a_permutation_and_batches_run_on_across_epochs(count, size, padding):
    batches, steps = training(count, size, padding=padding), -(-3 * count // size)
    rows = column(batches, steps)
    assert len(rows) == steps * size
    assert np.sort(rows[: 3 * count].reshape(3, count)).tolist() == [list(range(count))] * 3
    np.testing.assert_array_equal(column(batches, steps, "given_row"), rows)
    np.testing.assert_array_equal(column(batches, steps, "given_pass"), np.arange(len(rows)) // count)
    assert_padded(batches.at(steps, Share()), padding)


def test_each_epoch_and_seed_shuffles_the_whole_set_afresh():
    orders = [np.arange(2000), *column(training(2000, 500), 8).reshape(2, -1), column(training(2000, 500, seed=1), 4)]
    assert np.abs(np.corrcoef(orders) - np.eye(4)).max() < 0.08


@pytest.mark.parametrize("by_bucket", [False, True])
def test_a_step_does_not_depend_on_the_steps_before(by_bucket):
    running, resumed = (training(50, 4, padding=BUCKETS, by_bucket=by_bucket) for _ in range(2))
    seen = [running.at(step, Share()) for step in range(40)]
    for step in (37, 3, 12, 38, 0):
        np.testing.assert_equal(resumed.at(step, Share()), seen[step])


@given(st.sampled_from([2, 3, 6]), st.integers(0, 40), PADDINGS, st.booleans())
def test_workers_shares_make_up_the_one_batch_at_one_length(workers, step, padding, by_bucket):
    whole, *parts = (
        training(25, 6, padding=padding, by_bucket=by_bucket).at(step, share)
        for share in (Share(), *(Share(index, workers) for index in range(workers)))
    )
    np.testing.assert_equal({key: np.concatenate([part[key] for part in parts]) for key in whole}, whole)


def test_regrouping_by_bucket_saves_padding_and_loses_no_row():
    plain, regrouped = (training(1024, 8, padding=BUCKETS, by_bucket=by_bucket) for by_bucket in (False, True))
    seen = zip(column(regrouped, 256, "given_pass").tolist(), column(regrouped, 256).tolist(), strict=True)
    assert sorted(seen) == [(epoch, row) for epoch in range(2) for row in range(1024)]
    widths = [[batches.at(n, Share())["input_ids"].shape[1] for n in range(64)] for batches in (plain, regrouped)]
    assert sum(widths[1]) < 0.75 * sum(widths[0])
    assert widths[1] != sorted(widths[1])
    for step in range(64):
        assert_padded(regrouped.at(step, Share()), BUCKETS)


@given(st.integers(1, 30), st.integers(1, 9), st.integers(1, 4), st.integers(1, 3), PADDINGS)
def test_sorted_batches_hold_each_row_once_and_results_return_to_input_order(count, size, replicas, workers, padding):
    source = SortedBatches(numbered(count), size=size, padding=padding)
    batches = [batch for index in range(workers) for batch in source.batches(replicas, Share(index, workers))]
    assert len(batches) == len(source)
    real = np.concatenate([batch["row"][batch["is_real_example"] > 0] for batch in batches])
    assert sorted(real) == list(range(count))
    for batch in batches:
        assert len(batch["row"]) % replicas == 0
        assert_padded(batch, padding)
        batch["result"] = np.where(batch["is_real_example"], batch["row"], -1)[:, None] * [1, 10]
    if padding.buckets:
        assert len({len(batch["row"]) for batch in batches}) == 1
    assert in_input_order(batches, count, ["result"])["result"].tolist() == [[n, 10 * n] for n in range(count)]
    lengths = np.concatenate([batch["lengths"] for batch in source.batches(replicas)])
    assert (np.diff(lengths) <= 0).all()


@pytest.mark.parametrize(
    ("numbers", "message"), [([0, 2], "left out 3 and repeated 0"), ([0, 1, 2, 0], "left out 0 and repeated 3")]
)
def test_results_with_a_missing_or_repeated_row_are_refused(numbers, message):
    batches = list(SortedBatches(numbered(8), size=3, padding=Padding((64,))).batches())
    with pytest.raises(RuntimeError, match=f"Of 8 rows, the engine {message}"):
        in_input_order([batches[number] for number in numbers], 8, ["row"])


def test_shorter_rows_fill_the_room_of_the_first_batch_and_no_more():
    ids = np.ones((14, 12), int)
    store = Store([{"input_ids": ids, "segment_ids": ids, "lengths": np.array([12, 11, 6, 6, 5, 5] + [3] * 8)}])
    batches = SortedBatches(store, size=2, padding=Padding()).batches()
    assert [batch["input_ids"].shape for batch in batches] == [(2, 12), (4, 6), (8, 3)]


def test_position_ids_count_along_each_row():
    batch = training(9, 2, padding=Padding((16,), position_ids=True)).at(0, Share())
    assert batch["position_ids"].tolist() == [list(range(16))] * 2


def test_a_row_beyond_the_last_bucket_is_refused_at_once():
    ids = np.ones((3, 12), int)
    store = Store([{"input_ids": ids, "segment_ids": ids, "lengths": np.array([8, 9, 12])}], "the set")
    message = r"Example 2 of the set has 9 tokens.*--seq_bucket_lengths \(8\). Add a bucket of 12"
    with pytest.raises(UserError, match=message):
        TrainingBatches(store, size=1, seed=0, padding=Padding((4, 8)))
    with pytest.raises(UserError, match=message):
        SortedBatches(store, size=1, padding=Padding((4, 8)))


@pytest.mark.parametrize("padding", [Padding(), BUCKETS])
def test_rows_of_several_windows_take_no_more_room_than_short_ones(padding):
    batches = SortedBatches(numbered(100), size=8, padding=padding, row_length=4).batches()
    assert max(batch["input_ids"].size for batch in batches) == 8 * 4
