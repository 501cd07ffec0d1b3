"""Checkpoints in and out: TF1 and Hugging Face weights, with their configs and vocabularies."""

from xltune.modeling.checkpoints.config_files import config_file_content
from xltune.modeling.checkpoints.for_transformers import write_huggingface
from xltune.modeling.checkpoints.pretrained import Pretrained, locate, own_pooling_of
from xltune.modeling.checkpoints.sentence_transformers import OwnPooling
from xltune.modeling.checkpoints.tf1 import read_checkpoint
from xltune.modeling.checkpoints.weights import Weights

__all__ = [
    "OwnPooling",
    "Pretrained",
    "Weights",
    "config_file_content",
    "locate",
    "own_pooling_of",
    "read_checkpoint",
    "write_huggingface",
]
