"""As much of the TPU paths as a CPU can run. No test connects to anything."""

import signal
import types

import numpy as np
import pytest
import tensorflow as tf

import xltune
from tests.support import GOLDEN, HAS_ESTIMATOR, read_json, read_variables
from tests.support.runs import BERT, NO_DROPOUT, assert_same_results, difference, one_layer, saved_steps, training
from xltune.pipeline import call as pipeline
from xltune.training.engines import strategy
from xltune.training.model_fn import Compute

needs_estimator = pytest.mark.skipif(not HAS_ESTIMATOR, reason="needs TensorFlow 2.15")
XLNET = {
    "task_name": "sts-b",
    "data_dir": str(GOLDEN / "xlnet/data/sts-b"),
    "init_checkpoint": str(GOLDEN / "xlnet/pretrained"),
    "adam_epsilon": 1e-4,
}
FAMILIES = {"bert": {}, "xlnet": XLNET}


class BeforeSession(Exception):
    """Carries a finished graph, and the values that its variables would start from."""


def stop_before_the_session(creator):
    creator._scaffold.finalize()
    graph, values = tf.compat.v1.get_default_graph(), {}
    if creator._scaffold.init_fn:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True, graph_options={"place_pruned_graph": True})
        with tf.compat.v1.Session(config=config) as session:
            creator._scaffold.init_fn(session)
            values = session.run({v.op.name: v for v in tf.compat.v1.global_variables()})
    raise BeforeSession(graph, values)


@needs_estimator
@pytest.mark.parametrize(
    ("family", "hosts", "flags"),
    [
        ("bert", 1, {"tpu": "local", "use_bfloat16": True, "grad_accum_steps": 2}),
        ("xlnet", 2, {"use_tpu": True, "master": "grpc://127.0.0.1:9"}),
    ],
)
def test_the_estimators_tpu_graphs_build(family, hosts, flags, monkeypatch, tmp_path):
    from tensorflow.python.tpu import tpu_system_metadata
    from tensorflow.python.training import monitored_session
    from tensorflow_estimator.python.estimator.tpu import tpu_estimator

    from xltune.training.engines.estimator import EstimatorEngine
    from xltune.training.engines.estimator_graphs import EvalGraph

    cores, built = 2 * hosts, {}
    metadata = tf.tpu.experimental.TPUSystemMetadata(cores, hosts, 2, None, [])
    monkeypatch.setattr(tpu_system_metadata, "_query_tpu_system_metadata", lambda *_, **__: metadata)
    monkeypatch.setattr(monitored_session.ChiefSessionCreator, "create_session", stop_before_the_session)

    hooks, handlers, start_session = [], [], monitored_session._MonitoredSession.__init__

    def note_hooks(session, creator, its_hooks, *arguments, **options):
        hooks.append(its_hooks)
        start_session(session, creator, its_hooks, *arguments, **options)

    monkeypatch.setattr(monitored_session._MonitoredSession, "__init__", note_hooks)

    def build_all(engine, supervisor):
        batches = supervisor.evaluation.batches.batches(engine.local_replicas)
        for mode, build in {
            "train": lambda: engine._train_on_tpu(supervisor),
            "eval": lambda: engine._evaluate_on_tpu(supervisor),
            "predict": lambda: list(engine.predict(supervisor.job.model, supervisor.values, batches)),
        }.items():
            with pytest.raises(BeforeSession) as stop:
                build()
            built[mode] = stop.value.args
        for hook in hooks[0]:  # as before a loop of training
            if isinstance(hook, tpu_estimator.InstallSignalHandlerHook) or type(hook).__module__.startswith("xltune"):
                hook.before_run(None)
                handlers.append(signal.getsignal(signal.SIGINT))
        assert signal.SIG_DFL in handlers
        assert handlers[-1] == supervisor._on_signal, "Ctrl-C still saves"
        raise BeforeSession

    monkeypatch.setattr(EstimatorEngine, "train", build_all)
    hardware = {"engine": "estimator", "num_hosts": hosts, "num_core_per_host": 2, "eval_batch_size": 8}
    with pytest.raises(BeforeSession):
        xltune.run(**training(tmp_path, **FAMILIES[family], **hardware, **flags, do_eval=True))

    ending = [type(hook) for hook in hooks[1]]
    assert ending.index(EvalGraph) > ending.index(tpu_estimator.TPUInfeedOutfeedSessionHook), "all outputs are in"
    start = read_variables(next((GOLDEN / family / "pretrained").glob("*.index")).with_suffix(""))
    for mode, (graph, values) in built.items():
        whole = graph.as_graph_def()
        nodes = [*whole.node, *(node for function in whole.library.function for node in function.node_def)]
        feeds = [node for node in nodes if node.op == "InfeedEnqueueTuple"]
        assert len(feeds) == cores
        assert len({node.input[0] for node in feeds}) == cores, "each core has rows of its own"
        shapes = {tuple(tf.TensorShape(shape)) for node in feeds for shape in node.attr["shapes"].list.shape}
        assert shapes - {(8 // cores, 1)} == {(8 // cores,), (8 // cores, 48)}  # less predict's stop signal
        assert any(node.op == "CrossReplicaSum" for node in nodes) == (mode == "train")
        if mode != "train":
            outfeeds = [op for op in graph.get_operations() if op.type == "OutfeedDequeueTuple"]
            readers = {reader for op in outfeeds for output in op.outputs for reader in output.consumers()}
            assert {(op.type, op.outputs[0].shape[0]) for op in readers} == {("ConcatV2", 8)}, "every core's rows"
        if mode != "eval":  # whose weights a hook loads
            loaded = start.keys() & values.keys() - {"global_step"}
            assert len(loaded) > 30
            for name in loaded:
                np.testing.assert_array_equal(values[name], start[name])
    assert not list(tmp_path.glob(".unfinished*"))


def test_tpustrategy_traces_its_loop_and_its_predictions_for_two_cores(monkeypatch, tmp_path):
    cores = [types.SimpleNamespace(name=f"/job:localhost/replica:0/task:0/device:TPU:{n}") for n in range(2)]
    metadata = tf.tpu.experimental.TPUSystemMetadata(2, 1, 2, None, cores)
    monkeypatch.setattr(
        tf.distribute.cluster_resolver.TPUClusterResolver, "get_tpu_system_metadata", lambda _: metadata
    )
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", lambda _: None)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", lambda _: None)
    graphs, run_graph, train = [], strategy._Graphs.__call__, strategy.StrategyEngine.train

    def trace_only(function, batch):
        with pytest.raises(tf.errors.OpError, match="TPU"):  # it is traced, and there is nothing to run it on
            run_graph(function, batch)
        graphs.extend(traced.graph for traced in function._traced.values())
        raise BeforeSession

    def trace_both(engine, supervisor):
        with pytest.raises(BeforeSession):
            train(engine, supervisor)
        batches = supervisor.evaluation.batches.batches(engine.local_replicas)
        list(engine.predict(supervisor.job.model, supervisor.values, batches))

    monkeypatch.setattr(strategy._Graphs, "__call__", trace_only)
    monkeypatch.setattr(strategy.StrategyEngine, "train", trace_both)
    flags = {"tpu": "local", "do_eval": True, "eval_batch_size": 8, "use_bfloat16": True, "grad_accum_steps": 2}
    with pytest.raises(BeforeSession):
        xltune.run(**training(tmp_path / "run", **one_layer(tmp_path), **flags))

    for graph, trains in zip(graphs, (True, False), strict=True):
        whole = graph.as_graph_def(add_shapes=True)
        nodes = [*whole.node, *(node for function in whole.library.function for node in function.node_def)]
        assert [node.attr["num_replicas"].i for node in nodes if node.op == "TPUReplicateMetadata"] == [2]
        inputs = [node for node in nodes if node.op == "TPUReplicatedInput" and node.attr["T"].type == tf.int32]
        assert all(len(set(node.input[:2])) == 2 for node in inputs), "each core has rows of its own"
        shapes = {tuple(tf.TensorShape(node.attr["_output_shapes"].list.shape[0])) for node in inputs}
        assert shapes == {(), (4,), (4, 48)}  # the first is the core's number
        assert any(node.op == "CrossReplicaSum" for node in nodes) == trains
    assert graphs[1].structured_outputs["logits"].shape == (8, 2)


@needs_estimator
def test_batches_reach_a_tpu_host_unchanged(tmp_path):
    from xltune.training.engines.estimator_feeds import FileFeed

    random = np.random.default_rng(0)
    batches = [{"index": random.integers(9, size=4, dtype="i4"), "x": random.random((4, 3), "f4")} for _ in range(3)]
    with FileFeed(batches, str(tmp_path)) as feed:
        np.testing.assert_equal(list(feed.input_fn({"batch_size": 4}).as_numpy_iterator()), batches)
        with pytest.raises(xltune.UserError, match="--num_hosts=2"):
            feed.input_fn({"batch_size": 2})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_static_loops_compile_under_xla_and_match_the_dynamic_step(family, monkeypatch, tmp_path):
    flags = FAMILIES[family] | NO_DROPOUT | {"do_eval": True, "save_steps": 5}
    expected = xltune.run(**training(tmp_path / "dynamic", **flags))
    compiled = []

    def under_xla(step):
        def run(first, second, batch, *rest):
            compiled.append(all(tensor.shape.is_fully_defined() for tensor in batch.values()))
            return tf.function(lambda b: step(first, second, b, *rest), jit_compile=True, autograph=False)(batch)

        return run

    for name in ("train_step", "predict_step"):
        monkeypatch.setattr(strategy, name, under_xla(getattr(strategy, name)))
    one = tf.distribute.get_strategy()
    as_on_a_tpu = strategy.StrategyEngine(one, one, Compute(padded=True), steps_per_loop=3, static=True)
    monkeypatch.setattr(pipeline, "open_engine", lambda *_: as_on_a_tpu)
    results = xltune.run(**training(tmp_path / "static", **flags, seq_bucket_lengths="48"))

    assert compiled == [True, True]
    assert saved_steps(tmp_path / "static") == [5, 8]
    assert [step for step, _ in read_json(tmp_path / "static/run.json")["train_loss"]] == [3, 5, 8]
    assert difference(tmp_path / "static", tmp_path / "dynamic") < 3e-5
    assert_same_results(results, expected, 5e-5)


def test_bfloat16_stays_close_and_keeps_updates_too_small_for_it(tmp_path):
    flags = NO_DROPOUT | one_layer(tmp_path) | {"learning_rate": 1e-4}
    for name, half in (("float32", False), ("bfloat16", True)):
        xltune.run(**training(tmp_path / name, **flags, use_bfloat16=half))
    full, half = (np.array(read_json(tmp_path / name / "run.json")["train_loss"]) for name in ("float32", "bfloat16"))
    assert 0 < np.abs(full - half).max() < 5e-3

    name = "bert/embeddings/LayerNorm/gamma"  # near 1, where bfloat16 has steps of 4e-3
    start = read_variables(BERT / "pretrained/bert_model.ckpt")[name]
    full, half = (read_variables(tmp_path / f / "model.ckpt-8")[name] - start for f in ("float32", "bfloat16"))
    assert half.dtype == np.float32
    assert np.linalg.norm(half - full) < 0.1 * np.linalg.norm(full)


def test_a_machine_without_a_tpu_says_so(engine, tmp_path):
    with pytest.raises(xltune.UserError, match="No TPU could be started at --tpu=local"):
        xltune.run(**training(tmp_path, tpu="local", engine=engine))
