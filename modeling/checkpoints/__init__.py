"""Checkpoints in and out: TF1 and Hugging Face weights, with their configs and vocabularies."""

from modeling.checkpoints.config_files import config_file_content
from modeling.checkpoints.export import write_huggingface
from modeling.checkpoints.pretrained import Pretrained, locate, own_pooling_of
from modeling.checkpoints.sentence_transformers import OwnPooling
from modeling.checkpoints.tf1 import read_checkpoint
from modeling.checkpoints.weights import Weights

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
