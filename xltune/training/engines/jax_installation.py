"""What can be known about JAX without starting it."""

import importlib.metadata
import importlib.util

VERSIONS = ((0, 12), (0, 13))  # from, and below. The `jax` extra in setup.py says the same.


def jax_obstacle() -> str | None:
    """Why the JAX engine cannot run here, if it cannot."""
    remedy = "Install xltune[jax], or xltune[tpu] for a TPU, on Python 3.12 or later"
    if not importlib.util.find_spec("jax"):
        return f"JAX is not installed. {remedy}"
    version = importlib.metadata.version("jax")
    if not VERSIONS[0] <= tuple(int(part) for part in version.split(".")[:2]) < VERSIONS[1]:
        return f"it needs JAX {VERSIONS[0][0]}.{VERSIONS[0][1]}, but this is {version}. {remedy}"
    return None


def has_libtpu() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def has_accelerator_plugin() -> bool:
    """Without one, JAX sees only the CPU."""
    return importlib.util.find_spec("jax") is not None and (
        has_libtpu() or bool(importlib.util.find_spec("jax_plugins"))
    )
