"""A run has one finished model, which no later call changes. A result that is not of that model says so."""

import random
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import about, read_json, read_records, read_variables
from tests.support.reviews import TOKENS, new_bert, reviews, run, saved, train
from tests.support.runs import saved_steps

pytestmark = pytest.mark.slow
TWO = ("bad", "good")
TEXTS = reviews(24, seed=5, labels=TWO)
TEXTS = TEXTS[~TEXTS.text.isin(reviews(100, labels=TWO).text)].reset_index(drop=True)
# The later checkpoints are the surer ones, so on wrong labels the first has the lowest loss.
WRONG = TEXTS.assign(label=TEXTS.label.map({"bad": "good", "good": "bad"}))
OUTDATED = "Not of the run's model"


@pytest.fixture(scope="module")
def two_class_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    table = saved(reviews(100, labels=TWO), folder / "reviews.csv")
    train(folder, train_file=table, train_steps=60, save_steps=20, max_seq_length=12, truncation="tail")
    return folder / "out"


@pytest.fixture
def out(two_class_run, tmp_path):
    return shutil.copytree(two_class_run, tmp_path / "out")


def predictions(folder):
    return pd.read_csv(folder / "predictions.csv")


def steps_of_everything(out):
    return {
        "scores": read_json(out / "eval_results.json")["global_step"],
        "dump": read_json(out / "result/manifest.json")["global_step"],
        "export": saved_steps(out / "export")[0],
    }


def test_no_stage_and_no_flag_of_a_later_call_changes_the_finished_model(two_class_run, tmp_path):
    def state():
        model = xltune.load(out)
        contents = {path.name: path.read_bytes() for path in (out / "model").iterdir()}
        return contents, model.fingerprint, model.predict_records(long), model.logits(long).tolist()

    out, long = tmp_path / "out", TEXTS.text + " near the old bridge"
    train(tmp_path, train_file=two_class_run.parent / "reviews.csv", train_steps=9, save_steps=3, ngrams=True)
    before = state()
    for flags in (
        {"do_eval": True, "max_seq_length": 5},
        {"do_eval": True, "eval_all_ckpt": True, "select_metric": "eval_loss", "dev_file": WRONG},
        {"do_eval": True, "select_checkpoint": "last", "predict_threshold": 2.0},
        {"do_predict": True, "predict_file": TEXTS, "predict_ckpt": out / "model.ckpt-3", "min_confidence": 0.99},
        {"do_dump": True, "truncation": "tail", "max_seq_length": 6},
        {"do_label": True, "unlabeled_file": TEXTS[["text"]], "predict_threshold": -1.0},
        {"do_distill": True, "student": "ngram", "seed": 3},
        {"do_audit": True, "max_seq_length": 8},
        {"do_export": True, "max_seq_length": 7, "min_confidence": 0.9, "quantize": True},
        {"do_inspect": True},
        {"compare": [out, two_class_run], "dev_file": TEXTS},
    ):
        run(output_dir=out, **flags)
        assert state() == before, flags


def test_a_repeated_command_keeps_the_best_checkpoint_and_the_threshold(two_class_run, tmp_path):
    flags = {
        "train_file": two_class_run.parent / "reviews.csv",
        "dev_file": WRONG,
        "init_checkpoint": two_class_run / "model.ckpt-20",
        "learning_rate": 1e-4,
        "save_steps": 20,
        "max_save": 1,
        "do_eval": True,
    }
    choice = {"select_checkpoint": "best", "select_metric": "eval_loss", "predict_threshold": 0.5}
    assert train(tmp_path, **flags, **choice, train_steps=60)["global_step"] == 20
    assert train(tmp_path, **flags, train_steps=80)["global_step"] == 20
    record = read_json(tmp_path / "out/run.json")
    assert (saved_steps(tmp_path / "out"), record["best"]["global_step"]) == ([20, 80], 20)
    assert record["flags"]["predict_threshold"] == 0.5


def test_the_best_of_all_checkpoints_is_used_by_everything_in_that_call(out, capsys):
    stages = dict.fromkeys(("do_eval", "do_predict", "do_dump", "do_export"), True)
    flags = {"output_dir": out, "dev_file": WRONG, "predict_file": TEXTS, **stages}
    run(**flags, eval_all_ckpt=True, select_metric="eval_loss")
    assert steps_of_everything(out) == {"scores": 20, "dump": 20, "export": 20}
    first = xltune.load(out / "model.ckpt-20").predict_proba(TEXTS.text)
    assert xltune.load(out / "export").predict_proba(TEXTS.text) == pytest.approx(first)
    assert predictions(out)[list(TWO)].to_numpy() == pytest.approx(first, abs=1e-5)
    assert "also chose the checkpoint" in capsys.readouterr().err
    assert run(output_dir=out, dev_file=WRONG, do_eval=True)["global_step"] == 60

    run(**flags, eval_all_ckpt=True, predict_ckpt=out / "model.ckpt-40")
    assert steps_of_everything(out) == {"scores": 40, "dump": 40, "export": 40}
    assert "is of step 40, and the run's model is of step 60" in capsys.readouterr().err
    assert run(output_dir=out, train_steps=61, do_train=True, do_eval=True)["global_step"] == 61


def test_a_threshold_reaches_every_export(out, tmp_path):
    margins = np.diff(xltune.load(out).logits(TEXTS.text))[:, 0]
    threshold = round(float(np.sort(margins)[4:6].mean()), 6)
    expected = ["good" if margin > threshold else "bad" for margin in margins]
    assert expected.count("bad") == 5
    run(output_dir=out, predict_threshold=threshold, do_eval=True, do_export=True)
    alone = shutil.copytree(out / "export/huggingface", tmp_path / "alone")
    for folder in (out / "export", out / "export/portable", alone):
        assert xltune.load(folder).predict(TEXTS.text) == expected
    for name in ("huggingface/config.json", "saved_model/assets.extra/model.json"):
        assert read_json(out / "export" / name)["predict_threshold"] == threshold
    run(init_checkpoint=out / "export", output_dir=tmp_path / "other", predict_file=TEXTS, do_predict=True)
    assert predictions(tmp_path / "other").prediction.tolist() == expected


def test_a_later_way_to_read_long_texts_reaches_every_export(out, tmp_path):
    long = pd.DataFrame({"text": ["lovely " * 14 + "dreadful " * 30], "label": ["bad"]})
    flags = {"dev_file": long, "predict_file": long, "do_eval": True, "do_predict": True, "do_export": True}
    run(output_dir=out, truncation="window", max_text_length=20, **flags)
    expected = predictions(out)[list(TWO)].to_numpy()
    assert expected[0, 1] > 0.5  # the end was not read
    for folder in (out / "export", shutil.copytree(out / "export/huggingface", tmp_path / "alone")):
        assert xltune.load(folder).predict_proba(long.text) == pytest.approx(expected, abs=1e-5)


def test_other_calls_leave_an_export_and_a_shared_run_as_they_are(out, tmp_path):
    run(output_dir=out, do_export=True)
    before = [path.read_bytes() for path in (out / "run.json", out / "export/run.json")]
    run(model_dir=out / "export", output_dir=tmp_path / "a", dev_file=TEXTS, predict_threshold=2, do_eval=True)
    run(model_dir=out, output_dir=tmp_path / "b", predict_file=TEXTS, do_predict=True)
    assert [path.read_bytes() for path in (out / "run.json", out / "export/run.json")] == before
    alone = shutil.copytree(out / "export/huggingface", tmp_path / "alone")
    assert run(init_checkpoint=alone, output_dir=alone, dev_file=TEXTS, do_eval=True)["eval_accuracy"] == 1


def test_training_again_makes_the_best_checkpoint_the_model(out):
    flags = {"dev_file": WRONG, "eval_all_ckpt": True, "select_metric": "eval_loss"}
    run(output_dir=out, **flags, do_train=True, do_eval=True)
    expected = xltune.load(out / "model.ckpt-20").logits(["lovely"])
    for path in out.glob("model.ckpt-20.*"):
        path.unlink()
    assert xltune.load(out).logits(["lovely"]) == pytest.approx(expected)


def test_a_checkpoint_of_another_run_reads_text_as_that_run_did(two_class_run, tmp_path):
    long = pd.DataFrame({"text": ["lovely " + "the old soup " * 6 + "dreadful"]})
    train(tmp_path, train_file=TEXTS, train_steps=1)
    flags = {"output_dir": tmp_path / "out", "predict_ckpt": two_class_run / "model.ckpt-60", "predict_file": long}
    run(**flags, do_predict=True)
    assert sum(read_records(tmp_path / "out/predict.tf_record")[0]["input_mask"]) == 12
    theirs = xltune.load(two_class_run).predict_proba(long.text)
    assert predictions(tmp_path / "out")[list(TWO)].to_numpy() == pytest.approx(theirs, abs=1e-5)
    with pytest.raises(xltune.UserError, match="another length or truncation"):
        run(**flags, train_file=TEXTS, train_steps=2, do_train=True)


def test_checkpoints_without_their_record_are_not_adopted(out, tmp_path):
    (out / "run.json").unlink()
    shutil.rmtree(out / "model")
    spam = TEXTS.assign(label=TEXTS.label.map({"bad": "ham", "good": "spam"}))
    with pytest.raises(xltune.UserError, match=r"has checkpoints but no run\.json"):
        run(output_dir=out, train_file=spam, train_steps=60, do_train=True)
    for model in ({"output_dir": out}, {"output_dir": tmp_path / "other", "init_checkpoint": out}):
        with pytest.raises(xltune.UserError, match="which label each of its outputs is"):
            run(**model, dev_file=TEXTS, do_eval=True)
    assert run(output_dir=out, dev_file=TEXTS, labels="bad,good", do_eval=True)["eval_accuracy"] == 1


def test_a_later_call_accepts_the_tokenizer_json_that_the_run_was_trained_with(out, tmp_path):
    run(output_dir=out, do_export=True)
    flags = {"vocab_file": out / "export/huggingface/tokenizer.json"}
    before = train(
        tmp_path,
        train_file=saved(TEXTS, tmp_path / "a.csv"),
        output_dir=tmp_path / "new",
        train_steps=1,
        do_eval=True,
        **flags,
    )
    assert run(output_dir=tmp_path / "new", do_eval=True, **flags) == about(before)


def test_resumed_pretraining_draws_the_same_dropout(tmp_path):
    flags = new_bert(tmp_path) | {"unlabeled_file": saved(TEXTS[["text"]], tmp_path / "a.csv"), "do_pretrain": True}
    flags |= {"seq_bucket_lengths": "24", "pretrain_steps": 2, "pretrain_batch_size": 4}
    run(**flags, output_dir=tmp_path / "whole")
    run(**flags, output_dir=tmp_path / "parts", stop_after_steps=1)
    run(output_dir=tmp_path / "parts", do_pretrain=True)
    whole, parts = (read_variables(tmp_path / name / "pretrained/model.ckpt-2") for name in ("whole", "parts"))
    assert all(np.array_equal(whole[name], parts[name]) for name in whole)


def test_python_and_files_give_a_cased_model_the_same_tokens(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*TOKENS[:-1], "café"]), encoding="utf-8")
    texts = pd.DataFrame({"text": [unicodedata.normalize("NFD", " café ")]})
    flags = {"vocab_file": tmp_path / "vocab.txt", "do_lower_case": False, "predict_file": texts, "do_predict": True}
    train(tmp_path, 0.3, train_file=TEXTS, train_steps=1, **flags)
    assert len(TOKENS) - 1 in read_records(tmp_path / "out/predict.tf_record")[0]["input_ids"]
    from_file = predictions(tmp_path / "out")[list(TWO)].to_numpy()
    assert xltune.load(tmp_path / "out").predict_proba(texts.text) == pytest.approx(from_file, abs=1e-6)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_dev_rows_that_the_model_was_trained_on_are_left_out(out, tmp_path, capsys, is_format_1):
    if is_format_1:
        (out / "trained_rows.npy").unlink()
        shutil.rmtree(out / "model")
    table, own = reviews(100, labels=TWO).drop_duplicates("text"), run(output_dir=out, do_eval=True)
    assert run(output_dir=out, dev_file=table, do_eval=True)["eval_loss"] == pytest.approx(own["eval_loss"], abs=1e-6)
    assert f"trained on {len(table) - 10} of the {len(table)} rows" in capsys.readouterr().err

    new = TEXTS.assign(text=TEXTS.text + " soup soup soup")
    flags = {"train_file": new[::2], "train_steps": 1, "do_train": True, "do_eval": True, "init_checkpoint": out}
    run(**flags, output_dir=tmp_path / "next", dev_file=pd.concat([table, new[1::2]]))
    assert f"trained on {len(table) - 10} of the {len(table) + 12} rows" in capsys.readouterr().err
    with pytest.raises(xltune.UserError, match="so they cannot test it"):
        run(output_dir=tmp_path / "next", dev_file=new[::2], do_eval=True)


def test_after_any_call_results_agree_with_load_or_are_named(out, capsys):
    rng, steps = random.Random(0), 60
    stages = ("do_eval", "do_predict", "do_dump", "do_export")
    data = {"output_dir": out, "dev_file": WRONG, "predict_file": WRONG}
    changes = [
        {"predict_threshold": 9.0},
        {"max_seq_length": 5},
        {"do_train": True, "calibrate": True},
        {"predict_ckpt": out / "model.ckpt-40"},
        {"eval_all_ckpt": True, "select_metric": "eval_loss", "do_eval": True},
        {"select_checkpoint": "last"},
        {"do_train": True, "train_steps": steps + 5},
    ]
    rng.shuffle(changes)
    for number, change in enumerate(changes):
        run(**data | dict.fromkeys(rng.sample(stages, 1) if number else stages, True) | change)
        named = " ".join(line for line in capsys.readouterr().err.splitlines() if OUTDATED in line)
        model = xltune.load(out)
        logits, answers = model.logits(WRONG.text), model.predict(WRONG.text)
        probabilities = model.predict_proba(WRONG.text)
        scores, table = read_json(out / "eval_results.json"), predictions(out)
        dumped, exported = xltune.read_results(out).query("split == 'valid'"), xltune.load(out / "export")
        loss = -np.log(probabilities[range(len(WRONG)), (WRONG.label == "good").astype(int)]).mean()
        agrees = {
            "eval_results.json": np.allclose(
                [scores["eval_loss"], scores["eval_accuracy"]], [loss, (WRONG.label == answers).mean()], atol=1e-5
            ),
            "predictions.csv": np.allclose(table[list(TWO)], probabilities, atol=1e-6)
            and table.prediction.tolist() == answers,
            "result": np.allclose(np.stack(dumped.logit), logits, atol=1e-5) and dumped.prediction.tolist() == answers,
            "export": np.allclose(exported.logits(WRONG.text), logits, atol=1e-5)
            and exported.predict(WRONG.text) == answers,
        }
        assert all(same or str(out / name) in named for name, same in agrees.items()), (change, agrees, named)
        capsys.readouterr()
