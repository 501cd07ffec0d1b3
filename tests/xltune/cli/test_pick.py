import sys

import pytest

from tests.support import read_records
from tests.support.reviews import write_examples
from xltune.cli import pick


@pytest.fixture
def picked(tmp_path, monkeypatch):
    rows = [{"row": [row], "input_ids": [2, 9, 3, 0], "masked_lm_weights": [1.0]} for row in range(23)]
    write_examples(tmp_path / "part-0", rows[:10])
    write_examples(tmp_path / "part-1", rows[10:])
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["xltune-pick", "--input_tfrecord=part-*", "--output_tfrecord=eval", *words])
        pick.main()
        return read_records(tmp_path / "eval")

    return run


@pytest.mark.parametrize("count", [1, 5, 22, 23])
def test_records_are_evenly_spaced_over_all_files(picked, count):
    rows = picked(f"--num_examples_to_pick={count}")
    assert [row["row"] for row in rows] == [[int(i * 23 / count)] for i in range(count)]


@pytest.mark.parametrize(("length", "ids"), [(3, [2, 9, 3]), (6, [2, 9, 3, 0, 0, 0])])
def test_padding_is_fitted_on_request(picked, length, ids):
    rows = picked("--num_examples_to_pick=1", f"--max_seq_length={length}", "--max_predictions_per_seq=2")
    assert rows == [{"row": [0], "input_ids": ids, "masked_lm_weights": [1, 0]}]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--num_examples_to_pick=24", "more than the 23 records"),
        ("--num_examples_to_pick=0", "num_examples_to_pick"),
        ("--max_seq_length=2", "holds more than --max_seq_length=2"),
        ("--output_tfrecord=part-0", "is also an input"),
        ("part-1", "is not a flag"),
    ],
)
def test_a_mistake_ends_with_one_message_and_no_file(picked, tmp_path, word, message):
    with pytest.raises(SystemExit, match=message):
        picked("--num_examples_to_pick=2", word)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["part-0", "part-1"]


def test_xlnets_records_are_copied_but_not_padded_as_berts(picked, tmp_path):
    record = {"input_ids": [0, 9, 4, 3], "input_mask": [1.0, 0.0, 0.0, 0.0]}
    write_examples(tmp_path / "part-0", [record])
    (tmp_path / "part-0.json").write_text("{}")
    assert picked("--num_examples_to_pick=1", "--max_seq_length=4") == [record]
    with pytest.raises(SystemExit, match="is XLNet's"):
        picked("--num_examples_to_pick=1", "--max_seq_length=6")
