"""`--truncation=window`, on texts whose one telling word lies beyond the first window."""

import numpy as np
import pytest
import tensorflow as tf

import xltune
from tests.support import read_json, read_records
from tests.support.reviews import new_bert, reviews, run, saved, token_ids, train

pytestmark = pytest.mark.slow
WINDOWS = {"truncation": "window", "max_seq_length": 12, "max_text_length": 32}


def long_reviews(count, seed=0):
    frame = reviews(count, seed)
    return frame.assign(text="the old baker found some bread near the old bridge " + frame["text"])


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    dev = saved(long_reviews(30, seed=1), folder / "dev.csv")
    data = {"train_file": saved(long_reviews(200), folder / "train.csv"), "dev_file": dev, "unlabeled_file": dev}
    stages = dict.fromkeys(("do_eval", "do_dump", "do_label", "do_export"), True)
    return folder / "out", train(folder, scale=0.1, **WINDOWS, **data, **stages)


def test_the_model_learns_from_words_beyond_its_length(windowed):
    out, results = windowed
    assert results["eval_accuracy"] > 0.9
    assert "No text was truncated" in (out / "report.html").read_text(encoding="utf-8")


def test_the_dump_labels_saved_model_and_load_agree_on_whole_texts(windowed):
    out, texts = windowed[0], list(long_reviews(30, seed=1)["text"])
    dumped = read_records(out / "result/valid_res.tfrecord")
    assert [row["input_ids"] for row in dumped] == [(token_ids(text) + [0] * 32)[:32] for text in texts]
    assert read_json(out / "result/manifest.json")["shapes"]["input_ids"] == [32]
    logits = [row["logit"] for row in dumped]
    (shard,) = (out / "result").glob("*/dev-00000.tfrecord")
    np.testing.assert_allclose([row["logit"] for row in read_records(shard)], logits, atol=1e-5)
    np.testing.assert_allclose(xltune.load(out / "export").logits(texts), logits, atol=1e-5)
    inputs = {key: tf.constant([row[key] for row in dumped]) for key in ("input_ids", "input_mask", "segment_ids")}
    served = tf.saved_model.load(str(out / "export/saved_model"))
    np.testing.assert_allclose(served.serve(**inputs)["logits"], logits, atol=1e-5)


def test_a_later_call_remembers_the_limit_and_may_turn_windows_off(windowed):
    def limit(**flags):
        return run(output_dir=windowed[0], do_inspect=True, **flags)["inspection"]["max_seq_length"]

    assert (limit(), limit(max_text_length=20), limit(truncation="head")) == (32, 20, 12)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"max_text_length": 99}, "is for --truncation=window"),
        ({"truncation": "window", "max_text_length": 20}, "=20 is below --max_seq_length=24"),
        ({"truncation": "window", "max_seq_length": 4}, "at least 5"),
        ({"truncation": "window", "max_seq_length": 12, "seq_bucket_lengths": "12"}, "lower --max_text_length"),
    ],
)
def test_lengths_that_do_not_fit_together_are_refused(tmp_path, flags, message):
    table = saved(long_reviews(9), tmp_path / "train.csv")
    with pytest.raises(xltune.UserError, match=message):
        run(**new_bert(tmp_path) | flags, train_file=table, output_dir=tmp_path / "out", do_train=True)
