"""An ONNX graph while it is built and rewritten: a list of nodes, whose constant inputs are NumPy arrays."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from xltune.processors.errors import CannotExpress

Value = str | np.ndarray  # the name of a computed value, or a constant
_IR_VERSION, _OPSETS = 9, {"": 20, "ai.onnx.ml": 3, "com.microsoft": 1}
_MOST_BYTES = 2_100_000_000  # a protocol buffer ends at 2 GiB


@dataclass(frozen=True)
class Node:
    operator: str  # with its domain, if that is not the standard one: "com.microsoft:Name"
    inputs: tuple[Value, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    read_inside: tuple[str, ...] = ()  # by the body of a loop


@dataclass
class Graph:
    """All integers are int64, since ONNX takes no other kind for shapes."""

    inputs: Mapping[str, list[str]]  # the names of each one's dimensions
    outputs: dict[str, list[str | int]] = field(default_factory=dict)  # float32, with their shapes
    nodes: list[Node] = field(default_factory=list)
    prefix: str = "v"  # of the names that it makes up

    def add(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Appends a node, and gives its result. An input may also be a Python number or list."""
        return self._append(operator, inputs, (name or self._new_name(),), attributes)[0]

    def add_with_results(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        return self._append(operator, inputs, tuple(f"{self._new_name()}_{n}" for n in range(count)), attributes)

    def loop(self, count: Value, first: Value, step: Callable[["Graph", str, str], str]) -> str:
        """Runs `step(graph, number, sequence)` so many times. It gives the next sequence of float32 values."""
        body = Graph({}, prefix=f"{self._new_name()}_")
        number, goes_on, sequence = (f"{body.prefix}{name}" for name in ("number", "goes_on", "sequence"))
        results = step(body, number, sequence), body.add("Identity", goes_on)
        constants = _Constants(body.prefix)
        nodes = [constants.node(node) for node in body.nodes]
        scalar = functools.partial(helper.make_tensor_value_info, shape=[])
        of_floats = functools.partial(helper.make_tensor_sequence_value_info, elem_type=TensorProto.FLOAT, shape=None)
        inputs = [scalar(number, TensorProto.INT64), scalar(goes_on, TensorProto.BOOL), of_floats(sequence)]
        outputs = [scalar(results[1], TensorProto.BOOL), of_floats(results[0])]
        proto = helper.make_graph(nodes, body.prefix, inputs, outputs)
        constants.store_in(proto)
        read = tuple(value for node in body.nodes for value in node.inputs if isinstance(value, str))
        self.nodes.append(
            Node("Loop", (count, np.array(True), first), (name := self._new_name(),), {"body": proto}, read)
        )
        return name

    def serialized(self) -> bytes:
        constants = _Constants("")
        model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="xltune")
        model.graph.name = "classifier"
        model.graph.node.extend(map(constants.node, self.nodes))
        if (size := constants.size) > _MOST_BYTES:
            raise CannotExpress(f"Its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2.1. Distil a student.")
        constants.store_in(model.graph)
        model.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in _OPSETS.items())
        for name, dimensions in self.inputs.items():
            model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, dimensions))
        for name, shape in self.outputs.items():
            model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return model.SerializeToString()

    def _new_name(self) -> str:
        return f"{self.prefix}{len(self.nodes)}"

    def _append(
        self, operator: str, inputs: tuple[Any, ...], outputs: tuple[str, ...], attributes: Mapping[str, Any]
    ) -> list[str]:
        self.nodes.append(Node(operator, tuple(map(_as_value, inputs)), outputs, attributes))
        return list(outputs)


class _Constants:
    """Names the arrays that nodes read, by their identity, so that shared weights are stored once."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._named: dict[int, tuple[np.ndarray, str]] = {}

    @property
    def size(self) -> int:
        return sum(array.nbytes for array, _ in self._named.values())

    def node(self, node: Node) -> onnx.NodeProto:
        domain, _, operator = node.operator.rpartition(":")
        inputs = [value if isinstance(value, str) else self._name(value) for value in node.inputs]
        return helper.make_node(operator, inputs, node.outputs, domain=domain, **node.attributes)

    def store_in(self, graph: onnx.GraphProto) -> None:
        for array, name in self._named.values():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.initializer.add(name=name, data_type=kind, dims=array.shape, raw_data=array.tobytes())

    def _name(self, array: np.ndarray) -> str:
        return self._named.setdefault(id(array), (array, f"{self._prefix}constant{len(self._named)}"))[1]


def _as_value(given: Any) -> Value:
    if isinstance(given, str):
        return given
    array = np.asarray(given)
    return array.astype({"int32": np.int64, "float64": np.float32}.get(array.dtype.name, array.dtype), copy=False)
