"""All that xltune takes from JAX's less stable interfaces. `jax_installation.VERSIONS` bounds the releases."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import multihost_utils, topologies
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func
from jax.interpreters import mlir

_call = Primitive("tensorflow")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, program, results: results)


def call_tensorflow(function: Callable[..., Any], *arguments: Any) -> Any:
    """Inside `jax.jit`: calls a function of TensorFlow ops on nests of JAX arrays, and returns a nest of them.

    TensorFlow lowers the function to StableHLO for the arguments' shapes, and that becomes part of JAX's program. So
    it runs on devices that TensorFlow knows nothing of.
    """
    arrays, nest = jax.tree.flatten(arguments)
    specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
    traced = tf.function(
        lambda *tensors: function(*jax.tree.unflatten(nest, tensors)), specs, jit_compile=True, autograph=False
    )
    with tf.device("CPU:0"):  # for a GPU, TensorFlow may lower to kernels of its own
        outputs, output_nest = jax.tree.flatten(traced.get_concrete_function().structured_outputs)
        program = traced.experimental_get_compiler_ir(*specs)(stage="stablehlo")
    results = tuple(jax.core.ShapedArray(tuple(output.shape), output.dtype.as_numpy_dtype) for output in outputs)
    return jax.tree.unflatten(output_nest, _call.bind(*arrays, program=program, results=results))


def _lower_call(context: Any, *arguments: Any, program: str, results: tuple) -> Any:
    whole, symbols = context.module_context.module, context.module_context.symbol_table
    name = mlir.merge_mlir_modules(whole, "tensorflow", ir.Module.parse(program), dst_symtab=symbols)
    return func.CallOp(symbols[name].type.results, ir.FlatSymbolRefAttr.get(name), arguments).results


mlir.register_lowering(_call, _lower_call)


def gather_from_processes(mine: np.ndarray) -> np.ndarray:
    """[n] from each process to [processes, n] on all."""
    return multihost_utils.process_allgather(mine)


def absent_tpu_chips(topology: str) -> list[Any]:
    """The chips of a slice such as "v5e:2x4", which can be compiled for but not run on. This loads libtpu."""
    return topologies.get_topology_desc(topology, "tpu").devices
