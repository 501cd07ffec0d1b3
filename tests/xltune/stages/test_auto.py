"""Whole runs of `--auto` and of the flags that it sets, with tiny local encoders."""

import shlex
import shutil
import signal

import numpy as np
import pandas as pd
import pytest

import xltune
from tests.support import GOLDEN, read_json, read_variables
from tests.support.reviews import CUES, reviews, run, saved, train
from tests.support.runs import difference, signalled
from xltune.auto import encoders
from xltune.cli.command_line import read_flags

pytestmark = pytest.mark.slow
TINY = GOLDEN / "bert" / "pretrained"  # of random weights, so the n-grams know more than it does
QUICK = {"init_checkpoint": TINY, "train_steps": 4, "folds": 2}
TEXTS = reviews(30, seed=7)
TEXTS = TEXTS[~TEXTS.text.isin(reviews(200).text)].reset_index(drop=True)


@pytest.fixture(scope="module")
def auto_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    xltune.run(train_file=saved(reviews(200), folder / "a.csv"), output_dir=folder / "out", **QUICK)
    return folder / "out"


@pytest.fixture
def out(auto_run, tmp_path):
    return shutil.copytree(auto_run, tmp_path / "out")


def test_a_training_file_alone_gives_a_model_its_baselines_and_a_report(auto_run):
    assert xltune.load(auto_run).predict(TEXTS.text) == TEXTS.label.tolist()
    baselines = read_json(auto_run / "baselines.json")["baselines"]
    assert [(one["name"], one["rows"]) for one in baselines] == [("TF-IDF", 200), ("Frozen encoder", 200)]
    page = (auto_run / "report.html").read_text(encoding="utf-8")
    assert "<th>TF-IDF</th><th>Frozen encoder</th>" in page and "in 2 folds" in page
    assert "with n-grams" in page
    assert read_json(auto_run / "run.json")["steps"] == 4  # the flag wins


def test_a_later_evaluation_gives_the_same_report_and_advice_with_the_suspects_of_an_audit(auto_run, out, capsys):
    def page(folder):
        return (folder / "report.html").read_text(encoding="utf-8").replace(str(folder), str(auto_run))

    run(output_dir=out, do_eval=True)
    assert page(out) == page(auto_run) and "Would more labels help?" in page(out)
    verdict, step, command = capsys.readouterr().err.split("\n\n")[-1].splitlines()
    assert verdict[:-1] in page(out) and step.removeprefix("Next: ") in page(out) and command.startswith("  xltune --")
    run(output_dir=out, do_audit=True)
    audited = page(out)
    run(output_dir=out, do_eval=True)
    assert page(out) == audited and "Training labels to check" in audited


def test_a_killed_run_and_the_printed_command_both_give_the_same_model(auto_run, tmp_path, capsys):
    flags = {"train_file": auto_run.parent / "a.csv", "output_dir": tmp_path / "out", **QUICK}
    with signalled(1, signal.SIGTERM), pytest.raises(KeyboardInterrupt):
        xltune.run(**flags)
    log = capsys.readouterr().err
    assert 0 < log.index("A first score") < log.index("Plan: fit a head on")
    xltune.run(**flags, time_budget=1)
    assert "Choosing" not in capsys.readouterr().err
    command = shlex.split(log.partition("without --auto:\n")[2].splitlines()[0])
    assert "--auto" not in command
    xltune.run(**read_flags(command) | {"output_dir": tmp_path / "plain"})
    for folder in (tmp_path / "out", tmp_path / "plain"):
        assert difference(folder, auto_run, step=4) == 0
        assert xltune.load(folder).fingerprint == xltune.load(auto_run).fingerprint


def test_the_blend_is_one_model_for_every_stage(out, tmp_path, engine, capsys):
    import tensorflow as tf

    stages = dict.fromkeys(("do_eval", "do_predict", "do_dump", "do_export"), True)
    before = read_json(out / "eval_results.json")
    assert run(output_dir=out, do_eval=True, engine=engine) == before
    if engine == "estimator":
        return
    run(output_dir=out, dev_file=TEXTS, predict_file=TEXTS, seq_bucket_lengths="16", **stages)
    assert "The model has n-grams, so this export has no Hugging Face folder" in capsys.readouterr().err
    model = xltune.load(out)
    logits, dumped = model.logits(TEXTS.text), xltune.read_results(out).query("split == 'valid'")
    ids = np.stack(dumped.input_ids).astype(np.int32)
    serve = tf.saved_model.load(str(out / "export/saved_model")).signatures["serving_default"]
    served = serve(input_ids=ids, input_mask=np.int32(ids > 0), segment_ids=0 * ids)["logits"]
    for other in (np.stack(dumped.logit), xltune.load(out / "export").logits(TEXTS.text), served):
        np.testing.assert_allclose(other, logits, atol=1e-4)
    confidences = pd.read_csv(out / "predictions.csv").confidence
    np.testing.assert_allclose(confidences, model.predict_proba(TEXTS.text).max(1), atol=1e-4)
    (out / "model/familiarity.npz").unlink()
    with pytest.raises(xltune.UserError, match="is part of the model"):
        xltune.load(out)


def test_dropping_the_ngrams_names_what_was_made_with_them(out, capsys):
    run(output_dir=out, do_train=True, ngrams=False, do_export=True)
    assert (out / "export/huggingface/config.json").exists()
    assert "report.html. Each was made with another length, calibration" in capsys.readouterr().err


def test_a_run_that_was_killed_before_its_calibration_says_so(out, capsys):
    shutil.rmtree(out / "model")
    xltune.load(out)
    assert "answers without calibration" in capsys.readouterr().err


def test_a_copy_without_the_hidden_files_is_still_the_runs_own(out):
    (out / ".xltune-written").unlink()
    assert xltune.run(output_dir=out, auto=True, dev_file=TEXTS, predict_file=TEXTS)["eval_accuracy"] == 1
    assert pd.read_csv(out / "predictions.csv").prediction.tolist() == TEXTS.label.tolist()


def test_ngrams_read_what_the_encoder_has_no_room_for(tmp_path):
    def long(table):
        return table.assign(text="the old soup " * 4 + table.text + " near the bridge" * 4)

    flags = {"max_seq_length": 8, "truncation": "head_tail", "train_file": long(reviews(200)), **QUICK}
    xltune.run(**flags, output_dir=tmp_path / "out")
    model = xltune.load(tmp_path / "out")
    assert model.predict(long(TEXTS).text) == TEXTS.label.tolist()
    assert model.embed(long(TEXTS).text[:2]) == pytest.approx(
        model.embed(["the old bridge near the bridge"] * 2), abs=1e-5
    )


def test_frozen_layers_stay_as_they_were(tmp_path):
    run(
        init_checkpoint=TINY,
        train_steps=4,
        train_file=TEXTS,
        output_dir=tmp_path,
        frozen_layers=1,
        learning_rate=0.01,
        do_train=True,
    )
    before, after = read_variables(TINY / "bert_model.ckpt"), read_variables(tmp_path / "model.ckpt-4")
    moved = {
        name.split("/")[2]
        for name in after
        if name.startswith("bert/e") and name in before and (after[name] != before[name]).any()
    }
    assert moved == {"layer_1"}
    with pytest.raises(xltune.UserError, match="--frozen_layers was 1"):
        run(
            init_checkpoint=TINY,
            train_steps=4,
            train_file=TEXTS,
            output_dir=tmp_path,
            frozen_layers=0,
            learning_rate=0.01,
            do_train=True,
        )


def test_large_scores_are_predicted_at_their_size(tmp_path):
    prices = {"bad": 100_000.5, "so-so": 500_000.5, "good": 900_000.5}
    table = reviews(200).assign(label=lambda rows: rows.label.map(prices) + np.arange(200))
    quick = {"init_checkpoint": TINY, "train_steps": 4, "valid_fraction": 0.1}
    xltune.run(train_file=table, output_dir=tmp_path, **quick, ngrams=False, auto=True, do_export=True)
    predicted = np.array(xltune.load(tmp_path).predict(TEXTS.text))
    assert (
        predicted.mean() == pytest.approx(TEXTS.label.map(prices).mean(), rel=0.1)
        and np.corrcoef(predicted, TEXTS.label.map(prices))[0, 1] > 0.3
    )
    alone = shutil.copytree(tmp_path / "export/huggingface", tmp_path / "alone")
    assert xltune.load(alone).predict(TEXTS.text) == pytest.approx(predicted, rel=1e-4)
    flags = {"train_file": table, "train_steps": 1, "learning_rate": 0, "do_train": True}
    run(init_checkpoint=tmp_path / "export", output_dir=tmp_path / "next", **flags)
    assert xltune.load(tmp_path / "next").predict(TEXTS.text) == pytest.approx(predicted, rel=1e-4)


def test_each_label_gets_a_threshold_that_the_exports_keep(tmp_path):
    def table(count, seed):
        first, second = reviews(count, seed), reviews(count, seed + 1).sample(frac=1, random_state=0, ignore_index=True)
        return pd.DataFrame({"text": first.text + " " + second.text, "label": first.label + "," + second.label})

    flags = {"train_file": table(200, 0), "label_separator": ",", "ngrams": False, "auto": True, "do_export": True}
    xltune.run(**flags, output_dir=tmp_path, **QUICK)
    texts, thresholds = table(40, 5).text, read_json(tmp_path / "model/run.json")["model"]["head"]["thresholds"]
    logits = xltune.load(tmp_path).logits(texts)
    assert ((logits > thresholds) != (logits > 0)).any()
    expected = [[label for label, is_on in zip(sorted(CUES), row, strict=True) if is_on] for row in logits > thresholds]
    for folder in (tmp_path, tmp_path / "export", shutil.copytree(tmp_path / "export/huggingface", tmp_path / "alone")):
        assert xltune.load(folder).predict(texts) == expected


def test_the_encoder_that_suits_the_data_is_chosen_and_a_missing_one_left_out(
    finished_run, tmp_path, monkeypatch, capsys
):
    missing = encoders.Candidate(str(tmp_path / "missing"), 21)
    monkeypatch.setattr(encoders, "first_english", lambda *_, **__: encoders.Candidate(str(TINY), 1))
    monkeypatch.setattr(encoders, "rivals_of", lambda *_: [missing, encoders.Candidate(str(finished_run), 1)])
    xltune.run(train_file=reviews(90, seed=3), output_dir=tmp_path / "out", train_steps=1, folds=2)
    assert read_json(tmp_path / "out/auto.json")["chosen"]["init_checkpoint"] == str(finished_run)
    log = capsys.readouterr().err
    assert "missing is left out of the choice" in log
    with pytest.raises(xltune.UserError, match=r"^--max_seq_length=9000 is above"):
        xltune.run(train_file=TEXTS, output_dir=tmp_path / "other", max_seq_length=9000)

    monkeypatch.setattr(encoders, "is_beyond_latin", lambda texts: True)
    monkeypatch.setattr(encoders, "MULTILINGUAL", missing)
    with pytest.raises(xltune.UserError, match="Without a network, give a model's folder"):
        xltune.run(train_file=TEXTS, output_dir=tmp_path / "other")


def test_no_trial_sees_a_held_out_row(tmp_path, monkeypatch):
    from xltune.auto.trials import Trials

    seen, start = [], Trials.__init__
    monkeypatch.setattr(Trials, "__init__", lambda self, *parts: (seen.extend(parts[1].sample), start(self, *parts))[1])
    flags = {"init_checkpoint": TINY, "train_steps": 1, "valid_fraction": 0.3, "auto": True, "do_dump": True}
    xltune.run(train_file=reviews(100), output_dir=tmp_path, **flags)
    assert {one.text_a for one in seen} == set(xltune.read_results(tmp_path).query("split == 'train'").text)


def test_pairs_that_are_scored_by_likeness_are_encoded_apart(finished_run, tmp_path, capsys):
    first, second = reviews(150, seed=1), reviews(150, seed=2).sample(frac=1, random_state=0, ignore_index=True)
    pairs = pd.DataFrame({"sentence1": first.text, "sentence2": second.text, "label": first.label == second.label})
    flags = {"init_checkpoint": finished_run, "train_steps": 1, "folds": 2}
    scores = xltune.run(train_file=pairs, output_dir=tmp_path / "out", **flags, auto=True, do_export=True)
    assert read_json(tmp_path / "out/auto.json")["chosen"]["pooling"] == "product" and scores["eval_accuracy"] > 0.9
    assert "no head for --pooling=product" in capsys.readouterr().err
    texts, model = pairs.iloc[:20, :2].to_numpy(), xltune.load(tmp_path / "out/export")
    assert model.logits(texts) == pytest.approx(model.logits(texts[:, ::-1]), abs=1e-4)
    with pytest.raises(xltune.UserError, match="--pooling=product is for pairs"):
        run(**flags, train_file=TEXTS, output_dir=tmp_path / "single", pooling="product", do_train=True)


def test_a_plain_run_that_loses_says_so(tmp_path, capsys):
    train(tmp_path, train_file=reviews(100), valid_fraction=0.4, train_steps=2, do_eval=True)
    log = capsys.readouterr().err
    assert 'is beaten by "TF-IDF"' in log and "Train it again with --auto" in log
    assert "Baselines, accuracy: TF-IDF 1.0000" in log


@pytest.mark.parametrize(
    ("losses", "is_noted"), [(np.linspace(4, 2, 60), True), (np.geomspace(4, 0.1, 60), False), (np.ones(60), False)]
)
def test_a_loss_that_was_still_falling_is_noted(losses, is_noted):
    from xltune.scoring.verdict import was_still_learning

    assert was_still_learning(list(enumerate(losses))) == is_noted


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_file": reviews(2, labels=("bad", "good"))}, "Add examples, or give --dev_file"),
        ({"train_file": reviews(9, labels=("bad",))}, "has one label"),
        ({"train_file": TEXTS, "do_train": True, "time_budget": 60}, "--time_budget is for --auto"),
        ({"auto": True}, "needs labelled text"),
    ],
)
def test_refusals_come_before_any_model_is_opened(tmp_path, flags, message):
    with pytest.raises(xltune.UserError, match=message):
        xltune.run(**flags, output_dir=tmp_path, init_checkpoint=tmp_path / "missing")


def test_a_run_that_was_not_chosen_is_not_taken_over(finished_run):
    with pytest.raises(xltune.UserError, match="that --auto did not choose"):
        xltune.run(output_dir=finished_run, auto=True)
