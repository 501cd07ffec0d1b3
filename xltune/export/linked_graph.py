"""A network in ONNX whose weights stay outside the graph, so that they are neither copied nor stored again."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from xltune.export.onnx_graph import Value
from xltune.export.onnx_translation import Traced
from xltune.modeling.protocols import InferenceModel
from xltune.predictor.onnx_predictor import open_for_callers
from xltune.predictor.reading import Batch, Rows
from xltune.processors.errors import CannotExpress

_SMALL = 1024  # bytes. ONNX Runtime reads a smaller constant to work out shapes, and so wants it in the graph
_RUNTIME_ERRORS = (runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph, runtime.NotImplemented)


class LinkedGraph:
    def __init__(
        self, network: InferenceModel, weights: Batch, file: str = "weights", offsets: Mapping[str, int] | None = None
    ) -> None:
        """The graph says that each weight lies in `file`, at its offset. Raises `CannotExpress`."""
        self._traced, self.linked = Traced(network, weights), Batch()
        graph = self._traced.translated()
        names = {id(weights[name]): name for name in network.specs if weights[name].nbytes >= _SMALL}

        def by_name(value: Value) -> Value:
            if isinstance(value, str) or id(value) not in names:
                return value
            self.linked[names[id(value)]] = value
            return names[id(value)]

        graph.nodes = [dataclasses.replace(node, inputs=tuple(map(by_name, node.inputs))) for node in graph.nodes]
        model = onnx.ModelProto.FromString(graph.serialized())
        for name, values in self.linked.items():
            tensor = model.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=values.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": file, "offset": offsets[name] if offsets else 0, "length": values.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        self.content: bytes = model.SerializeToString()
        try:
            self._session, self._callers = open_for_callers(self.content, linked=self.linked)
        except _RUNTIME_ERRORS as error:
            raise CannotExpress(str(error)) from None

    def outputs(self, rows: Rows, name: str, batch_tokens: int) -> np.ndarray:
        """`logits` or `embedding`."""
        return rows.outputs(lambda one: {name: self._session.run([name], one)[0]}, batch_tokens, self._callers)[name]

    def check(self, rows: Rows) -> None:
        """Another TensorFlow may trace a model in a way that the rules misread, so both forms run on a few rows."""
        _, batch = next(rows.batches(int(rows.lengths.max()) * len(rows.lengths)))
        try:
            ours, theirs = self._session.run(["logits"], batch)[0], self._traced.logits(batch)
        except _RUNTIME_ERRORS as error:
            raise CannotExpress(str(error)) from None
        if not (gap := np.abs(ours - theirs).max()) <= 1e-3 * max(1.0, np.abs(theirs).max()):
            raise CannotExpress(f"Its outputs in ONNX differ from TensorFlow's by {gap:.3g}. Please report that.")
