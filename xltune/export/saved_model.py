"""A SavedModel that takes token ids in the family's record layout, of any batch size and length."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from xltune.model.trained import Trained
from xltune.modeling.ops.mode import Mode
from xltune.processors import files


def write_saved_model(path: str, trained: Trained, values: Mapping[str, np.ndarray]) -> None:
    model = trained.model
    layout, kind = model.backbone.family.layout, model.task.rules
    module = tf.Module()
    module.weights = [tf.Variable(value, name=name, trainable=False) for name, value in values.items()]
    mask_dtype = tf.float32 if np.dtype(layout.mask_dtype).kind == "f" else tf.int32

    def serve(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> dict[str, tf.Tensor]:
        real = tf.cast(tf.equal(input_mask, layout.mask_of_real), tf.int32)
        real_first = tf.argsort(-real, stable=True)
        batch = {
            "input_ids": tf.gather(input_ids * real, real_first, batch_dims=1),
            "segment_ids": tf.gather(segment_ids * real, real_first, batch_dims=1),
            "lengths": tf.maximum(tf.reduce_sum(real, 1), 1),
        }
        weights = {name: variable.read_value() for name, variable in zip(values, module.weights, strict=True)}
        outputs = model.network.forward(weights, batch, Mode())
        served = {"logits": outputs["logits"], "embedding": outputs["pooled"]}
        if (probabilities := kind.activation(tf, outputs["logits"])) is not None:
            served["probabilities"] = probabilities
        return served

    inputs = {"input_ids": tf.int32, "input_mask": mask_dtype, "segment_ids": tf.int32}
    signature = [tf.TensorSpec([None, None], dtype, name) for name, dtype in inputs.items()]
    module.serve = tf.function(serve, input_signature=signature, autograph=False)
    tf.saved_model.save(module, path, module.serve)
    extra = files.join(path, "assets.extra")
    model.backbone.write_files(extra)
    files.write_json(
        files.join(extra, "model.json"),
        model.describe() | {"predict_threshold": trained.threshold, "rule": trained.rule.describe()},
    )
