"""The JAX engine on CPU devices, against the originals and against TensorFlow's own run of the same step."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import xltune
from tests.support import GOLDEN, golden_flags, read_json, read_records, read_variables
from tests.support.marks import exhaustive
from tests.support.runs import (
    NO_DROPOUT,
    assert_same_results,
    difference,
    one_layer,
    outcomes,
    saved_steps,
    training,
    two_workers,
)
from tests.support.steps import NETWORKS, job_of
from tests.support.tiny import assert_same, random_weights, tensors
from xltune.data.batching import Share
from xltune.training.model_fn import Compute, predict_step, train_step
from xltune.training.state import TrainState

pytestmark = pytest.mark.usefixtures("with_jax")
TRAJECTORIES = [f"{path.parts[-4]}/{path.parts[-2]}" for path in sorted(GOLDEN.glob("*/trajectory/*/flags.json"))]
DIVISIBLE = [case for case in TRAJECTORIES if case != "bert/one_row"]
TIMEOUT = 900


def trajectory(case, folder, **changes):
    family, name = case.split("/")
    flags = golden_flags(family, f"trajectory/{name}", folder) | {"engine": "jax"} | changes
    return flags | ({"head_dropout": 0} if family == "bert" else {})


def check_trajectory(case, flags):
    folder, reference = Path(flags.get("model_dir", flags["output_dir"])), GOLDEN / case.replace("/", "/trajectory/")
    ours, theirs = read_variables(folder / "model.ckpt-6"), np.load(reference / "final_dense_norm.npz")
    largest = np.max([np.abs(ours[name] - value).max() for name, value in theirs.items()])
    print(f"{case}: within {largest:.1e}")
    assert largest < 3e-5
    losses = [step["loss"] for step in read_json(reference / "expected.json")["dense_norm"]["steps"]]
    assert [loss for _, loss in read_json(folder / "run.json")["train_loss"]] == pytest.approx(losses, abs=5e-5)


@pytest.mark.parametrize(
    ("case", "devices"),
    [
        pytest.param(*pair, marks=[] if pair in (("bert/full_batch", 1), ("xlnet/plain_adam", 4)) else exhaustive)
        for pair in [*((case, 1) for case in TRAJECTORIES), *((case, 4) for case in DIVISIBLE)]
    ],
)
@pytest.mark.slow
def test_six_steps_end_at_the_originals_weights(case, devices, capsys, tmp_path):
    flags = trajectory(case, tmp_path, num_core_per_host=devices)
    xltune.run(**flags)
    assert f"Engine: jax (as asked), TensorFlow {tf.__version__}, on {devices} x CPU" in capsys.readouterr().err
    check_trajectory(case, flags)


@exhaustive
def test_two_workers_of_two_devices_end_at_the_originals_weights(tmp_path):
    calls = {case: trajectory(case, tmp_path / case, num_core_per_host=2) for case in DIVISIBLE}
    with two_workers(tmp_path, calls, JAX_NUM_CPU_DEVICES="-1") as workers:
        assert [worker.wait(TIMEOUT) for worker in workers] == [0, 0]
    assert "on 4 x CPU" in (tmp_path / "worker0.log").read_text()
    for case, flags in calls.items():
        check_trajectory(case, flags)


@pytest.mark.slow
def test_two_workers_that_are_stopped_and_killed_end_as_an_unbroken_run(with_jax, tmp_path):
    """With dropout, whose masks are the same for two workers as for two devices."""
    flags = one_layer(tmp_path) | {"engine": "jax", "save_steps": 3, "num_core_per_host": 2}
    broken = training(tmp_path / "broken", **flags)
    signals = {"stopped": broken | {"signal": (2, signal.SIGTERM)}, "killed": broken | {"signal": (5, signal.SIGKILL)}}
    with two_workers(tmp_path, dict.fromkeys(signals, broken), second=signals, JAX_NUM_CPU_DEVICES="1") as workers:
        assert workers[1].wait(TIMEOUT) == -signal.SIGKILL
        while workers[0].poll() is None and "killed" not in (tmp_path / "worker0.out").read_text():
            time.sleep(0.1)  # not until it exits: JAX first waits for the lost worker
    found = outcomes(tmp_path / "worker0.json")
    assert found["stopped"].startswith("Saved at step 2.")
    assert found["killed"].startswith("A worker was lost")
    assert saved_steps(tmp_path / "broken") == [2, 3]

    xltune.run(**training(tmp_path / "whole", **flags))
    compiled = set(with_jax.glob("jit_train-*"))
    xltune.run(**broken)
    assert compiled and set(with_jax.glob("jit_train-*")) == compiled, "a resumed run finds its compilation"
    assert difference(tmp_path / "broken", tmp_path / "whole") < 1e-7


@exhaustive
def test_every_stage_with_buckets_gives_the_strategy_engines_results(tmp_path):
    stages = dict.fromkeys(("do_pretrain", "do_eval", "do_predict", "do_dump", "do_label", "do_distill"), True)
    sizes = {"pretrain_steps": 6, "pretrain_batch_size": 4, "distill_steps": 4, "distill_batch_size": 8}
    flags = stages | sizes | NO_DROPOUT | one_layer(tmp_path) | {"seq_bucket_lengths": "32,48", "student_dropout": 0}
    flags |= {"label_records": str(GOLDEN / "bert/runs/mrpc/output/eval.tf_record")}
    theirs = xltune.run(**training(tmp_path / "strategy", **flags))
    ours = xltune.run(**training(tmp_path / "jax", **flags, engine="jax", num_core_per_host=2))
    for stage in ("pretrained", "student"):
        assert ours.pop(stage) == pytest.approx(theirs.pop(stage), abs=5e-5)
    assert_same_results(ours, theirs, 5e-5)
    shards = (read_records(tmp_path / name / "result/labeled/eval.tf_record") for name in ("jax", "strategy"))
    np.testing.assert_allclose(*([record["logit"] for record in shard] for shard in shards), atol=5e-5, rtol=0)


@exhaustive
def test_bfloat16_stays_close_to_float32(tmp_path):
    flags = NO_DROPOUT | one_layer(tmp_path) | {"learning_rate": 1e-4, "engine": "jax"}
    for name, half in (("float32", False), ("bfloat16", True)):
        xltune.run(**training(tmp_path / name, **flags, use_bfloat16=half))
    full, half = (np.array(read_json(tmp_path / name / "run.json")["train_loss"]) for name in ("float32", "bfloat16"))
    assert 1e-6 < np.abs(full - half).max() < 5e-3


@exhaustive
@pytest.mark.parametrize("name", NETWORKS)
def test_each_networks_steps_are_tensorflows_and_hold_nothing_of_the_cpu(name):
    """TensorFlow runs under XLA here, and so draws the same dropout masks."""
    import jax

    from xltune.training.engines.jax_steps import Placement, predict_program, state_shapes, train_program

    job, compute, placement = job_of(name), Compute(padded=True), Placement(jax.devices()[:1])
    weights, batch = random_weights(job.model), job.batches.at(0, Share())
    if name == "ngram":
        weights["ngrams/tokens"] = np.float32([[token, -1] for token in range(7)])
    state = TrainState(job, weights, lambda _, shape, dtype: tf.Variable(tf.zeros(shape, dtype)), compact=False)
    for variable, value in state.starting_values():
        variable.assign(value)
    start = {key: np.asarray(state.variables[key], spec.dtype) for key, spec in state_shapes(job).items()}
    predict, train = predict_program(job.model, compute, placement), train_program(job, compute, placement)
    traced = [predict.trace(weights, batch), train.trace(start, batch)]

    assert_same(predict(weights, batch), predict_step(job.model, tensors(weights), tensors(batch), compute), 1e-5)
    after, loss = train(start, batch)
    expected = tf.function(lambda: train_step(job, state, tensors(batch), compute), jit_compile=True, autograph=False)()
    assert_same(after | {"loss": loss}, state.variables | {"loss": expected}, 1e-5)
    for program in traced:
        text = program.lower(lowering_platforms=("tpu",)).as_text()
        assert "custom_call" not in text and "f64" not in text and "?x" not in text
