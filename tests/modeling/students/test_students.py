import numpy as np
import pytest
import tensorflow as tf

from tests.support.tiny import HEAD, VOCABULARY, noise, random_batch, random_weights, results_of, tensors
from xltune.modeling.objectives.classifier import Classifier
from xltune.modeling.ops.gradients import taking_gradients
from xltune.modeling.ops.mode import Mode
from xltune.modeling.students import student_config


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(w, scope, tokens):
    output = cell = np.zeros(len(w[f"{scope}/bias"]) // 4)
    outputs = []
    for token in tokens:
        admit, keep, fresh, emit = np.split(np.r_[token, output] @ w[f"{scope}/kernel"] + w[f"{scope}/bias"], 4)
        cell = sigmoid(keep + 1) * cell + sigmoid(admit) * np.tanh(fresh)
        outputs.append(output := sigmoid(emit) * np.tanh(cell))
    return np.array(outputs)


def filters(w, span, tokens):
    padded = np.pad(tokens, [(span // 2, span // 2), (0, 0)])
    windows = np.array([padded[start : start + span].ravel() for start in range(len(tokens))])
    return np.maximum(windows @ w[f"student/filters_{span}/kernel"] + w[f"student/filters_{span}/bias"], 0)


def logits_of_one(config, w, ids, segments):
    """One example by itself, so that there is no padding."""
    x = w["student/word_embeddings"][ids]
    x = x / np.sqrt(np.mean(x**2, 1, keepdims=True))
    if config.architecture == "bilstm":
        states = np.hstack([lstm(w, "student/forward", x), lstm(w, "student/backward", x[::-1])[::-1]])
    else:
        states = np.hstack([filters(w, span, x) for span in (1, 3, 5)])
    features = states.max(0)
    if config.pairs:
        a, b = (states[segments == number].max(0, initial=-1) for number in (0, 1))
        features = np.r_[a, b, np.abs(a - b), a * b]
    pooled = np.maximum(features @ w["student/pooler/kernel"] + w["student/pooler/bias"], 0)
    return pooled @ w["head/kernel"] + w["head/bias"]


def student(architecture, pairs):
    sizes = {"vocab_size": VOCABULARY, "embedding_size": 6, "hidden_size": 5}
    return Classifier(student_config(architecture=architecture, pairs=pairs, **sizes), HEAD)


@pytest.mark.parametrize("architecture", ["bilstm", "cnn"])
@pytest.mark.parametrize("pairs", [False, True])
def test_a_padded_batch_gives_what_numpy_gives_for_each_text_alone(architecture, pairs):
    model, batch = student(architecture, pairs), random_batch([5, 1, 9, 2], width=11)
    weights = random_weights(model)
    rows = zip(batch["input_ids"], batch["segment_ids"], batch["lengths"], strict=True)
    expected = [logits_of_one(model.config, weights, ids[:n], segments[:n]) for ids, segments, n in rows]
    for padded in (False, True):
        logits = model.forward(tensors(weights), tensors(batch), Mode(padded))["logits"]
        np.testing.assert_allclose(logits, expected, atol=2e-5)


@pytest.mark.parametrize("architecture", ["bilstm", "cnn"])
def test_gradients_are_the_slopes_of_the_loss_and_padding_has_none(architecture):
    model, batch = student(architecture, pairs=True), random_batch([5, 3, 7], width=8)
    batch["input_ids"] = np.where(np.arange(8) < batch["lengths"][:, None], batch["input_ids"].clip(1), 0)
    weights, direction, distance = random_weights(model), random_weights(model, seed=1), 3e-4

    def results(offset):
        moved = tensors({name: weights[name] + offset * direction[name] for name in weights})
        return results_of(model, moved, tensors(batch), Mode(noise=noise()))

    here, ahead, behind = results(0), results(distance), results(-distance)
    slope = sum(np.vdot(here[f"gradient of {name}"], direction[name]) for name in weights)
    assert slope == pytest.approx(float(ahead["total"] - behind["total"]) / (2 * distance), rel=0.01, abs=0.01)
    assert not here["gradient of student/word_embeddings"][0].numpy().any()


@pytest.mark.parametrize("architecture", ["bilstm", "cnn"])
def test_static_shapes_compile_under_xla_to_the_gradients_of_real_tokens_only(architecture):
    model, batch = student(architecture, pairs=False), tensors(random_batch([5, 3, 7], width=8))
    weights = tensors(random_weights(model))

    def gradients(weights, batch, padded):
        with taking_gradients():
            return tf.gradients(model.forward(weights, batch, Mode(padded))["loss"], list(weights.values()))

    compiled = tf.function(gradients, autograph=False, jit_compile=True)(weights, batch, True)
    for ours, plain in zip(compiled, tf.function(gradients, autograph=False)(weights, batch, False), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)
