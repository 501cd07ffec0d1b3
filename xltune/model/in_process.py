"""A model that answers texts in this process, on one device, with none of training's machinery."""

from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf

from xltune.data.batching import USUAL_LENGTH, Padding, SortedBatches, in_chunks, in_input_order
from xltune.data.cache import encode
from xltune.data.store import Store
from xltune.explanation import Parts
from xltune.model.text_model import Backbone
from xltune.modeling.ops.layers import Tensors
from xltune.modeling.ops.mode import Mode
from xltune.modeling.protocols import InferenceModel
from xltune.processors import Example
from xltune.processors.rows import cell_text

_CHUNK, _CHUNK_TOKENS = 8192, 8192 * USUAL_LENGTH  # the most that are tokenised, and sorted by length, together
_INPUTS = {"input_ids": [None, None], "segment_ids": [None, None], "lengths": [None]}


def store_of(items: Iterable[Parts], backbone: Backbone) -> Store:
    """The tokens of texts that come from no file. They are read as a table's cells would be."""
    examples = (Example("", cell_text(a), cell_text(b[0]) if b else None) for a, *b in items)
    return Store((encode(chunk, backbone.featurizer)[0] for chunk in in_chunks(examples)), "the texts")


class Runner:
    def __init__(self, backbone: Backbone, network: InferenceModel, weights: Mapping[str, np.ndarray]) -> None:
        """It reads the weights now, since their folder may change."""
        self.backbone = backbone
        variables = self._variables = {name: tf.Variable(weights[name], trainable=False) for name in network.specs}

        def forward(batch: Tensors) -> Tensors:
            return network.forward({name: one.read_value() for name, one in variables.items()}, batch, Mode())

        specs = {name: tf.TensorSpec(shape, tf.int32) for name, shape in _INPUTS.items()}
        self._forward = tf.function(forward, input_signature=[specs], autograph=False)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self._variables.items()}

    def outputs(self, items: Iterable[Parts], key: str = "logits") -> list[np.ndarray]:
        """One output for each item, in chunks."""
        backbone, parts = self.backbone, []
        size, row_length = 256 if backbone.is_student else 32, min(backbone.max_seq_length, USUAL_LENGTH)
        for chunk in in_chunks(items, max(1, min(_CHUNK, _CHUNK_TOKENS // backbone.record_length))):
            store = store_of(chunk, backbone)
            batches = SortedBatches(store, size=size, padding=Padding(), row_length=row_length).batches()
            results = (batch | {key: self._forward({n: batch[n] for n in _INPUTS})[key].numpy()} for batch in batches)
            parts.append(in_input_order(results, len(store), [key])[key])
        return parts

    def logits(self, items: Iterable[Parts]) -> np.ndarray:
        """Of one item or more."""
        return np.concatenate(self.outputs(items))
