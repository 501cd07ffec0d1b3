"""A smaller portable model: int8 on any CPU, a trimmed vocabulary, and cut-offs that hold for it."""

import dataclasses
import json

import numpy as np
import pytest
import tokenizers

import xltune
from tests.support.reviews import reviews, run, saved, train
from tests.xltune.export.test_portable import (
    TEXTS,
    backbone_of,
    logits_of,
    model_of,
    random_values,
    some_ngrams,
    tokens_of,
)
from xltune.data.store import Store
from xltune.distillation.sequence_student import student_head
from xltune.export import int8, recalibration, trimming
from xltune.export.onnx_graph import Graph
from xltune.export.portable import write_portable
from xltune.export.sample_runs import rows_of
from xltune.linear.regions import fit_familiarity, fit_region
from xltune.model.text_model import TextModel
from xltune.model.trained import Trained
from xltune.modeling.checkpoints import Weights
from xltune.modeling.students import student_config
from xltune.predictor.decision import Rule
from xltune.predictor.ngrams import TOKENS
from xltune.predictor.onnx_predictor import Predictor, open_session
from xltune.scoring.goals import Goals, pick_rule
from xltune.scoring.held_out import HeldOut
from xltune.settings.groups import DecisionFlags

FROZEN = {"learning_rate": 0, "train_steps": 1, "frozen_layers": 1, "probe_rows": 300, "pooling": "mean"}


@pytest.mark.parametrize("seed", range(5))
def test_no_two_products_overflow_16_bits_on_a_cpu_without_vnni(seed):
    rng = np.random.default_rng(seed)
    kernel = (rng.normal(size=(200 + seed, 200)) + rng.choice([-3, 0, 0, 3], 200)).astype(np.float32)
    graph = Graph({})
    graph.add("Relu", graph.add("MatMul", "x", kernel))
    product = int8.quantized(graph, {"x": np.outer([-1, 1], np.ones(len(kernel)))}, "fast").nodes[-2]
    values = np.pad(product.inputs[1].astype(int), [(0, len(kernel) % 2), (0, 0)])
    for first, second in ((255, 255), (255, 0), (0, 255)):
        assert np.abs(first * values[::2] + second * values[1::2]).max() < 2**15
    assert np.abs(values).max() > 100  # which kernels of 7 bits would not reach


def trained_at_random(model, known=None):
    values = random_values(model) | (known or {})
    return Trained(model, Weights("random", {name: v.shape for name, v in values.items()}, values.get)), values


@pytest.mark.parametrize("family", ["bert", "xlnet", "roberta"])  # WordPiece, unigram and byte pairs
def test_a_trimmed_model_reads_its_texts_as_before_and_spells_other_words(family, tmp_path, monkeypatch):
    monkeypatch.setattr(trimming, "_COMMON_TOKENS", 0)
    backbone = backbone_of(family, tmp_path, ngrams=True, max_text_length=90, truncation="window")
    model, ngrams = model_of(backbone), some_ngrams(backbone)
    model = dataclasses.replace(model, head=dataclasses.replace(model.head, ngrams=len(ngrams[TOKENS])))
    trained, values = trained_at_random(model, ngrams)
    own, new = ["the old baker found 2,000, so", "the old baker " * 12, "found 2,000, so"], "lovely coffee near bridge"
    texts = Store([tokens_of(backbone, own * 2)])  # no token is used only once, so calibration finds no change
    write_portable(str(folder := tmp_path / "portable"), trained, values, [], texts, quantize=False, trim_to=texts)

    predictor, whole = Predictor(folder), backbone.tokenizer.portable_rules()[0]
    np.testing.assert_allclose(predictor.logits(own), logits_of(trained, own), atol=5e-5)
    assert predictor.fingerprint != trained.fingerprint and np.isfinite(predictor.logits(TEXTS)).all()
    small = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert small.get_vocab_size() == predictor.description["vocabulary"]["tokens"] < whole.get_vocab_size() - 30
    assert [*map(small.id_to_token, small.encode(own[0]).ids)] == whole.encode(own[0]).tokens
    spelt, before = small.encode(new).ids, whole.encode(new).ids
    assert len(spelt) > len(before) and small.decode(spelt) == whole.decode(before)


def test_an_ngram_student_keeps_its_table_whose_rows_are_not_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(trimming, "_COMMON_TOKENS", 0)
    teacher = model_of(backbone := backbone_of("bert", tmp_path))
    ngrams, own = some_ngrams(backbone), [TEXTS[0], TEXTS[-1]]
    sizes = {"vocab_size": backbone.config.vocab_size, "hidden_size": 3, "count": len(ngrams[TOKENS])}
    small = dataclasses.replace(backbone, config=student_config(architecture="ngram", **sizes))
    trained, values = trained_at_random(TextModel(small, teacher.task, student_head(teacher)), ngrams)
    texts = Store([tokens_of(backbone, own * 2)])
    write_portable(str(tmp_path), trained, values, [], texts, quantize=False, trim_to=texts)
    np.testing.assert_allclose(Predictor(tmp_path).logits(own[:1]), logits_of(trained, own[:1]), atol=5e-5)


def test_a_trimmed_model_is_tried_on_texts_as_if_they_were_new(tmp_path, monkeypatch):
    monkeypatch.setattr(trimming, "_COMMON_TOKENS", 0)
    backbone = backbone_of("bert", tmp_path)
    tokenizer, texts = backbone.tokenizer, Store([tokens_of(backbone, ["old soup", "old coffee bridge lovely baker"])])
    reading = {"single": tokenizer.single.parts, "pair": tokenizer.pair.parts, "replacements": {}, "length": 8}
    trim = trimming.trimmed(tokenizer.portable_rules()[0].to_str(), reading, texts, texts)
    found = [tokenizer.tokens[index] for index in trim.as_if_new(rows_of(texts, np.arange(2))).input_ids]
    assert " ".join(found) == "[CLS] old s ##o ##u ##p [SEP] [CLS] old c ##o ##f ##f ##e [SEP]"
    assert tokenizer.tokens.index("soup") in trim.kept and tokenizer.tokens.index("bread") not in trim.kept


def test_the_steady_part_of_an_error_is_undone():
    rng = np.random.default_rng(0)
    exact = rng.normal(0, 3, (2000, 4)).astype(np.float32)
    rough = 0.8 * exact + np.float32([1, 0, -1, 0.5])
    graph = Graph({"rows": ["texts"]}, {"logits": ["texts", 4]})
    graph.add("Gather", rough, "rows", name="logits")
    corrected, outputs = recalibration.corrected(graph, {"logits": rough}, {"logits": exact})
    for logits in (outputs["logits"], open_session(corrected.serialized()).run(None, {"rows": np.arange(2000)})[0]):
        np.testing.assert_allclose(logits, exact, atol=0.03)


def test_a_tenth_of_known_texts_stay_below_a_familiarity_of_a_tenth():
    rng = np.random.default_rng(0)
    basis, head = rng.normal(size=(6, 40)), rng.normal(size=(40, 3))

    def outputs(vectors):
        return {"embedding": vectors, "logits": vectors @ head}

    def noisy(vectors):
        return outputs(vectors + rng.normal(0, 0.3, vectors.shape))

    learnt, held, later = rng.normal(size=(3, 1000, 6)) @ basis + rng.normal(0, 0.5, (3, 1000, 40))
    region = fit_region(learnt)
    exact = fit_familiarity(region, region.signs(held), held @ head, np.ones(3, bool))
    own = recalibration.own_familiarity(exact, noisy(learnt), outputs(learnt))
    found = noisy(later)
    shares = [(one.of(found["logits"], found["embedding"]) < 0.1).mean() for one in (exact, own)]
    assert shares[0] > 0.16 and shares[1] == pytest.approx(0.1, abs=0.035)


@pytest.mark.parametrize("goal", [{"target_accuracy": 0.95}, {"target_recall": 0.95, "positive_label": "b"}])
def test_cut_offs_keep_the_goal_under_noise(goal, tmp_path):
    rng, flags = np.random.default_rng(0), DecisionFlags(**goal)
    trained = trained_at_random(model_of(backbone_of("bert", tmp_path), labels=("a", "b")))[0]

    def drawn(rows):
        """Calibrated logits, the same with noise, and targets."""
        logits = rng.normal(0, 2, (rows, 2))
        return logits, logits + rng.normal(0, 1, (rows, 2)), (logits + rng.gumbel(size=(rows, 2))).argmax(1)

    def reached(rule):
        decider = dataclasses.replace(trained, rule=rule).decider
        answers = np.array(decider.answers(later, None, np.zeros(len(later), bool)).predictions)
        counts = truth == 1 if flags.target_recall else np.isin(answers, ["a", "b"])
        return (answers == np.array(["a", "b"])[truth])[counts].mean()

    (logits, _, targets), (exact, rough, _), (_, later, truth) = drawn(4000), drawn(700), drawn(40_000)
    rows = np.arange(len(targets))
    held = HeldOut(data="", rows=rows, folds=0 * rows, targets=targets, logits=logits, guesses=logits.argmax(1))
    usual = pick_rule(flags, trained.model.task, (), held).rule

    def own_rule(rule):
        model, goals = dataclasses.replace(trained, rule=rule), Goals(flags, {"train": held})
        return recalibration.recalibrated(model, goals, {"logits": rough}, {"logits": exact}).rule

    assert reached(usual) < 0.94 and 0.945 < reached(own_rule(usual)) < 0.97
    assert own_rule(Rule(min_confidence=0.6123)).min_confidence == 0.6123  # the user's own


def test_a_run_that_learnt_from_all_its_rows_exports_int8_with_its_own_rule(tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_FEWEST_WEIGHTS", 200)
    goal = {"target_recall": 0.97, "positive_label": "good", "folds": 2, "valid_fraction": 0, "calibrate": True}
    train(tmp_path, 0.2, train_file=saved(reviews(300), tmp_path / "reviews.csv"), **goal, **FROZEN)
    run(output_dir=tmp_path / "out", do_export=True, quantize=True, trim_vocabulary=True)

    export, later = tmp_path / "out/export", reviews(600, seed=1)
    small, usual = xltune.load(export / "portable"), json.loads((export / "run.json").read_text())
    assert small.description["precision"] == "int8" and small.fingerprint != usual["fingerprint"]
    assert 0 < abs(small.description["rule"]["review_threshold"] - usual["decision"]["review_threshold"]) < 0.5
    assert (export / "familiarity.npz").read_bytes() != (export / "portable/familiarity.npz").read_bytes()
    assert np.mean(np.array(small.predict(later.text[later.label == "good"])) == "good") > 0.93


def test_a_further_target_and_its_ngrams_answer_as_before(tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_FEWEST_WEIGHTS", 200)
    monkeypatch.setattr(trimming, "_COMMON_TOKENS", 0)
    table = reviews(300).assign(food=lambda rows: np.where(rows.text.str.contains("soup"), "soup", "none"))
    flags = {"label_column": "label,food", "ngrams": True, "target_accuracy": 0.9, "folds": 2, "valid_fraction": 0}
    train(tmp_path, 0.2, train_file=saved(table, tmp_path / "reviews.csv"), **flags, **FROZEN)
    run(output_dir=tmp_path / "out", do_export=True, quantize=True, trim_vocabulary=True)

    small, texts = xltune.load(tmp_path / "out/export/portable"), reviews(100, seed=1).text
    assert small.table.further[0].lexicon and small.description["precision"] == "int8"
    found, expected = (model.answers(texts).further["food"] for model in (small, xltune.load(tmp_path / "out")))
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=0.03)


@pytest.mark.slow
def test_a_trimmed_model_gets_the_goals_without_int8_too(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr("xltune.export.portable.write_portable", lambda *_, goals, **__: asked.append(goals))
    goal = {"target_recall": 0.97, "positive_label": "good", "folds": 2, "valid_fraction": 0, "calibrate": True}
    train(tmp_path, 0.2, train_file=saved(reviews(300), tmp_path / "reviews.csv"), **goal, **FROZEN)
    run(output_dir=tmp_path / "out", do_export=True, trim_vocabulary=True)
    assert [one.flags.target_recall for one in asked] == [0.97]
