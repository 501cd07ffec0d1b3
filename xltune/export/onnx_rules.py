"""What each TensorFlow operation of our models, and each of `modeling.ops.primitives`, is in ONNX.

A rule takes the graph, the operation and the operation's inputs, and gives its result or a list of them. It covers
the operation as our models use it. The export compares the whole translation with TensorFlow before it is written.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from onnx import TensorProto

from xltune.export.onnx_graph import Graph, Value

Rule = Callable[..., Any]
_END = np.iinfo(np.int64).max
_TYPES = {
    "float32": TensorProto.FLOAT,
    "int32": TensorProto.INT64,
    "int64": TensorProto.INT64,
    "bool": TensorProto.BOOL,
}
_RENAMED = {
    **{name: name for name in ("Abs", "Cos", "Equal", "Erf", "Exp", "Greater", "Less", "Mul", "Neg", "Pow", "Range")},
    **{name: name for name in ("Relu", "Reshape", "Shape", "Sigmoid", "Sin", "Size", "Softmax", "Sqrt", "Sub")},
    **{name: name for name in ("Tanh", "Tile")},
    **{"AddV2": "Add", "BiasAdd": "Add", "AddN": "Sum", "RealDiv": "Div", "FloorMod": "Mod", "SelectV2": "Where"},
    **{"Maximum": "Max", "Minimum": "Min", "LogicalAnd": "And"},
    **{"LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual"},
}


def _renamed(graph: Graph, op: tf.Operation, *inputs: Value) -> str:
    return graph.add(_RENAMED[op.type], *inputs)


def _matmul(graph: Graph, op: tf.Operation, *factors: Any) -> str:
    def turned(number: int) -> Value:
        factor, rank = factors[number], op.inputs[number].shape.rank
        if not op.get_attr(("transpose_a", "transpose_b")[number] if op.type == "MatMul" else "adj_" + "xy"[number]):
            return factor
        order = [*range(rank - 2), rank - 1, rank - 2]
        return graph.add("Transpose", factor, perm=order) if isinstance(factor, str) else factor.transpose(order)

    return graph.add("MatMul", turned(0), turned(1))


def _reduce(graph: Graph, op: tf.Operation, x: Value, axes: np.ndarray) -> str:
    return graph.add(f"Reduce{op.type}", x, axes.reshape(-1), keepdims=int(op.get_attr("keep_dims")))


def _filled(graph: Graph, op: tf.Operation, shape: Value, value: Any) -> str:
    return graph.add("Expand", np.asarray(value, op.outputs[0].dtype.as_numpy_dtype), shape)


def _pack(graph: Graph, op: tf.Operation, *parts: Value) -> str:
    axis = op.get_attr("axis")
    return graph.add("Concat", *(graph.add("Unsqueeze", part, [axis]) for part in parts), axis=axis)


def _unpack(graph: Graph, op: tf.Operation, x: Value) -> list[str]:
    return [graph.add("Gather", x, number, axis=op.get_attr("axis")) for number in range(len(op.outputs))]


def _split(graph: Graph, op: tf.Operation, axis: np.ndarray, x: Value) -> list[str]:
    return graph.add_with_results(len(op.outputs), "Split", x, axis=int(axis), num_outputs=len(op.outputs))


def _split_by_sizes(graph: Graph, op: tf.Operation, x: Value, sizes: Value, axis: np.ndarray) -> list[Value]:
    count = len(op.outputs)
    return [x] if count == 1 else [*graph.add_with_results(count, "Split", x, sizes, axis=int(axis))]


def _gather(graph: Graph, op: tf.Operation, table: Value, indexes: Value, axis: np.ndarray) -> str:
    if not op.get_attr("batch_dims"):
        return graph.add("Gather", table, indexes, axis=int(axis))
    # Each row of a matrix has indexes of its own.
    picked = graph.add("GatherElements", table, graph.add("Flatten", indexes, axis=1), axis=1)
    return graph.add("Reshape", picked, graph.add("Shape", indexes))


def _slice(graph: Graph, op: tf.Operation, x: Value, begin: Value, size: Value) -> str:
    return graph.add(
        "Slice", x, begin, graph.add("Where", graph.add("Less", size, 0), _END, graph.add("Add", begin, size))
    )


def _strided_slice(graph: Graph, op: tf.Operation, x: Value, begin: Value, end: Value, strides: np.ndarray) -> Value:
    """Python's indexing. Each entry between the brackets is a range, a number, None or an ellipsis."""

    def entries_with(mask: str) -> list[int]:
        return [entry for entry in range(len(strides)) if op.get_attr(f"{mask}_mask") >> entry & 1]

    def bound(values: Any, entry: Any) -> Value:
        return graph.add("Gather", values, entry) if isinstance(values, str) else values[entry]

    new, numbers, ellipsis = map(entries_with, ("new_axis", "shrink_axis", "ellipsis"))
    axis = 0  # in the result; `old_axis` is the same one in `x`, which gets its new axes only at the end
    new_axes: list[int] = []
    for entry in range(len(strides)):
        old_axis = axis - len(new_axes)
        if entry in numbers:
            x = graph.add("Gather", x, bound(begin, entry), axis=old_axis)
        elif entry in ellipsis:
            axis += op.inputs[0].shape.rank - (len(strides) - len(new) - 1)
        else:
            from_start, to_end = entry in entries_with("begin"), entry in entries_with("end")
            if entry in new:
                new_axes.append(axis)
            elif not (from_start and to_end and strides[entry] == 1):
                first, last = [0] if from_start else bound(begin, [entry]), [_END] if to_end else bound(end, [entry])
                x = graph.add("Slice", x, first, last, [old_axis], strides[[entry]])
            axis += 1
    return graph.add("Unsqueeze", x, new_axes) if new_axes else x


def _roll(graph: Graph, op: tf.Operation, x: Value, shift: np.ndarray, axis: np.ndarray) -> str:
    cut = graph.add("Mod", [-int(shift)], graph.add("Gather", graph.add("Shape", x), [int(axis)]))
    parts = (graph.add("Slice", x, first, last, [int(axis)]) for first, last in ((cut, [_END]), ([0], cut)))
    return graph.add("Concat", *parts, axis=int(axis))


def _one_hot(graph: Graph, op: tf.Operation, indexes: Value, depth: np.ndarray, on: Value, off: Value) -> str:
    return graph.add("Where", graph.add("Equal", graph.add("Unsqueeze", indexes, [-1]), np.arange(int(depth))), on, off)


def _inverse_permutation(graph: Graph, op: tf.Operation, order: Value) -> str:
    return graph.add("ScatterElements", order, order, graph.add("Range", 0, graph.add("Size", order), 1))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_RENAMED, _renamed),
    **dict.fromkeys(("MatMul", "BatchMatMulV2"), _matmul),
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _reduce),
    "Identity": lambda graph, op, *inputs: list(inputs),
    **dict.fromkeys(("Pad", "PadV2"), lambda graph, op, x, pads, *fill: graph.add("Pad", x, pads.T.ravel(), *fill)),
    "Cast": lambda graph, op, x: graph.add("Cast", x, to=_TYPES[op.outputs[0].dtype.name]),
    "Square": lambda graph, op, x: graph.add("Mul", x, x),
    "Rsqrt": lambda graph, op, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "FloorDiv": lambda graph, op, x, y: graph.add("Div", graph.add("Sub", x, graph.add("Mod", x, y)), y),
    "Einsum": lambda graph, op, *inputs: graph.add("Einsum", *inputs, equation=op.get_attr("equation")),
    "Cumsum": lambda graph, op, x, axis: graph.add("CumSum", x, axis, exclusive=int(op.get_attr("exclusive"))),
    "Transpose": lambda graph, op, x, order: graph.add("Transpose", x, perm=order.tolist()),
    "ExpandDims": lambda graph, op, x, axis: graph.add("Unsqueeze", x, axis.reshape(-1)),
    "ConcatV2": lambda graph, op, *inputs: graph.add("Concat", *inputs[:-1], axis=int(inputs[-1])),
    "Fill": _filled,
    "ZerosLike": lambda graph, op, x: _filled(graph, op, graph.add("Shape", x), 0),
    "OnesLike": lambda graph, op, x: _filled(graph, op, graph.add("Shape", x), 1),
    "Where": lambda graph, op, x: graph.add("Transpose", graph.add("NonZero", x)),
    "TopKV2": lambda graph, op, x, count: graph.add_with_results(2, "TopK", x, graph.add("Reshape", count, [1])),
    "ReverseSequence": lambda graph, op, x, lengths: graph.add(
        "ReverseSequence", x, lengths, time_axis=op.get_attr("seq_dim"), batch_axis=op.get_attr("batch_dim")
    ),
    "Pack": _pack,
    "Unpack": _unpack,
    "Split": _split,
    "SplitV": _split_by_sizes,
    "GatherV2": _gather,
    "Slice": _slice,
    "StridedSlice": _strided_slice,
    "Roll": _roll,
    "OneHot": _one_hot,
    "InvertPermutation": _inverse_permutation,
}


def _gelu(graph: Graph, x: Value, *, form: str) -> str:
    return graph.add("Gelu", x, approximate=form)


def _lstm(graph: Graph, gates: Value, recurrent: np.ndarray) -> str:
    """The inputs' share of the gates is already computed, so ONNX's input kernel only puts them in its own order."""
    size = len(recurrent)
    order = np.arange(4 * size).reshape(4, size)[[0, 3, 1, 2]].ravel()  # input, output, forget, cell
    biases = np.repeat(np.eye(8)[2], size)  # 1 for the forget gate
    states = graph.add(
        "LSTM", gates, np.eye(4 * size)[order][None], recurrent.T[order][None], biases[None], hidden_size=size
    )
    return graph.add("Squeeze", states, [1])


def _lookup(graph: Graph, keys: Value, known: np.ndarray, padded: bool) -> str:
    """ONNX has a hash table, so it needs neither of TensorFlow's two searches."""
    rows = list(range(len(known)))
    return graph.add("ai.onnx.ml:LabelEncoder", keys, keys_int64s=known.tolist(), values_int64s=rows, default_int64=-1)


def _attention(graph: Graph, query: str, key: str, value: str, lengths: str, heads: int, width: int) -> str:
    """The flat tokens of neighbouring examples of one length are a rectangle, with nothing to pad or to mask.

    ONNX Runtime's fastest kernel takes no mask. And an example then goes through the same sums in any batch, which
    int8 needs: its rounding would turn a difference in the last bit into one in the third digit.
    """
    # Slices, since ONNX Runtime 1.20 crashes on a negative Pad that leaves nothing.
    before = graph.add("Concat", [-1], graph.add("Slice", lengths, [0], [-1]), axis=0)
    firsts = graph.add("Reshape", graph.add("NonZero", graph.add("Sub", lengths, before)), [-1, 1])  # [rectangles, 1]
    starts = graph.add("Gather", graph.add("CumSum", lengths, 0, exclusive=1), firsts)
    ends = graph.add("Concat", graph.add("Slice", starts, [1], [_END]), [[_END]], axis=0)
    sides = graph.add(
        "Pad", graph.add("Pad", graph.add("Gather", lengths, firsts), [0, 1, 0, 0], -1), [0, 0, 0, 1], width
    )

    def attend(body: Graph, number: str, contexts: str) -> str:
        start, end, shape = (body.add("Gather", table, number) for table in (starts, ends, sides))
        parts = [body.add("Reshape", body.add("Slice", x, start, end), shape) for x in (query, key, value)]
        context = body.add("com.microsoft:MultiHeadAttention", *parts, num_heads=heads)
        return body.add("SequenceInsert", contexts, body.add("Reshape", context, [-1, width]))

    contexts = graph.loop(graph.add("Size", firsts), graph.add("SequenceEmpty"), attend)
    return graph.add("ConcatFromSequence", contexts, axis=0)


# The rule for a primitive takes the graph and the arguments of the primitive's function.
PRIMITIVES: dict[str, Rule] = {
    "layer_norm": lambda graph, x, gamma, beta, epsilon: graph.add(
        "LayerNormalization", x, gamma, beta, epsilon=float(epsilon)
    ),
    "gelu_erf": functools.partial(_gelu, form="none"),
    "gelu_tanh": functools.partial(_gelu, form="tanh"),
    "attention": _attention,
    "lstm": _lstm,
    "lookup": _lookup,
}
