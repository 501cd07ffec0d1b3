import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from xltune.data.store import Store


def table(count, seed=0):
    """Rows with rubbish under their padding."""
    rng = np.random.default_rng(seed)
    return {
        "input_ids": rng.integers(250_000, size=(count, 9)),
        "segment_ids": rng.integers(3, size=(count, 9)),
        "lengths": rng.integers(1, 10, count),
        "label_ids": rng.integers(-5, 5, count),
        "logit": rng.standard_normal((count, 2), np.float32),
    }


@given(st.lists(st.integers(0, 12), max_size=3), st.lists(st.integers(0, 11), min_size=1, max_size=8))
def test_any_rows_come_back_however_the_chunks_were_cut(cuts, wanted):
    rows = table(12)
    store = Store({name: values[part] for name, values in rows.items()} for part in np.split(range(12), sorted(cuts)))
    real = np.arange(9) < rows["lengths"][:, None]
    expected = rows | {key: np.pad(rows[key] * real, [(0, 0), (0, 2)]) for key in ("input_ids", "segment_ids")}
    np.testing.assert_equal(store.rows(np.array(wanted), 11), {key: v[wanted] for key, v in expected.items()})
    np.testing.assert_equal(store.columns(), {key: rows[key] for key in ("label_ids", "logit")})
    assert store.used_ids.tolist() == sorted(set(rows["input_ids"][real]))
    assert store.fingerprint == Store([expected]).fingerprint


def test_the_fingerprint_follows_every_column():
    rows, other = table(5), table(5, seed=1)
    variants = [rows, *(rows | {name: other[name]} for name in rows)]
    assert len({Store([variant]).fingerprint for variant in variants}) == len(variants)


def test_rows_may_be_tokens_alone():
    store = Store([{"input_ids": np.array([[4, 5]]), "segment_ids": np.array([[0, 1]]), "lengths": np.array([2])}])
    np.testing.assert_equal(
        store.rows(np.array([0]), 2), {"input_ids": [[4, 5]], "segment_ids": [[0, 1]], "lengths": [2]}
    )
