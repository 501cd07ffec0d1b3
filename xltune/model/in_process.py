"""The predictor on TensorFlow: in this process, on one device, with none of training's machinery."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from xltune.model.text_model import Backbone, TextModel
from xltune.model.trained import Trained
from xltune.modeling.objectives.embedding import Embedder
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.protocols import InferenceModel
from xltune.modeling.specs import parameter_count
from xltune.predictor.decision import Decider, Rule
from xltune.predictor.reading import Batch
from xltune.predictor.text_predictor import TextPredictor

_INPUTS = {"input_ids": [None, None], "segment_ids": [None, None], "lengths": [None]}
_ENCODER_BATCH, _STUDENT_BATCH = 2048, 16_384  # tokens


class TensorFlowPredictor(TextPredictor):
    """It reads the weights when it is made, since their folder may change. A pickle holds the whole model."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.__setstate__(state)

    @classmethod
    def of(cls, trained: Trained, text_columns: Sequence[Sequence[str]] = (), *, knows_pairs: bool = True) -> Any:
        """Only a run says whether it was trained on pairs."""
        decision = {
            name: getattr(trained, name) for name in ("threshold", "rule", "familiarity", "table", "fingerprint")
        }
        model = {"description": trained.model.describe(), "vocabulary": trained.model.backbone.vocabulary}
        return cls(
            model | decision | {"weights": trained.weights, "text_columns": text_columns, "knows_pairs": knows_pairs}
        )

    @classmethod
    def of_encoder(cls, backbone: Backbone, weights: Mapping[str, np.ndarray]) -> Any:
        return cls({"description": backbone.describe(), "vocabulary": backbone.vocabulary, "weights": weights})

    def __getstate__(self) -> dict[str, Any]:
        return self._state | {"weights": {name: variable.numpy() for name, variable in self._variables.items()}}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        description, self._state = state["description"], {name: state[name] for name in state if name != "weights"}
        backbone = Backbone.described(description, state["vocabulary"])
        network: InferenceModel = Embedder(backbone.config)
        self._decider = self._pairs = None
        if "task" in description:
            model = TextModel.described(description, backbone)
            network, self._pairs = model.network, model.task.pairs if state["knows_pairs"] else None
            rule = state.get("rule", Rule())
            self._decider = Decider(
                kind=model.task.rules,
                labels=model.task.labels,
                threshold=model.thresholds(state["threshold"], rule),
                rule=rule,
                familiarity=state.get("familiarity"),
            )
        self.fingerprint, self._text_columns = state.get("fingerprint"), state.get("text_columns", ())
        self.table = state.get("table")
        self.title, self.megabytes = backbone.title, 4 * parameter_count(network.specs.values()) / 1e6
        self.reader = backbone.featurizer.reader
        self._batch_tokens = _STUDENT_BATCH if backbone.is_student else _ENCODER_BATCH
        variables = {name: tf.Variable(state["weights"][name], trainable=False) for name in network.specs}

        def forward(batch: Tensors) -> Tensors:
            return network.forward({name: one.read_value() for name, one in variables.items()}, batch, Mode())

        specs = {name: tf.TensorSpec(shape, tf.int32) for name, shape in _INPUTS.items()}
        self._variables, self._forward = variables, tf.function(forward, input_signature=[specs], autograph=False)

    def _run(self, batch: Batch) -> Batch:
        outputs = self._forward({name: values.astype(np.int32) for name, values in batch.items()})
        return {"embedding" if name == "pooled" else name: values.numpy() for name, values in outputs.items()}
