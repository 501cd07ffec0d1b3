from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.support import textbook
from tests.support.tiny import (
    BERT,
    VOCABULARY,
    assert_same,
    differentiate,
    noise,
    random_batch,
    random_weights,
    results_of,
    tensors,
)
from xltune.modeling.objectives.masked_lm import MaskedLM
from xltune.modeling.ops.mode import Mode

MODEL = MaskedLM(replace(BERT, num_hidden_layers=2, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0))
PAIRS = np.array([1.0, 0, 1, 1])


def masked_batch(mask_weights):
    """The second record is one segment, and the last a filler."""
    batch, rng = random_batch([9, 4, 7, 5], width=10), np.random.default_rng(0)
    places, weights = np.arange(10), np.float32(mask_weights)
    return batch | {
        "segment_ids": ((places > 2) * (places < batch["lengths"][:, None]) * PAIRS[:, None]).astype(np.int32),
        "masked_lm_positions": np.int32([[1, 4, 8], [2, 1, 3], [6, 5, 3], [1, 2, 3]]) * (weights > 0),
        "masked_lm_ids": rng.integers(VOCABULARY, size=(4, 3), dtype=np.int32),
        "masked_lm_weights": weights,
        "next_sentence_labels": np.int32([1, 0, 0, 1]),
        "is_real_example": np.float32([1, 1, 1, 0]),
    }


def expected(w, batch):
    """Vocabulary logits at every position, of which the masked ones are then picked."""
    states, pooled = textbook.bert(MODEL.config, w, batch)
    states = textbook.ACTIVATIONS["gelu_tanh"](textbook.dense(w, "cls/predictions/transform/dense", states))
    states = textbook.normalise(w, "cls/predictions/transform", states, 1e-12)
    logits = states @ tf.transpose(w["bert/embeddings/word_embeddings"]) + w["cls/predictions/output_bias"]
    logits = tf.constant(np.eye(10)[batch["masked_lm_positions"]]) @ logits
    order = pooled @ tf.transpose(w["cls/seq_relationship/output_weights"]) + w["cls/seq_relationship/output_bias"]
    ids, weights, truth = batch["masked_lm_ids"], batch["masked_lm_weights"], batch["next_sentence_labels"]
    loss = -tf.reduce_sum(tf.nn.log_softmax(logits) * np.eye(VOCABULARY)[ids] * weights[..., None], [1, 2])
    order_loss = -tf.reduce_sum(tf.nn.log_softmax(order) * np.eye(2)[truth], 1) * PAIRS
    return {
        "loss": loss,
        "hits": ((np.argmax(logits, -1) == ids) * weights).sum(1),
        "masks": weights.sum(1),
        "next_sentence_loss": order_loss,
        "next_sentence_hits": (np.argmax(order, -1) == truth) * PAIRS,
        "pairs": PAIRS,
        "total": tf.reduce_sum((loss + order_loss)[:3]),
    }


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("mask_weights", [[[1, 1, 1], [0, 0, 0], [0.5, 0, 2], [1, 0, 0]], [[0] * 3] * 4])
def test_outputs_and_gradients_equal_the_textbook(padded, mask_weights):
    batch, weights = masked_batch(mask_weights), random_weights(MODEL)
    weights["cls/predictions/output_bias"][batch["masked_lm_ids"][0, 0]] += 5  # so that some guesses are right
    reference = differentiate(lambda w: expected(w, batch), tensors(weights, tf.float64))
    assert_same(results_of(MODEL, tensors(weights), tensors(batch), Mode(padded, noise=noise())), reference)
    assert reference["hits"].any() == np.any(mask_weights)
    assert MODEL.loss_counts(tensors(batch)).numpy().tolist() == [np.sum(mask_weights[:3]), 2]
