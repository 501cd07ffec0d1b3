"""Checkpoints in and out: TF1 and Hugging Face weights, with their configs and vocabularies."""

from modeling.checkpoints.config_files import describe
from modeling.checkpoints.export import write_huggingface
from modeling.checkpoints.pretrained import Pretrained, locate
from modeling.checkpoints.tf1 import read_checkpoint
from modeling.checkpoints.weights import Weights

__all__ = ["Pretrained", "Weights", "describe", "locate", "read_checkpoint", "write_huggingface"]
