import numpy as np
import pytest
import tensorflow as tf

import xltune
from tests.support import read_json, read_records, read_variables
from tests.support.reviews import TOKENS, reviews, run, token_ids

pytestmark = pytest.mark.slow
TABLE = "bert/embeddings/word_embeddings"


def plain_read(path, length, outputs):
    features = {
        "input_ids": tf.io.FixedLenFeature([length], tf.int64),
        "logit": tf.io.FixedLenFeature([outputs], tf.float32),
        "label_ids": tf.io.FixedLenFeature([], tf.int64),
    }
    serialized = next(iter(tf.data.TFRecordDataset(str(path)).batch(1000)))
    return {name: values.numpy() for name, values in tf.io.parse_example(serialized, features).items()}


@pytest.mark.parametrize(("family", "task"), [("bert", "mrpc"), ("xlnet", "imdb")])
def test_a_plain_reader_finds_the_originals_logits_and_the_accuracy(family, task, original, golden, tmp_path):
    model, expected = original(family, task)
    data = {"task_name": task, "data_dir": golden / family / "data" / task}
    results = run(**model, **data, output_dir=tmp_path, do_eval=True, do_dump=True)

    for split, name in (("train", "train_res"), ("dev", "valid_res")):
        found = plain_read(tmp_path / "result" / f"{name}.tfrecord", model["max_seq_length"], 2)
        ours = sorted(zip(*(found[key].tolist() for key in ("input_ids", "label_ids", "logit")), strict=True))
        theirs = sorted(expected["examples"][split], key=lambda example: (example["input_ids"], example["label_id"]))
        assert [row[:2] for row in ours] == [(example["input_ids"], example["label_id"]) for example in theirs]
    np.testing.assert_allclose([row[2] for row in ours], [example["logits"] for example in theirs], atol=5e-5)
    assert np.mean(found["logit"].argmax(1) == found["label_ids"]) == pytest.approx(results["eval_accuracy"])


def test_the_table_is_the_checkpoints(finished_run):
    table = read_variables(finished_run / "model.ckpt-120")[TABLE]
    np.testing.assert_array_equal(np.load(finished_run / "result" / "embed_table.npy"), table)
    rows = read_records(finished_run / "result" / "embed_table.tfrecord")
    assert [(*row["token_id"], row["token"][0].decode()) for row in rows] == list(enumerate(TOKENS))
    np.testing.assert_array_equal([row["embedding"] for row in rows], table)


def test_train_records_are_shuffled_and_valid_records_are_not(finished_run):
    train, valid = (read_records(finished_run / "result" / f"{name}_res.tfrecord") for name in ("train", "valid"))
    assert len({row["label_ids"][0] for row in train[:20]}) == 3
    assert sorted(row["example_index"][0] for row in train) == list(range(270))
    assert [row["example_index"][0] for row in valid] == list(range(30))


def test_a_dump_is_reused_until_the_checkpoint_the_data_or_a_file_changes(out, capsys):
    result = out / "result"

    def dumps_again(**flags):
        run(output_dir=out, do_dump=True, **flags)
        return "is up to date" not in capsys.readouterr().err

    new = reviews(4).assign(text=lambda rows: rows.text + " today")
    assert not dumps_again()
    (result / "embed_table.npy").write_bytes(b"cut")
    with pytest.raises(xltune.UserError, match=r"embed_table\.npy is missing, or has changed"):
        xltune.read_results(out)
    assert dumps_again()
    assert dumps_again(dev_file=new)
    assert len(read_records(result / "valid_res.tfrecord")) == 4
    assert dumps_again(dev_file=new, predict_ckpt=out / "model.ckpt-60")
    assert read_json(result / "manifest.json")["global_step"] == 60
    np.testing.assert_array_equal(np.load(result / "embed_table.npy"), read_variables(out / "model.ckpt-60")[TABLE])


def test_a_dump_that_training_has_left_behind_says_so_and_is_not_distilled(out, capsys):
    run(output_dir=out, do_train=True, train_steps=125)
    assert "is of step 120, and the run's model is of step 125" in capsys.readouterr().err
    xltune.read_results(out)
    assert "is of step 120, and the run has trained since" in capsys.readouterr().err
    run(output_dir=out, do_distill=True, student="cnn", distill_steps=1)
    assert read_json(out / "result" / "manifest.json")["global_step"] == 125


def test_every_checkpoint_is_scored_and_the_best_is_dumped(out):
    wrong = reviews(12, labels=("bad", "good")).assign(label="so-so")  # so the less sure checkpoint wins
    flags = {"dev_file": wrong, "eval_all_ckpt": True, "select_metric": "eval_loss"}
    results = run(output_dir=out, do_eval=True, do_dump=True, **flags)
    losses = {scores["global_step"]: scores["eval_loss"] for scores in read_json(out / "eval_all_results.json")}
    assert losses[60] < losses[120]
    assert results["global_step"] == read_json(out / "result" / "manifest.json")["global_step"] == 60


def test_results_as_a_frame(finished_run):
    frame = xltune.read_results(finished_run)
    assert frame.split.value_counts().to_dict() == {"train": 270, "valid": 30}
    found = sorted((ids[ids > 0].tolist(), label) for ids, label in zip(frame.input_ids, frame.label, strict=True))
    assert found == sorted((token_ids(row.text), row.label) for row in reviews(300).itertuples())
    valid = xltune.read_results(finished_run / "result").query("split == 'valid'")
    assert (valid.label == valid.prediction).mean() == read_json(finished_run / "eval_results.json")["eval_accuracy"]
    with pytest.raises(xltune.UserError, match="There is no dump"):
        xltune.read_results(finished_run / "eval")
