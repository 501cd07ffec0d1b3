"""A run's finished model on ONNX Runtime, which answers without TensorFlow. `export/onnx_beside.py` writes its files.

They are a portable folder's, under names of their own, except that the graph has no weights: it points at the bytes of
the checkpoint beside it.
"""

import copy
import dataclasses
import logging
import math
from collections.abc import Iterable, Mapping

import numpy as np

from xltune.predictor.onnx_predictor import DESCRIPTION, MODEL, TOKENIZER, Predictor, checksums_of
from xltune.predictor.reading import Batch, Item
from xltune.processors import UserError, files
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import RECORD, answers_fingerprint

log = logging.getLogger("xltune")

# A model's own vocabulary may be called tokenizer.json, and a model.json marks a portable folder.
STORED_AS = {DESCRIPTION: "onnx_model.json", TOKENIZER: "onnx_tokenizer.json", MODEL: MODEL}
ONNX_FILES = list(STORED_AS.values())


class OnnxModel(Predictor):
    """It holds the bytes of its files, since a later call may replace them. Users' pickles name this class."""

    def for_call(self, threshold: float, min_confidence: float | None) -> "OnnxModel":
        """For rows that the reader of tables has checked, with that call's cut-off. `threshold` is the model's own."""
        model = copy.copy(self)
        model._pairs = None
        if min_confidence is not None:
            rule = dataclasses.replace(self.decider.rule, min_confidence=min_confidence)
            model._decider = dataclasses.replace(self.decider, rule=rule)
            model.table = self.table and self.table.with_min_confidence(min_confidence)
            model.fingerprint = answers_fingerprint(
                self.description["logits_fingerprint"], threshold, rule, self.decider.familiarity, model.table
            )
        return model

    def outputs_for_answers(self, items: Iterable[Item]) -> Batch:
        """What `TableModel.answers` takes."""
        names = ["embedding"] * bool(self.decider.familiarity) + ["further"] * bool(self.table and self.table.further)
        return self._outputs(self.items(items), "logits", *names)

    def __copy__(self) -> "OnnxModel":
        """With the same session, where a pickle would start another."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _linked(self, contents: Mapping[str, bytes]) -> Batch:
        weights = self.description["weights"]
        return linked_weights(contents[weights["file"]], weights["tensors"])


def linked_weights(data: bytes, tensors: Mapping[str, Mapping]) -> Batch:
    """Views of a checkpoint's data file, by the `offset` and `shape` of each."""
    return {
        name: np.frombuffer(data, "<f4", math.prod(one["shape"]), one["offset"]).reshape(one["shape"])
        for name, one in tensors.items()
    }


def open_onnx_model(path: str) -> OnnxModel | None:
    """Of a run, or of its `model/`. None if it has none that is whole: TensorFlow then answers, or names the fault."""
    if not files.is_folder(path):
        return None
    folder = (run := RunFolder(path)).finished or run
    description = files.read_stamp(folder.file(STORED_AS[DESCRIPTION]))
    if not (folder.record and description.get("record_sha256") == files.checksum(folder.file(RECORD))):
        return None  # run.json may be edited by hand, and then has the last word
    names = {name: STORED_AS.get(name, files.name_of(name)) for name in (DESCRIPTION, *checksums_of(description))}
    try:
        model = OnnxModel.from_contents({name: files.read_bytes(folder.file(own)) for name, own in names.items()})
    except UserError:
        log.warning("A file of %s is missing or has changed, so it cannot answer through ONNX Runtime.", folder.path)
        return None
    assert isinstance(model, OnnxModel)
    return model
