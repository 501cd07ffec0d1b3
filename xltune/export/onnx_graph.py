"""An ONNX graph while it is built and rewritten: a list of nodes, whose constant inputs are NumPy arrays."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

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

    def serialized(self) -> bytes:
        names: dict[int, str] = {}  # by the identity of the array, so that shared weights are stored once
        constants = [value for node in self.nodes for value in node.inputs if not isinstance(value, str)]
        if (size := sum({id(value): value.nbytes for value in constants}.values())) > _MOST_BYTES:
            raise CannotExpress(f"Its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2.1. Distil a student.")
        model = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="xltune")
        model.graph.name, numbers = "classifier", itertools.count()

        def name_of(value: Value) -> str:
            if isinstance(value, str):
                return value
            if id(value) not in names:
                names[id(value)] = f"constant{next(numbers)}"
                model.graph.initializer.append(numpy_helper.from_array(value, names[id(value)]))
            return names[id(value)]

        for node in self.nodes:
            domain, _, operator = node.operator.rpartition(":")
            inputs = [name_of(value) for value in node.inputs]
            model.graph.node.append(helper.make_node(operator, inputs, node.outputs, domain=domain, **node.attributes))
        for domain in sorted({node.domain for node in model.graph.node}):
            model.opset_import.append(helper.make_opsetid(domain, _OPSETS[domain]))
        for name, dimensions in self.inputs.items():
            model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, dimensions))
        for name, shape in self.outputs.items():
            model.graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return model.SerializeToString()

    def _new_name(self) -> str:
        return f"{self.prefix}{len(self.nodes)}"

    def _append(
        self, operator: str, inputs: tuple[Any, ...], outputs: tuple[str, ...], attributes: Mapping[str, Any]
    ) -> list[str]:
        self.nodes.append(Node(operator, tuple(map(_as_value, inputs)), outputs, attributes))
        return list(outputs)


def _as_value(given: Any) -> Value:
    if isinstance(given, str):
        return given
    array = np.asarray(given)
    return array.astype({"int32": np.int64, "float64": np.float32}.get(array.dtype.name, array.dtype), copy=False)
