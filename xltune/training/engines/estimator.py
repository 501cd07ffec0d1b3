"""The `TPUEstimator` engine, for TensorFlow 2.15.

The Estimator's own `model_dir` is a scratch folder. The run folder is written by the supervisor alone, so it is the
same whichever engine ran.
"""

import concurrent.futures
import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from xltune.data.store import Batch
from xltune.modeling.checkpoints import Weights
from xltune.modeling.protocols import InferenceModel
from xltune.settings.groups import HardwareFlags
from xltune.training.engines.devices import no_tpu, tpu_resolver
from xltune.training.engines.estimator_feeds import FileFeed, PlaceholderFeed
from xltune.training.engines.estimator_graphs import EvalGraph, TrainGraph, predict_graph
from xltune.training.model_fn import Compute
from xltune.training.supervisor import Supervisor
from xltune.training.workers import Workers

estimator = tf.compat.v1.estimator


class EstimatorEngine:
    def __init__(self, hardware: HardwareFlags, compute: Compute, scratch_dir: str) -> None:
        self._hardware, self._compute, self._scratch_dir = hardware, compute, scratch_dir
        self._tpu = self.static_shapes = hardware.uses_tpu
        cores = hardware.num_tpu_cores or hardware.num_hosts * (hardware.num_core_per_host or 8)
        self.local_replicas, self.workers = cores if self._tpu else 1, Workers()
        self._predictor: _OpenPredictor | None = None

    def train(self, supervisor: Supervisor) -> None:
        self.close()
        if not self._tpu:
            self._train_and_evaluate(supervisor)
            return
        # Each TPU session shuts the device down when it ends, so evaluation cannot run inside training's.
        while not supervisor.done:
            self._train_on_tpu(supervisor)
            if supervisor.evaluation_due:
                self._evaluate_on_tpu(supervisor)

    def predict(self, model: InferenceModel, weights: Weights, batches: Iterable[Batch]) -> Iterator[Batch]:
        model_fn = predict_graph(model, weights, self._compute)
        if self._tpu:
            feed = FileFeed(batches, self._scratch_dir)
            with feed, self._estimator({"infer": model_fn}, feed.batch_size) as runner:
                # A list: while its generator is open, the Estimator's graph is this thread's default.
                outputs = list(runner.predict(feed.input_fn, yield_single_examples=False))
            yield from outputs
            return
        for batch in batches:
            key = (model, weights.key, tuple(batch))
            if self._predictor is None or self._predictor.key != key:
                self.close()
                self._predictor = _OpenPredictor(key, batch, self._estimator({"infer": model_fn}, 1))
            yield self._predictor.run(batch)

    def close(self) -> None:
        if self._predictor:
            self._predictor.close()
        self._predictor = None

    def _train_and_evaluate(self, supervisor: Supervisor) -> None:
        job, evaluation = supervisor.job, supervisor.evaluation
        feed = PlaceholderFeed(
            supervisor.batch(supervisor.step), lambda: map(supervisor.batch, itertools.count(supervisor.step))
        )
        training = TrainGraph(supervisor, self._compute, on_tpu=False)
        graphs: dict[str, Callable] = {"train": training.model_fn}
        with self._estimator(graphs, job.batches.size) as runner:
            hooks = [feed, training.saver(runner.model_dir, lambda: supervisor.evaluate([scoring.outputs]))]
            if evaluation is None:
                runner.train(feed.input_fn, hooks=hooks, max_steps=job.optimizer.schedule.steps)
                return
            scoring = EvalGraph(supervisor, self._compute)
            graphs["eval"] = scoring.model_fn
            dev_feed = PlaceholderFeed(next(evaluation.batches.batches()), evaluation.batches.batches)
            estimator.train_and_evaluate(
                runner,
                estimator.TrainSpec(feed.input_fn, max_steps=job.optimizer.schedule.steps, hooks=hooks),
                estimator.EvalSpec(dev_feed.input_fn, steps=len(evaluation.batches), hooks=[dev_feed], throttle_secs=0),
            )

    def _train_on_tpu(self, supervisor: Supervisor) -> None:
        """Up to the next checkpoint."""
        training, end = TrainGraph(supervisor, self._compute, on_tpu=True), supervisor.next_save
        feed = FileFeed(map(supervisor.batch, range(supervisor.step, end)), self._scratch_dir)
        with feed, self._estimator({"train": training.model_fn}, feed.batch_size) as runner:
            runner.train(feed.input_fn, hooks=[training.saver(runner.model_dir, None)], max_steps=end)

    def _evaluate_on_tpu(self, supervisor: Supervisor) -> None:
        assert supervisor.evaluation
        batches = supervisor.evaluation.batches
        scoring = EvalGraph(supervisor, self._compute)
        feed = FileFeed(batches.batches(self.local_replicas), self._scratch_dir)
        with feed, self._estimator({"eval": scoring.model_fn}, feed.batch_size) as runner:
            runner.evaluate(feed.input_fn, len(batches), checkpoint_path=supervisor.values.path)
        supervisor.evaluate([scoring.outputs])

    @contextlib.contextmanager
    def _estimator(self, graphs: dict[str, Callable], batch_size: int) -> Iterator[Any]:
        hardware, inputs = self._hardware, estimator.tpu.InputPipelineConfig
        several_hosts = self._tpu and (hardware.num_hosts > 1 or self.local_replicas > 8)
        broadcasts = several_hosts and "train" in graphs
        session = tf.compat.v1.ConfigProto(allow_soft_placement=True, gpu_options={"allow_growth": True})

        def model_fn(features: Any, mode: str, params: dict) -> Any:
            return graphs[mode](features)

        with tempfile.TemporaryDirectory() as scratch:
            config = estimator.tpu.RunConfig(
                model_dir=scratch,
                cluster=tpu_resolver(hardware) if self._tpu and not hardware.master else None,
                master=hardware.master if self._tpu else None,
                session_config=session,
                save_summary_steps=0,
                log_step_count_steps=None,
                save_checkpoints_secs=None,
                checkpoint_save_graph_def=False,
                tpu_config=estimator.tpu.TPUConfig(
                    iterations_per_loop=hardware.iterations,
                    num_shards=self.local_replicas,
                    tpu_job_name=hardware.tpu_job_name,
                    # With SLICED, one reader cuts each batch up among all cores. Training needs BROADCAST to reach
                    # that reader. Nothing else may have it, since it also drops the outputs of all cores but the first.
                    per_host_input_for_training=inputs.BROADCAST if broadcasts else inputs.PER_HOST_V1,
                    eval_training_input_configuration=inputs.SLICED if several_hosts else inputs.PER_HOST_V1,
                ),
            )
            sizes = {f"{use}_batch_size": batch_size for use in ("train", "eval", "predict")}
            try:
                yield estimator.tpu.TPUEstimator(
                    model_fn, config=config, use_tpu=self._tpu, eval_on_tpu=self._tpu, export_to_tpu=False, **sizes
                )
            except (RuntimeError, ValueError) as error:
                if self._tpu and any(words in str(error) for words in ("TPU cores", "num_shards", "TPU worker")):
                    raise no_tpu(hardware, error) from None
                raise


class _OpenPredictor:
    """Keeps one `predict` call open, so that its graph is built once however many sets it serves.

    It lives on a thread of its own: while its generator is open, the Estimator's graph is that thread's default.
    """

    def __init__(self, key: tuple, example: Batch, opening: contextlib.AbstractContextManager) -> None:
        self.key, self._batch = key, example
        self._stack = contextlib.ExitStack()
        feed = PlaceholderFeed(example, lambda: (self._batch for _ in itertools.count()))
        outputs = self._stack.enter_context(opening).predict(feed.input_fn, hooks=[feed], yield_single_examples=False)
        self._outputs: Any = outputs
        self._thread = self._stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))

    def run(self, batch: Batch) -> dict[str, np.ndarray]:
        self._batch = batch
        return self._thread.submit(next, self._outputs).result()

    def close(self) -> None:
        with self._stack:
            self._thread.submit(self._outputs.close).exception()
