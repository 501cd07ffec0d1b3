import shutil

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import read_json, read_records, read_variables
from tests.support.reviews import TOKENS, new_bert, reviews, run, saved, token_record, write_examples

pytestmark = pytest.mark.slow
SCHEDULE = {"do_pretrain": True, "pretrain_steps": 40, "pretrain_batch_size": 8, "pretrain_learning_rate": 5e-3}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """From scratch, and then fine-tuned for one step that changes nothing. Each split has a word of its own."""
    folder = tmp_path_factory.mktemp("pretrained")
    words = {"train_file": "kettle", "unlabeled_file": "ladder", "dev_file": "whistle", "predict_file": "lantern"}
    tables = {flag: reviews(60).assign(text=lambda t, word=word: f"{word}. " + t.text) for flag, word in words.items()}
    paths = {flag: saved(table, folder / f"{flag}.csv") for flag, table in tables.items()}
    flags = new_bert(folder) | paths | SCHEDULE
    results = run(**flags, output_dir=folder / "out", do_train=True, train_steps=1, learning_rate=0)
    return folder / "out", flags, results["pretrained"]


def words_in(path):
    """Those of the texts, without the random ones that masking puts in."""
    words = set()
    for row in read_records(path):
        hidden = dict(zip(row["masked_lm_positions"], row["masked_lm_ids"], strict=True))
        words |= {TOKENS[hidden.get(place, token)] for place, token in enumerate(row["input_ids"])}
    return words


def test_the_loss_falls_and_the_folder_has_the_released_layout(pretrained, golden):
    out, _, results = pretrained
    assert results == read_json(out / "pretrained" / "eval_results.json")
    assert results["initial_masked_lm_loss"] == pytest.approx(np.log(len(TOKENS)), abs=0.15)
    assert results["masked_lm_loss"] < 4.5 and {"masked_lm_accuracy", "next_sentence_accuracy"} <= set(results)
    ours, released = (read_variables(f / "pretrained" / "bert_model.ckpt") for f in (out, golden / "bert"))
    assert set(ours) == {name for name in released if "layer_1" not in name} - {"global_step"}
    assert (out / "pretrained" / "vocab.txt").read_text(encoding="utf-8").splitlines() == TOKENS
    assert read_json(out / "pretrained" / "bert_config.json")["num_hidden_layers"] == 1


def test_records_come_from_training_and_unlabelled_texts_only(pretrained):
    words = words_in(pretrained[0] / "pretrained" / "pretrain.tf_record")
    assert words & {"kettle", "ladder", "whistle", "lantern"} == {"kettle", "ladder"}


def test_fine_tuning_starts_from_it(pretrained):
    tuned, start = (read_variables(pretrained[0] / name) for name in ("model.ckpt-1", "pretrained/bert_model.ckpt"))
    for name in (name for name in start if name.startswith("bert/")):
        np.testing.assert_array_equal(tuned[name], start[name])


def test_a_stopped_run_goes_on_from_its_folder_alone_to_the_unbroken_runs_weights(pretrained, tmp_path):
    unbroken, flags, results = pretrained
    run(**flags, output_dir=tmp_path, stop_after_steps=15, do_train=True)
    assert not list(tmp_path.glob("model.ckpt*"))  # fine-tuning waits
    assert run(output_dir=tmp_path, do_pretrain=True)["pretrained"] == pytest.approx(results, abs=1e-5)
    ours, theirs = (read_variables(folder / "pretrained" / "bert_model.ckpt") for folder in (tmp_path, unbroken))
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name], value, atol=1e-5)
    with pytest.raises(xltune.UserError, match=r"--masked_lm_prob was 0\.15"):
        run(output_dir=tmp_path, do_pretrain=True, masked_lm_prob=0.3)


def test_a_later_call_fine_tunes_it_on_rows_that_leave_the_held_out_ones_unseen(tmp_path, capsys):
    names = [token for token in TOKENS if token.isascii() and token.isalpha() and token.islower() and len(token) > 3]
    table = saved(pd.DataFrame({"text": names[:40], "label": ["a", "b"] * 20}), tmp_path / "words.csv")
    run(**new_bert(tmp_path), train_file=table, output_dir=tmp_path, do_pretrain=True, pretrain_steps=1, seed=3)
    run(output_dir=tmp_path, do_train=True, train_steps=1, do_eval=True)
    assert f"from {tmp_path}/pretrained/model.ckpt-1" in capsys.readouterr().err
    held_out = {TOKENS[row["input_ids"][1]] for row in read_records(tmp_path / "eval.tf_record")}
    assert set(names[:40]) - words_in(tmp_path / "pretrained" / "pretrain.tf_record") == held_out


def test_ready_records_give_the_same_scores_padded_or_not(pretrained, tmp_path):
    start, results = shutil.copytree(pretrained[0] / "pretrained", tmp_path / "released"), []
    (start / "run.json").unlink()
    for path in start.glob("model.ckpt*"):
        path.unlink()
    (start / "checkpoint").unlink()
    for length, slots in ((16, 3), (0, 0)):
        rows = []
        for row, text in enumerate(reviews(20).text):
            record, count = token_record(text, length, next_sentence_labels=[0]), 1 + row % 2
            spare = [0] * (slots - count)
            record["masked_lm_positions"] = [1, 2][:count] + spare
            record["masked_lm_ids"] = record["input_ids"][1 : 1 + count] + spare
            record["masked_lm_weights"] = [1.0] * count + [*map(float, spare)]
            record["input_ids"][1 : 1 + count] = [TOKENS.index("[MASK]")] * count
            rows.append(record)
        flags = {"pretrain_records": write_examples(tmp_path / f"records{length}", rows), "num_eval_examples": 5}
        flags |= SCHEDULE | {"pretrain_steps": 2, "output_dir": tmp_path / str(length)}
        results.append(run(init_checkpoint=start, **flags)["pretrained"])
    assert results[0] == pytest.approx(results[1], abs=1e-5)
    assert results[0]["initial_masked_lm_loss"] < 5  # the heads are warm too
    assert "next_sentence_loss" not in results[0]


def test_what_cannot_be_pretrained_is_refused(golden, out, tmp_path):
    bert, text = golden / "bert" / "pretrained", reviews(9)
    for flags, message in (
        ({"init_checkpoint": golden / "xlnet" / "pretrained", "unlabeled_file": text}, "is for BERT"),
        ({"init_checkpoint": bert, "dev_file": text}, "has no text"),
        ({"init_checkpoint": bert, "unlabeled_file": text, "num_eval_examples": 9}, "leaves none to train on"),
        ({"output_dir": out}, "fine-tuned without pretraining"),
    ):
        with pytest.raises(xltune.UserError, match=message):
            run(**{"output_dir": tmp_path / "new", "do_pretrain": True} | flags)
