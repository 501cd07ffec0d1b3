"""Which engine serves a call."""

import importlib.util
import logging

import tensorflow as tf

from processors import InputError
from xltune.engines.base import Engine
from xltune.engines.devices import uses_tpu
from xltune.engines.workers import cluster_size
from xltune.settings.groups import HardwareFlags
from xltune.training.model_fn import Compute

log = logging.getLogger("xltune")


def open_engine(hardware: HardwareFlags, scratch_dir: str) -> Engine:
    """`scratch_dir` is a folder that a remote TPU can read."""
    compute = Compute(padded=uses_tpu(hardware) or bool(hardware.seq_bucket_lengths), bfloat16=hardware.use_bfloat16)
    obstacle = _estimator_obstacle(hardware)
    if hardware.engine == "estimator" and obstacle:
        raise InputError(f"--engine=estimator cannot be used: {obstacle}. Use --engine=strategy.")
    if hardware.engine != "strategy" and not obstacle:
        from xltune.engines.estimator import EstimatorEngine

        why = "as asked" if hardware.engine == "estimator" else "it is installed and can serve this run"
        log.info("Engine: estimator (%s), TensorFlow %s", why, tf.__version__)
        return EstimatorEngine(hardware, compute, scratch_dir)

    from xltune.engines.strategy import StrategyEngine

    engine = StrategyEngine.on(hardware, compute)
    why = "as asked" if hardware.engine == "strategy" else str(obstacle)
    replicas = engine.local_replicas * engine.workers.share.count
    log.info("Engine: strategy (%s), TensorFlow %s, %d device(s)", why, tf.__version__, replicas)
    return engine


def _estimator_obstacle(hardware: HardwareFlags) -> str | None:
    if not tf.__version__.startswith("2.15.") or not importlib.util.find_spec("tensorflow_estimator"):
        return "TPUEstimator needs TensorFlow 2.15"
    if cluster_size() > 1:
        return "TPUEstimator cannot drive the workers of TF_CONFIG"
    if uses_tpu(hardware):
        return "TPUEstimator takes one length, not buckets" if len(hardware.seq_bucket_lengths or ()) > 1 else None
    gpus = len(tf.config.list_physical_devices("GPU"))
    cpus = len(tf.config.get_logical_device_configuration(tf.config.list_physical_devices("CPU")[0]) or [None])
    several = (hardware.num_core_per_host or gpus or cpus) > 1
    return "TPUEstimator drives one device off a TPU" if several and hardware.engine == "auto" else None
