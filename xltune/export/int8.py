"""Rewrites a float32 graph so that its large weights are int8, and its large products are computed in integers.

The range of each product's input is fixed beforehand, from sample texts. ONNX Runtime's own dynamic quantisation takes
the range from each batch, so a text's answer would depend on the texts beside it.
"""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from onnx import TensorProto

from data.store import Batch
from xltune.export.onnx_graph import Graph, Node, Value
from xltune.portable.predictor import open_session

_FEWEST_WEIGHTS = 16_384  # a smaller matrix saves too little to be worth its error
_LARGEST_IN_TABLE = 127
# Without VNNI, an x86 CPU adds each two products in 16 bits. With kernels of 7 bits that cannot overflow, so every CPU
# gives the answers that were checked.
_LARGEST_IN_KERNEL = 63


def has_large_weights(graph: Graph) -> bool:
    return any(_is_product(node) or _is_lookup(node) for node in graph.nodes)


def rounded(matrix: np.ndarray, axis: int = 1, largest: int = _LARGEST_IN_TABLE) -> tuple[np.ndarray, np.ndarray]:
    """int8 values, and the scale of each row (`axis=1`) or column that brings them back."""
    scales = np.abs(matrix).max(axis, keepdims=True) / np.float32(largest)
    scales[scales == 0] = 1
    return np.rint(matrix / scales).astype(np.int8), scales


def quantized(graph: Graph, samples: Iterable[Batch]) -> Graph:
    ranges, new = _ranges(graph, samples), dataclasses.replace(graph, nodes=[], prefix="q")
    readers: dict[str, list[Node]] = {}
    for node in graph.nodes:
        for value in node.inputs:
            if isinstance(value, str):
                readers.setdefault(value, []).append(node)
    inputs: dict[str, tuple[Value, ...]] = {}  # several products may read one input
    kernels: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # and ALBERT's layers share their kernels
    done: set[str] = set()
    for node in graph.nodes:
        if _is_lookup(node):
            table, scales = rounded(np.asarray(node.inputs[0]))
            rows = new.add("Cast", new.add("Gather", table, node.inputs[1]), to=TensorProto.FLOAT)
            new.add("Mul", rows, new.add("Gather", scales, node.inputs[1]), name=node.outputs[0])
        elif _is_product(node):
            source, kernel = str(node.inputs[0]), np.asarray(node.inputs[1])
            if source not in inputs:
                inputs[source] = _as_bytes(new, source, *ranges[source])
            if id(kernel) not in kernels:
                values, scales = rounded(kernel, 0, _LARGEST_IN_KERNEL)
                kernels[id(kernel)] = values, scales[0]
            (x, step, zero), (values, scales) = inputs[source], kernels[id(kernel)]
            bias, result = _with_bias(node, readers)
            new.add("com.microsoft:MatMulIntegerToFloat", x, values, step, scales, zero, "", bias, name=result)
            done.add(result)
        elif node.outputs[0] not in done:
            new.nodes.append(node)
    return new


def _is_large(value: Value) -> bool:
    return not isinstance(value, str) and value.dtype == np.float32 and value.ndim == 2 and value.size >= _FEWEST_WEIGHTS


def _is_lookup(node: Node) -> bool:
    return node.operator == "Gather" and not node.attributes.get("axis") and _is_large(node.inputs[0]) and np.shape(node.inputs[0])[1] > 4


def _is_product(node: Node) -> bool:
    return node.operator == "MatMul" and _is_large(node.inputs[1])


def _with_bias(product: Node, readers: Mapping[str, list[Node]]) -> tuple[Value, str]:
    """The bias that is added to a product and the name of the sum, or no bias and the product's own name."""
    following, *others = readers[product.outputs[0]]
    if not others and following.operator == "Add" and np.shape(following.inputs[1]) == np.shape(product.inputs[1])[1:]:
        return following.inputs[1], following.outputs[0]
    return "", product.outputs[0]


def _as_bytes(graph: Graph, source: str, lowest: float, highest: float) -> tuple[Value, ...]:
    """The value as uint8, with its step and its zero."""
    step = np.array((highest - lowest) / 255 or 1.0, np.float32)
    zero = np.array(round(-lowest / float(step)), np.uint8)
    return graph.add("QuantizeLinear", source, step, zero), step, zero


def _ranges(graph: Graph, samples: Iterable[Batch]) -> dict[str, tuple[float, float]]:
    """The lowest and the highest value, with 0 between them, that each large product reads."""
    sources = list(dict.fromkeys(str(node.inputs[0]) for node in graph.nodes if _is_product(node)))
    if not sources:
        return {}
    probe = Graph(graph.inputs, {"ends": [2 * len(sources)]}, list(graph.nodes), "probe")
    ends = [probe.add(f"Reduce{end}", source, keepdims=0) for source in sources for end in ("Min", "Max")]
    probe.add("Concat", *(probe.add("Unsqueeze", end, [0]) for end in ends), axis=0, name="ends")
    session = open_session(probe.serialized())
    found = np.array([session.run(None, batch)[0] for batch in samples]).reshape(-1, len(sources), 2)
    lowest, highest = found[..., 0].min(0, initial=0), found[..., 1].max(0, initial=0)
    return dict(zip(sources, zip(lowest.tolist(), highest.tolist(), strict=True), strict=True))
