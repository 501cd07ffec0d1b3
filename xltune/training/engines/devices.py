"""From the hardware flags to devices. A TPU resolver is built only when the user asked for a TPU."""

import contextlib
import functools
import glob
import importlib.metadata
import logging
import os
import signal
from collections.abc import Iterator

import tensorflow as tf

from xltune.processors import UserError
from xltune.settings.groups import HardwareFlags
from xltune.training.workers import cluster_size

log = logging.getLogger("xltune")
_GPU_FILES = "/dev/nvidia[0-9]*"  # NVIDIA's driver makes one for each GPU
_split_cpu = False  # by an earlier call, whose flag must not outlive it


def tpu_address(hardware: HardwareFlags) -> str:
    """Never empty: without an argument the resolver asks a metadata server, even on a TPU VM."""
    return hardware.tpu or hardware.master or os.environ.get("TPU_NAME") or "local"


def tpu_resolver(hardware: HardwareFlags) -> tf.distribute.cluster_resolver.TPUClusterResolver:
    with reaching_tpu(hardware):
        return tf.distribute.cluster_resolver.TPUClusterResolver(
            tpu_address(hardware), hardware.tpu_zone, hardware.gcp_project, job_name=hardware.tpu_job_name or "worker"
        )


@contextlib.contextmanager
def reaching_tpu(hardware: HardwareFlags) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, RuntimeError, ValueError, ImportError) as error:
        raise no_tpu(hardware, error) from None


def no_tpu(hardware: HardwareFlags, error: Exception) -> UserError:
    reason = str(getattr(error, "message", error)).strip().split("\n")[0][:200]
    return UserError(
        f"No TPU could be started at --tpu={tpu_address(hardware)} ({reason}). On a TPU VM, install "
        "xltune[tpu] and pass --tpu=local; docs/hardware.md has what TensorFlow's own engines need. Without a TPU, "
        "leave the TPU flags out."
    )


def device_count(hardware: HardwareFlags) -> int:
    """Off a TPU: as the flag says, or every GPU, or the virtual CPU devices that the caller has set up."""
    virtual = tf.config.get_logical_device_configuration(tf.config.list_physical_devices("CPU")[0])
    cpus = len(virtual) if virtual and not _split_cpu else 1
    return hardware.num_core_per_host or len(tf.config.list_physical_devices("GPU")) or cpus


def device_kind(hardware: HardwareFlags) -> str:
    """What TensorFlow's engines compute on: CPU, TPU, or GPU with its model."""
    gpus = tf.config.get_visible_devices("GPU")
    if hardware.uses_tpu or not gpus:
        return "TPU" if hardware.uses_tpu else "CPU"
    return f"GPU ({tf.config.experimental.get_device_details(gpus[0]).get('device_name', 'of unknown model')})"


def tensorflow_has_accelerator() -> bool:
    """Its build for TPUs counts, since it may list their cores only once it has started them."""
    is_tpu_build = any(importlib.metadata.distributions(name="tensorflow-tpu"))
    return is_tpu_build or any(device.device_type != "CPU" for device in tf.config.list_physical_devices())


def has_nvidia_gpu() -> bool:
    """Whether the machine has one that the user has not hidden, whether or not a library can use it."""
    return bool(glob.glob(_GPU_FILES)) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def strategies(hardware: HardwareFlags) -> tuple[tf.distribute.Strategy, tf.distribute.Strategy]:
    """The strategy over all devices, and the one over this worker's."""
    if hardware.uses_tpu:
        resolver = tpu_resolver(hardware)
        with reaching_tpu(hardware):
            tf.config.experimental_connect_to_cluster(resolver)
            tf.tpu.experimental.initialize_tpu_system(resolver)
            strategy = tf.distribute.TPUStrategy(resolver)
        return strategy, strategy
    if cluster_size() > 1:
        strategy = _join_cluster()
        if hardware.num_core_per_host not in (None, len(strategy.extended.worker_devices)):
            log.warning("With TF_CONFIG a worker uses all GPUs that it sees, or its CPU, not --num_core_per_host.")
        return strategy, _over(strategy.extended.worker_devices)
    wanted, gpus = device_count(hardware), tf.config.list_physical_devices("GPU")
    if wanted > 1 and not gpus:
        _make_virtual_devices(wanted)
    devices = [device.name for device in tf.config.list_logical_devices("GPU" if gpus else "CPU")][:wanted]
    if len(devices) < wanted:
        log.warning("--num_core_per_host=%d, but there are %d device(s). Results are the same.", wanted, len(devices))
    strategy = _over(tuple(devices))
    return strategy, strategy


def _make_virtual_devices(count: int) -> None:
    global _split_cpu
    cpu = tf.config.list_physical_devices("CPU")[0]
    if not tf.config.get_logical_device_configuration(cpu):
        with contextlib.suppress(RuntimeError):  # TensorFlow has already fixed its devices
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
            _split_cpu = True
            log.info("There is no GPU, so --num_core_per_host=%d means virtual CPU devices: no faster than one.", count)


def _over(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    if len(devices) == 1:
        return tf.distribute.get_strategy()
    on_cpu = "CPU" in devices[0]  # the default all-reduce is NCCL, which is for GPUs
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice() if on_cpu else None)


@functools.cache
def _join_cluster() -> tf.distribute.MultiWorkerMirroredStrategy:
    log.info("Waiting for the %d workers of TF_CONFIG", cluster_size())
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise UserError(f"Could not join the workers of TF_CONFIG: {error} Start xltune in a new process.") from None
    with contextlib.suppress(ValueError):  # off the main thread
        # Joining installs a handler that only takes note of SIGTERM, so the worker would ignore it.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    return strategy
