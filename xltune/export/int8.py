"""Rewrites a float32 graph so that its large weights are int8, and its large products are computed in integers.

ONNX Runtime's own dynamic quantisation takes the range of a product's input from each batch, so a text's answer would
depend on the texts beside it. Neither form here does that. Both first move half of each input channel's size into the
kernel (Xiao et al. 2023), since a few channels are far larger than the rest.

- The fast form fixes each range beforehand, from sample texts. Only the results of GELU, whose range varies most, are
  scaled token by token.
- The careful form scales every input by token, which takes a fifth longer. Some larger encoders need it.
"""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from onnx import TensorProto

from xltune.data.store import Batch
from xltune.export.onnx_graph import Graph, Node, Value
from xltune.modeling.rounding import rounded
from xltune.predictor.onnx_predictor import open_session

Ranges = Mapping[str, np.ndarray]  # of each input [2, channels]: the lowest and the highest values, with 0 between them
FORMS = ("fast", "careful")
_PRODUCT = "com.microsoft:MatMulIntegerToFloat"
_FEWEST_WEIGHTS = 32_768  # a smaller matrix saves too little to be worth its error
_LOWEST_GELU, _STEPS_BELOW_ZERO = 0.17, 16


def has_large_weights(graph: Graph) -> bool:
    return any(_is_product(node) or _is_lookup(node) for node in graph.nodes)


def quantized(graph: Graph, ranges: Ranges, form: str) -> Graph:
    new, readers = dataclasses.replace(graph, nodes=[], prefix="q"), _readers(graph)
    gelus, contexts = (
        {node.outputs[0] for node in graph.nodes if node.operator == operator and form == "fast"}
        for operator in ("Gelu", "ConcatFromSequence")  # the second ends attention, whose channels are alike already
    )
    balances = {source: values for source, values in _balances(graph, ranges).items() if source not in gelus | contexts}

    def prepared(source: str) -> tuple[Value, ...]:
        if source in gelus:
            return _gelu_scaled_by_token(new, source)
        x = new.add("Mul", source, 1 / balances[source]) if source in balances else source
        if form == "careful":
            return _scaled_by_token(new, x)
        ends = ranges[source] / balances.get(source, 1)
        return _as_bytes(new, x, float(ends.min()), float(ends.max()))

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
                inputs[source] = prepared(source)
            if id(kernel) not in kernels:
                balanced = kernel * balances[source][:, None] if source in balances else kernel
                kernels[id(kernel)] = _rounded_kernel(balanced)
            (x, step, zero, *token_scales), (values, scales) = inputs[source], kernels[id(kernel)]
            if token_scales:
                new.add("Mul", new.add(_PRODUCT, x, values, step, scales, zero), *token_scales, name=node.outputs[0])
            else:
                bias, result = _with_bias(node, readers)
                done.add(new.add(_PRODUCT, x, values, step, scales, zero, "", bias, name=result))
        elif node.outputs[0] not in done:
            new.nodes.append(node)
    return new


def ranges_of(graph: Graph, samples: Iterable[Batch]) -> Ranges:
    """What each large product reads on these batches."""
    widths = {source: len(kernels[0]) for source, kernels in _kernels_by_input(graph).items()}
    if not widths:
        return {}
    probe = Graph(graph.inputs, {"ends": [2, sum(widths.values())]}, list(graph.nodes), "probe")
    flat = [probe.add("Flatten", source, axis=-1) for source in widths]
    ends = [probe.add("Concat", *(probe.add(end, x, [0]) for x in flat), axis=1) for end in ("ReduceMin", "ReduceMax")]
    probe.add("Concat", *ends, axis=0, name="ends")
    session = open_session(probe.serialized())
    found = np.concatenate([session.run(None, batch)[0] for batch in samples])
    both = np.stack([found.min(0, initial=0), found.max(0, initial=0)])
    return dict(zip(widths, np.split(both, np.cumsum(list(widths.values()))[:-1], 1), strict=True))


def _rounded_kernel(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 values, and the scale of each column.

    Without VNNI, an x86 CPU adds the products of rows 0 and 1, of 2 and 3, and so on, in 16 bits. An input is at most
    255, so that cannot overflow while two such weights add up to at most 128. The usual way, kernels of 7 bits, gives
    up more: two neighbours are seldom both large.
    """
    sums = kernel[:-1:2] + kernel[1::2]
    scales = np.maximum(np.abs(kernel).max(0), np.abs(sums).max(0, initial=0)) / np.float32(127)  # rounding may add 1
    scales[scales == 0] = 1
    return np.rint(kernel / scales).astype(np.int8), scales


def _kernels_by_input(graph: Graph) -> dict[str, list[np.ndarray]]:
    found: dict[str, list[np.ndarray]] = {}
    for node in filter(_is_product, graph.nodes):
        found.setdefault(str(node.inputs[0]), []).append(np.asarray(node.inputs[1]))
    return found


def _balances(graph: Graph, ranges: Ranges) -> dict[str, np.ndarray]:
    """What to divide each input's channels by, so that they are as large as the kernels' rows then are."""
    by_input, found = _kernels_by_input(graph), {}
    for source, kernels in by_input.items():
        sharing = [other for other, theirs in by_input.items() if theirs[0] is kernels[0]]
        of_input = np.max([np.abs(ranges[other]).max(0) for other in sharing], 0)
        of_kernel = np.max([np.abs(kernel).max(1) for kernel in kernels], 0)
        # A channel that the samples left near zero may not stay there.
        found[source] = np.sqrt(np.maximum(of_input, np.median(of_input) + 1e-6) / np.maximum(of_kernel, 1e-4))
    return found


def _readers(graph: Graph) -> dict[str, list[Node]]:
    readers: dict[str, list[Node]] = {}
    for node in graph.nodes:
        for value in (*node.inputs, *node.read_inside):
            if isinstance(value, str):
                readers.setdefault(value, []).append(node)
    return readers


def _is_large(value: Value) -> bool:
    return (
        not isinstance(value, str) and value.dtype == np.float32 and value.ndim == 2 and value.size >= _FEWEST_WEIGHTS
    )


def _is_lookup(node: Node) -> bool:
    return (
        node.operator == "Gather"
        and not node.attributes.get("axis")
        and _is_large(node.inputs[0])
        and np.shape(node.inputs[0])[1] > 4
    )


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


def _scaled_by_token(graph: Graph, source: str) -> tuple[Value, ...]:
    """As `_as_bytes`, and then what each token was divided by."""
    largest = graph.add("Max", graph.add("ReduceMax", graph.add("Abs", source), [-1]), 1e-9)
    return *_as_bytes(graph, graph.add("Div", source, largest), -128 / 127, 1.0), largest


def _gelu_scaled_by_token(graph: Graph, source: str) -> tuple[Value, ...]:
    """The same in fewer passes, for [tokens, channels] that are never far below zero."""
    step, zero = np.array(1 / (255 - _STEPS_BELOW_ZERO), np.float32), np.array(_STEPS_BELOW_ZERO, np.uint8)
    largest = graph.add("Max", graph.add("ReduceMax", source, [-1]), _LOWEST_GELU / (_STEPS_BELOW_ZERO * float(step)))
    steps = graph.add("Mul", graph.add("Reshape", largest, [-1]), step)
    zeros = graph.add("Expand", zero, graph.add("Shape", steps))
    return graph.add("QuantizeLinear", source, steps, zeros, axis=0), step, zero, largest
