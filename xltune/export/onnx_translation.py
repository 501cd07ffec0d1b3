"""A model's inference graph, traced in TensorFlow and translated to ONNX. So no model is written twice.

tf2onnx is not used: see "One definition of each model" in docs/architecture.md.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from xltune.data.store import Batch
from xltune.export.onnx_graph import Graph, Value
from xltune.export.onnx_rules import PRIMITIVES, RULES
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.ops.primitives import noting_primitives
from xltune.modeling.protocols import InferenceModel
from xltune.processors.errors import CannotExpress

INPUTS = {"input_ids": ["texts", "tokens"], "segment_ids": ["texts", "tokens"], "lengths": ["texts"]}
_OUTPUTS = {"logits": "logits", "embedding": "pooled"}


class Traced:
    def __init__(self, model: InferenceModel, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = [weights[name] for name in model.specs]
        self._known: dict[str, Value] = {}  # by the names of TensorFlow's tensors

        def forward(batch: Tensors, values: list[tf.Tensor]) -> dict[str, tf.Tensor]:
            self._known |= {tensor.name: name for name, tensor in batch.items()}
            self._known |= {tensor.name: weight for tensor, weight in zip(values, self._weights, strict=True)}
            outputs = model.forward(dict(zip(model.specs, values, strict=True)), batch, Mode())
            return {name: outputs[key] for name, key in _OUTPUTS.items()}

        batch = {name: tf.TensorSpec([None] * len(dimensions), tf.int32) for name, dimensions in INPUTS.items()}
        with noting_primitives() as self._calls:
            self._function = tf.function(forward, autograph=False).get_concrete_function(
                batch, [tf.TensorSpec(weight.shape) for weight in self._weights]
            )

    def logits(self, batch: Batch) -> np.ndarray:
        """As TensorFlow computes them."""
        inputs = {name: tf.constant(batch[name], tf.int32) for name in INPUTS}
        return self._function(inputs, [tf.constant(weight) for weight in self._weights])["logits"].numpy()

    def translated(self) -> Graph:
        graph, values, outputs = Graph(INPUTS), dict(self._known), self._function.structured_outputs
        for op in self._needed(list(outputs.values())):
            if call := self._calls.get(op.outputs[0].name):
                arguments = (values[one.name] if tf.is_tensor(one) else one for one in call.arguments)
                results = PRIMITIVES[call.name](graph, *arguments)
            else:
                results = _results_of(graph, op, [values[tensor.name] for tensor in op.inputs])
            values |= zip(
                (t.name for t in op.outputs), results if isinstance(results, list) else [results], strict=False
            )
        for name, tensor in outputs.items():
            graph.add("Identity", values[tensor.name], name=name)
            graph.outputs[name] = ["texts", tensor.shape[1]]
        return graph

    def _needed(self, outputs: list[tf.Tensor]) -> list[tf.Operation]:
        """In the order in which they were traced, and without the insides of primitives."""
        needed, waiting = set(), outputs
        while waiting:
            op = waiting.pop().op
            if op.name not in needed and op.outputs[0].name not in self._known:
                needed.add(op.name)
                call = self._calls.get(op.outputs[0].name)
                waiting += filter(tf.is_tensor, call.arguments) if call else op.inputs
        return [op for op in self._function.graph.get_operations() if op.name in needed]


def _results_of(graph: Graph, op: tf.Operation, inputs: list[Value]) -> Any:
    if op.type == "Const":
        return tf.make_ndarray(op.get_attr("value"))
    if not op.type.startswith("Identity") and not any(isinstance(value, str) for value in inputs):
        return _computed(op, inputs)
    if op.type not in RULES:
        raise CannotExpress(f"The model uses TensorFlow's {op.type}, which xltune cannot write in ONNX.")
    return RULES[op.type](graph, op, *inputs)


def _computed(op: tf.Operation, inputs: list[Value]) -> list[np.ndarray]:
    """Runs an operation on constants now, such as one that reshapes a weight."""
    run, remaining = getattr(tf.raw_ops, op.type), map(tf.constant, inputs)
    names, arguments = list(inspect.signature(run).parameters), {}  # the inputs, and then the attributes
    for name, argument in zip(names, op.op_def.input_arg, strict=False):
        count = argument.number_attr and op.get_attr(argument.number_attr)
        arguments[name] = [next(remaining) for _ in range(count)] if count else next(remaining)
    arguments |= {
        attribute.name: op.get_attr(attribute.name) for attribute in op.op_def.attr if attribute.name in names
    }
    return [np.asarray(result) for result in tf.nest.flatten(run(**arguments))]
