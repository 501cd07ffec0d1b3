import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.support import tiny
from xltune.data.tokenizers.tokenizer import Template
from xltune.modeling.objectives.classifier import Classifier
from xltune.modeling.ops.mode import Mode
from xltune.modeling.pairs import Product
from xltune.modeling.windows import Windows

CLS, SEP, LENGTH, LIMIT = 1, 2, 12, 40
TEMPLATES = {
    "bert": ([(CLS, 0), ("A", 0), (SEP, 0)], [(CLS, 0), ("A", 0), (SEP, 0), ("B", 1), (SEP, 1)]),
    "xlnet": ([("A", 0), (SEP, 0), (CLS, 2)], [("A", 0), (SEP, 0), ("B", 1), (SEP, 1), (CLS, 2)]),
    "roberta": ([(CLS, 0), ("A", 0), (SEP, 0)], [(CLS, 0), ("A", 0), (SEP, 0), (SEP, 0), ("B", 1), (SEP, 1)]),
}
SIZES = [(0, 0), (10, 0), (11, 0), (37, 0), (3, 4), (2, 30), (25, 1), (17, 19), (0, 15)]


def windows_of(family, pairs=True):
    single, pair = (Template(tuple(parts)) for parts in TEMPLATES[family])
    return Windows(length=LENGTH, limit=LIMIT, single=single, pair=pair, pairs=pairs)


def truncated(a, b, room):
    a, b = list(a), list(b)
    while len(a) + len(b) > room:
        (a if len(a) > len(b) else b).pop()
    return a, b


def plain_windows(windows, a, b):
    """The fewest evenly spaced windows of which neighbours share a quarter, as pairs of texts."""
    specials = len((windows.pair if b else windows.single).special_ids)
    texts = truncated(a, b, windows.limit - specials)
    shares = [len(text) for text in truncated(*texts, windows.length - specials)]
    for count in itertools.count(1):
        reach = [share + (count - 1) * (share - share // 4) for share in shares]
        if all(len(text) <= far for text, far in zip(texts, reach, strict=True)):
            break
    sides = [
        [text[start : start + share] for start in (np.linspace(0, len(text) - share, count) + 1e-9).astype(int)]
        for text, share in zip(texts, shares, strict=True)
    ]
    return list(zip(*sides, strict=True))


def as_batch(windows, examples):
    rows = [(windows.pair if b else windows.single).fill(a, b) for a, b in examples]
    lengths = np.array([len(ids) for ids, _ in rows], np.int32)
    ids, segments = (
        np.array([np.pad(row[part], (0, lengths.max() - len(row[part]))) for row in rows], np.int32) for part in (0, 1)
    )
    return tiny.tensors({"input_ids": ids, "segment_ids": segments, "lengths": lengths})


def random_examples(sizes):
    rng = np.random.default_rng(0)
    return [[rng.integers(3, tiny.VOCABULARY, size).tolist() for size in pair] for pair in sizes]


def one_layer(family):
    if family == "xlnet":
        return Classifier(dataclasses.replace(tiny.XLNET, n_layer=1), tiny.HEAD)
    return Classifier(dataclasses.replace(tiny.BERT, num_hidden_layers=1), tiny.HEAD)


class Recorder:
    """A network that keeps the windows that it is given."""

    width = 1

    def pooled(self, weights, batch, mode):
        rows = zip(*(batch[key].numpy().tolist() for key in ("input_ids", "segment_ids", "lengths")), strict=True)
        self.rows = [(ids[:length], segments[:length]) for ids, segments, length in rows]
        return tf.range(len(self.rows), dtype=tf.float32)[:, None]


@pytest.mark.parametrize("family", TEMPLATES)
def test_the_packed_path_runs_exactly_the_plain_windows_of_any_sizes(family):
    windows, recorder = windows_of(family), Recorder()
    examples = [(list(range(100, 100 + a)), list(range(200, 200 + b))) for a in range(40) for b in range(0, 40, 2)]
    means = windows.pooled(recorder, {}, as_batch(windows, examples), Mode())
    cut = [plain_windows(windows, a, b) for a, b in examples]
    assert recorder.rows == [(windows.pair if b else windows.single).fill(a, b) for one in cut for a, b in one]
    ends = np.cumsum([len(one) for one in cut])
    np.testing.assert_allclose(means[:, 0], [end - (len(one) + 1) / 2 for end, one in zip(ends, cut, strict=True)])
    for (a, b), one in zip(examples, cut, strict=True):
        if len(a) + len(b) <= LIMIT - 4:
            assert {token for first, second in one for token in first + second} == {*a, *b}


@pytest.mark.parametrize(("family", "padded"), [("bert", False), ("bert", True), ("xlnet", False), ("roberta", False)])
def test_a_product_is_of_the_vectors_that_each_text_has_alone(family, padded):
    windows, examples, config = windows_of(family), random_examples(SIZES), one_layer(family).config
    config = dataclasses.replace(config, pooling="product", unit_length=True)
    weights = tiny.tensors(tiny.random_weights(Classifier(config, tiny.HEAD)))
    first, second = (
        config.pooled(weights, as_batch(windows, [(texts[side], []) for texts in examples]), Mode()) for side in (0, 1)
    )
    product = Product(single=windows.single, pair=windows.pair)
    found = product.pooled(config, weights, as_batch(windows, examples), Mode(padded=padded))
    np.testing.assert_allclose(found, first * second * config.width**0.5, atol=1e-5)


@pytest.mark.parametrize("pairs", [False, True])
def test_static_shapes_have_room_for_every_window(pairs):
    windows, recorder = windows_of("bert", pairs), Recorder()
    for a, b in [(38, 0), (20, 0), (5, 0), *([(4, 33), (33, 4), (3, 34), (18, 19)] if pairs else [])]:
        example = list(range(100, 100 + a)), list(range(200, 200 + b))
        windows.pooled(recorder, {}, as_batch(windows, [example]), Mode(padded=True))
        expected = [(windows.pair if b else windows.single).fill(*one) for one in plain_windows(windows, *example)]
        assert recorder.rows[: len(expected)] == expected
        assert pairs or len(recorder.rows) == len(expected)


@pytest.mark.parametrize(("family", "padded"), [("bert", False), ("bert", True), ("xlnet", False), ("xlnet", True)])
def test_logits_and_gradients_are_the_means_of_the_plain_windows(family, padded):
    plain, windows, examples = one_layer(family), windows_of(family), random_examples(SIZES)
    weights, cut = tiny.tensors(tiny.random_weights(plain)), [plain_windows(windows, *one) for one in examples]
    averaging = np.repeat(np.diag([1 / len(one) for one in cut]), [len(one) for one in cut], 1).astype(np.float32)

    def results(logits_of):
        def forward(weights):
            logits = logits_of(weights)
            return {"logits": logits, "total": tf.reduce_sum(tf.sin(logits))}

        return tiny.differentiate(forward, weights)

    every_window = as_batch(windows, [window for one in cut for window in one])
    expected = results(lambda weights: averaging @ plain.forward(weights, every_window, Mode())["logits"])
    model, batch = dataclasses.replace(plain, parts=windows), as_batch(windows, examples)
    tiny.assert_same(results(lambda weights: model.forward(weights, batch, Mode(padded))["logits"]), expected)


def test_texts_that_fit_one_window_give_exactly_the_logits_without_windows():
    plain, windows = one_layer("bert"), windows_of("bert")
    weights, batch = tiny.tensors(tiny.random_weights(plain)), as_batch(windows, random_examples([(10, 0), (3, 4)]))
    actual = dataclasses.replace(plain, parts=windows).forward(weights, batch, Mode())
    np.testing.assert_array_equal(actual["logits"], plain.forward(weights, batch, Mode())["logits"])


def test_the_padded_path_compiles_with_xla():
    model = dataclasses.replace(one_layer("bert"), parts=windows_of("bert"))
    weights, batch = tiny.tensors(tiny.random_weights(model)), as_batch(model.parts, random_examples(SIZES))
    compiled = tf.function(lambda batch: model.forward(weights, batch, Mode(True)), jit_compile=True, autograph=False)
    tiny.assert_same(compiled(batch), model.forward(weights, batch, Mode()))
