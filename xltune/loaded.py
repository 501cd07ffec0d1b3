"""What `xltune.load` gives for a model that runs on TensorFlow. Users' pickles name this module."""

import logging

from xltune.model.in_process import TensorFlowPredictor
from xltune.model.model_folder import classifier_of, open_folder, warn_if_unfinished
from xltune.model.opening import with_own_pooling
from xltune.model.warm_start import encoder_weights, no_trained_head
from xltune.modeling.objectives.embedding import Embedder
from xltune.processors import files
from xltune.runs.outdated import outdated_results
from xltune.runs.run_folder import RunFolder
from xltune.runs.run_record import text_columns

log = logging.getLogger("xltune")


class LoadedModel(TensorFlowPredictor):
    @classmethod
    def at(cls, folder: str, revision: str | None) -> "LoadedModel":
        origin = open_folder(folder, revision)
        if trained := classifier_of(origin):
            warn_if_unfinished(trained, origin.record)
            for sentence in outdated_results(RunFolder(files.folder_of(files.without_end_separator(folder))), folder):
                log.warning(sentence)  # an export may lie in a run that has moved on
            columns = text_columns(origin.record.columns if origin.record else {})
            return cls.of(trained, columns, knows_pairs=bool(origin.head))
        if not origin.weights:
            raise no_trained_head(origin)
        backbone = with_own_pooling(origin.backbone)
        return cls.of_encoder(backbone, encoder_weights(Embedder(backbone.config).specs, origin.weights))
