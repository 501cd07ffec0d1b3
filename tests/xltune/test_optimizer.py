"""The update rule against Adam in NumPy, through `train_step`."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import tensorflow as tf

from tests.support import read_variables
from tests.support.tiny import BERT, HEAD, XLNET, assert_same, random_batch, random_weights, tensors
from xltune.data.batching import Padding, Share, TrainingBatches
from xltune.data.store import Store
from xltune.modeling.objectives.classifier import Classifier
from xltune.modeling.specs import Spec, Specs
from xltune.training.model_fn import Compute, train_step
from xltune.training.optimizer import Optimizer, Schedule
from xltune.training.state import Job, TrainState

RATE, STEPS = 0.05, 3
PLAIN = Optimizer(schedule=Schedule(peak=RATE, steps=STEPS, min_lr_ratio=1.0), clip=0.0, corrects_bias=False)
TABLE = "bert/embeddings/word_embeddings"


@dataclass(frozen=True)
class Bowl:
    """A loss of `steepness` times half the squared weights, so that a gradient is known without a network."""

    specs: Specs = field(default_factory=lambda: dict.fromkeys(("a/kernel", "b/kernel"), Spec((2, 3))))
    steepness: float = 1.0
    lookup_table = None

    def forward(self, weights, batch, mode):
        return {"loss": self.steepness * tf.add_n([tf.nn.l2_loss(weight) for weight in weights.values()])[None]}

    def loss_sums(self, outputs, batch):
        return outputs["loss"]

    def loss_counts(self, batch):
        return tf.ones([1])


def bowl_of(*names):
    """With the real specs of these weights, from a BERT of 3 layers and an XLNet of 12."""
    xlnet, bert_head = (
        replace(XLNET, n_layer=12, summary_type="attn"),
        replace(HEAD, kernel="output_weights", bias="output_bias"),
    )
    for specs in (Classifier(BERT, bert_head).specs, Classifier(xlnet, HEAD).specs):
        if names[0] in specs:
            return Bowl({name: specs[name] for name in names})


@pytest.fixture
def train(tmp_path):
    """Takes steps as an engine does, and returns the checkpoint with the steps' `losses`."""

    def run(model, optimizer, *, start=None, steps=STEPS, compact=False, accumulation=1, ids=(0, 2, 3, 11, 12, 22)):
        rows = random_batch([5, 3, 8, 2, 6, 4, 7, 3])
        rows["input_ids"] = np.array(ids, np.int32)[rows["input_ids"] % len(ids)]
        del rows["is_real_example"]
        batches = TrainingBatches(Store([rows]), size=4, seed=0, padding=Padding())
        job = Job(model=model, optimizer=optimizer, batches=batches, seed=0, accumulation=accumulation)
        start = start or random_weights(model)
        state = TrainState(job, start, lambda _, shape, dtype: tf.Variable(tf.zeros(shape, dtype)), compact=compact)
        for variable, value in state.starting_values():
            variable.assign(value)
        free = {key: tf.TensorSpec([None] * v.ndim, v.dtype) for key, v in batches.at(0, Share()).items()}
        step = tf.function(lambda batch: train_step(job, state, batch, Compute()), [free], autograph=False)
        first = int(start.get("global_step", 0))
        losses = [float(step(tensors(batches.at(n, Share())))) for n in range(first, first + steps)]
        state.write(str(tmp_path / "model.ckpt"))
        return read_variables(tmp_path / "model.ckpt") | {"losses": np.array(losses)}

    return run


def adam(model, *, rates=(RATE,) * STEPS, epsilon=1e-8, clip=None, tf1=False, decay=None, scales=None, speeds=None):
    """By name, `decay` is the weight decay, `scales` multiply clipped gradients and `speeds` the rate."""
    weights = {name: value.astype(np.float64) for name, value in random_weights(model).items()}
    first, second = dict.fromkeys(weights, 0.0), dict.fromkeys(weights, 0.0)
    for count, rate in enumerate(rates, 1):
        norm = model.steepness * np.sqrt(sum(np.sum(weight**2) for weight in weights.values()))
        for name, weight in weights.items():
            gradient = model.steepness * weight * (min(1, clip / norm) if clip else 1) * (scales or {}).get(name, 1)
            first[name] = 0.9 * first[name] + 0.1 * gradient
            second[name] = 0.999 * second[name] + 0.001 * gradient**2
            update = first[name] / (np.sqrt(second[name]) + epsilon)
            if tf1:
                update *= np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            weight -= rate * (speeds or {}).get(name, 1) * (update + (decay or {}).get(name, 0) * weight)
    m, v = ("Adam", "Adam_1") if tf1 else ("adam_m", "adam_v")
    moments = {f"{name}/{m}": first[name] for name in weights} | {f"{name}/{v}": second[name] for name in weights}
    return weights | moments | {"global_step": len(rates)}


def assert_checkpoint(actual, expected):
    assert set(actual) - {"losses"} == set(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-4, atol=1e-4 * np.abs(value).max(), err_msg=name)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({}, [1, 0.75, 0.5, 0.25, 0, 0]),
        ({"warmup_steps": 2}, [0, 0.5, 1, 0.5, 0, 0]),
        ({"warmup_steps": 2, "decay_includes_warmup": True}, [0, 0.5, 0.5, 0.25, 0, 0]),
        ({"min_lr_ratio": 0.2}, [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        ({"decay_method": "cos", "warmup_steps": 1}, [0, 1, 0.75, 0.25, 0, 0]),
        ({"decay_method": "cos", "warmup_steps": 1, "min_lr_ratio": 0.2}, [0, 1, 0.8, 0.4, 0.2, 0.2]),
        ({"warmup_steps": 4}, [0, 0.25, 0.5, 0.75]),
        ({"warmup_steps": 8}, [0, 0.125, 0.25, 0.375]),
    ],
    ids=str,
)
def test_schedules(options, rates):
    schedule = Schedule(peak=3.0, steps=4, **options)
    assert [schedule.rate(step, np) / 3 for step in range(len(rates))] == pytest.approx(rates)
    assert [float(schedule.rate(tf.constant(float(n)))) / 3 for n in range(len(rates))] == pytest.approx(
        rates, abs=1e-6
    )


def test_weight_decay_adam_has_no_bias_correction(train):
    assert_checkpoint(train(Bowl(), PLAIN), adam(Bowl()))


def test_tf1_adam_corrects_the_bias_and_saves_its_powers(train):
    powers = {"beta1_power": 0.9 ** (STEPS + 1), "beta2_power": 0.999 ** (STEPS + 1)}
    optimizer = replace(PLAIN, corrects_bias=True, epsilon=0.01)
    assert_checkpoint(train(Bowl(), optimizer), adam(Bowl(), tf1=True, epsilon=0.01) | powers)


def test_each_step_takes_its_own_rate(train):
    optimizer = replace(PLAIN, schedule=Schedule(peak=RATE, steps=4, warmup_steps=2))
    assert_checkpoint(train(Bowl(), optimizer, steps=4), adam(Bowl(), rates=[0, RATE / 2, RATE, RATE / 2]))


@pytest.mark.parametrize("clip", [0.25, 100.0])
def test_the_global_norm_is_clipped_only_above_the_limit(train, clip):
    model = Bowl(steepness=3.0)
    assert_checkpoint(train(model, replace(PLAIN, clip=clip, epsilon=0.01)), adam(model, clip=clip, epsilon=0.01))


@pytest.mark.parametrize(
    ("decayed", "spared"),
    [
        (
            (TABLE, "bert/pooler/dense/kernel", "output_weights"),
            (
                "bert/pooler/dense/bias",
                "output_bias",
                "bert/embeddings/LayerNorm/gamma",
                "bert/embeddings/LayerNorm/beta",
            ),
        ),
        ([f"model/transformer/r_{term}_bias" for term in "wrs"], ["model/sequnece_summary/summary_bias"]),
    ],
)
def test_weight_decay_spares_norms_and_biases_but_not_xlnets_query_biases(train, decayed, spared):
    model = bowl_of(*decayed, *spared)
    assert_checkpoint(train(model, replace(PLAIN, weight_decay=0.7)), adam(model, decay=dict.fromkeys(decayed, 0.7)))


def test_layer_decay_on_gradients_comes_after_clipping_and_spares_embeddings(train):
    scales = {f"model/transformer/layer_{n}/ff/layer_1/kernel": 0.8 ** (11 - n) for n in (0, 2, 11)}
    others = ("model/transformer/word_embedding/lookup_table", "model/transformer/seg_embed", "head/kernel")
    model = bowl_of(*scales, *others)
    optimizer = replace(PLAIN, layer_decay_rate=0.8, layer_decay_mode="gradient", epsilon=0.01, clip=0.5)
    assert_checkpoint(train(model, optimizer), adam(model, scales=scales, epsilon=0.01, clip=0.5))


def test_layer_decay_on_updates_slows_lower_layers_embeddings_and_their_decay(train):
    speeds = {f"bert/encoder/layer_{n}/output/dense/kernel": 0.5 ** (2 - n) for n in range(3)} | {TABLE: 0.125}
    model = bowl_of(*speeds, "bert/pooler/dense/kernel", "output_weights")
    optimizer = replace(PLAIN, layer_decay_rate=0.5, layer_decay_mode="update", weight_decay=0.7)
    assert_checkpoint(train(model, optimizer), adam(model, speeds=speeds, decay=dict.fromkeys(model.specs, 0.7)))


def test_a_step_returns_the_loss_before_its_update(train):
    expected = sum(np.sum(weight**2) / 2 for weight in random_weights(Bowl()).values())
    assert train(Bowl(), PLAIN)["losses"][0] == pytest.approx(expected, rel=1e-5)


def test_a_gradient_that_overflows_shows_as_a_loss_of_nan(train):
    assert np.isnan(train(Bowl(steepness=1e30), replace(PLAIN, clip=1.0), steps=1)["losses"]).all()


@pytest.mark.parametrize("corrects_bias", [False, True])
def test_a_checkpoint_holds_all_that_the_next_step_needs(train, corrects_bias):
    optimizer = replace(PLAIN, schedule=Schedule(peak=RATE, steps=5), corrects_bias=corrects_bias)
    whole, resumed = (
        train(Bowl(), optimizer),
        train(Bowl(), optimizer, start=train(Bowl(), optimizer, steps=2), steps=1),
    )
    del whole["losses"]
    assert_checkpoint(resumed, whole)


NETWORK = Classifier(
    replace(BERT, num_hidden_layers=1, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0),
    replace(HEAD, dropout=0.0),
)
DECAYING = Optimizer(
    schedule=Schedule(peak=RATE, steps=8, warmup_steps=1),
    weight_decay=0.5,
    epsilon=1e-3,
    corrects_bias=False,
    layer_decay_rate=0.5,
)


def test_the_compact_table_trains_as_the_whole_one(train):
    whole = train(NETWORK, DECAYING)
    assert_same(train(NETWORK, DECAYING, compact=True), whole, tolerance=1e-5)
    assert np.abs(whole[TABLE][1] / random_weights(NETWORK)[TABLE][1]).max() < 0.99  # an idle row did decay

    # Other data: rows 11 and 12 are no longer looked up, but their moments still move them.
    onward = {"start": whole, "ids": (0, 1, 2, 7)}
    assert_same(train(NETWORK, DECAYING, compact=True, **onward), train(NETWORK, DECAYING, **onward), tolerance=1e-5)


def test_accumulation_makes_the_whole_batchs_update(train):
    assert_same(train(NETWORK, DECAYING, accumulation=2), train(NETWORK, DECAYING), tolerance=1e-5)


@pytest.mark.parametrize("options", [{"compact": True}, {"accumulation": 2}], ids=str)
def test_a_weight_that_does_not_train_is_saved_unchanged_and_without_moments(train, options):
    frozen = frozenset(name for name in NETWORK.specs if "/embeddings/" in name)
    start, unclipped = random_weights(NETWORK), replace(PLAIN, weight_decay=0.5, epsilon=1e-3)
    saved = train(replace(NETWORK, frozen=frozen), unclipped, steps=1, **options)
    free = train(NETWORK, unclipped, steps=1)
    assert set(free) - set(saved) == {f"{name}/{slot}" for name in frozen for slot in ("adam_m", "adam_v")}
    assert all(np.array_equal(saved[name], start[name]) for name in frozen)
    assert_same(saved, {name: free[name] for name in saved if name not in frozen}, tolerance=1e-5)
