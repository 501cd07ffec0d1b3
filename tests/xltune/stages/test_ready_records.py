"""`--train_records` and `--dev_records`."""

import numpy as np
import pytest

import xltune
from tests.support import about, read_json, read_table
from tests.support.reviews import reviews, run, token_record, train, write_examples

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "task", "records"),
    [
        ("bert", "mnli", "output/eval.tf_record"),
        ("xlnet", "imdb", "cache/*.dev.eval.tf_record"),
        ("xlnet", "sts-b", "cache/*.dev.eval.tf_record"),
    ],
)
def test_the_originals_records_give_the_originals_scores(family, task, records, original, golden, tmp_path):
    case, (model, expected) = golden / family / "runs" / task, original(family, task)
    del model["max_seq_length"]
    results = run(**model, dev_records=case / records, output_dir=tmp_path, do_eval=True, do_predict=True)
    for name, value in read_json(case / "eval_metrics.json").items():
        assert name == "loss" or results[name] == pytest.approx(value, abs=5e-5)
    assert len(read_table(tmp_path / "predictions.csv")) - 1 == len(expected["examples"]["dev"])  # without fillers


def test_training_on_the_originals_records_equals_training_on_their_text(golden, tmp_path):
    theirs, results = golden / "bert" / "runs" / "cola" / "output", []
    records = {"train_records": theirs / "train.tf_record", "dev_records": theirs / "eval.tf_record"}
    for name, data in (("records", records), ("text", {"task_name": "cola", "data_dir": golden / "bert/data/cola"})):
        results.append(train(tmp_path, **data, output_dir=tmp_path / name, max_seq_length=32, do_eval=True))
    assert results[0] == pytest.approx(results[1], abs=1e-5)
    assert run(output_dir=tmp_path / "records", do_eval=True) == pytest.approx(results[0])


def test_float_labels_and_weights_in_unpadded_shards_give_the_weighted_mean(tmp_path):
    for name, score, weight in (("a-0", 1.0, 3.0), ("a-1", 1.0, 3.0), ("b", 4.0, 2.0)):
        rows = [token_record(words, label_ids=[score], weight=[weight]) for words in ("soup", "old bread")]
        write_examples(tmp_path / f"{name}.tfrecord", rows)
    train(tmp_path, train_records=f"{tmp_path}/a-*,{tmp_path}/b.tfrecord", train_batch_size=6, head_dropout=0)
    np.testing.assert_allclose(xltune.load(tmp_path / "out").predict(["soup", "old bread"]), 14 / 8, atol=0.05)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "cut off or damaged"),
        (lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:], "cut off or damaged"),
        (lambda _: b"text,label\nlovely soup,good\n", "not a TFRecord"),
        (lambda _: b"", "no examples|no labelled records"),
    ],
)
@pytest.mark.parametrize("flag", ["train_records", "dev_records"])
def test_a_corrupt_file_is_named_before_training(tmp_path, flag, spoil, message):
    rows = [token_record(text, 16, label_ids=[row % 2]) for row, text in enumerate(reviews(8).text)]
    paths = {name: write_examples(tmp_path / name, rows) for name in ("train_records", "dev_records")}
    paths[flag].write_bytes(spoil(paths[flag].read_bytes()))
    with pytest.raises(xltune.UserError, match=message) as error:
        train(tmp_path, **paths, do_eval=True)
    assert str(paths[flag]) in str(error.value)
    assert not list(tmp_path.glob("out/model.ckpt*"))


def test_records_of_the_other_family_are_refused(golden, tmp_path):
    with pytest.raises(xltune.UserError, match="other model family"):
        train(tmp_path, train_records=golden / "xlnet/runs/imdb/cache/*.train.tf_record")


def test_a_corrupt_cache_is_made_again(out):
    before = read_json(out / "eval_results.json")
    (out / "eval.tf_record").write_bytes((out / "eval.tf_record").read_bytes()[:-20])
    assert run(output_dir=out, do_eval=True) == about(before)
