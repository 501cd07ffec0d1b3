"""Texts in, answers out. A portable folder holds a copy of this package, so it imports nothing else of xltune.

from predictor import Predictor
model = Predictor("path/to/portable")
model.predict(["my card has not arrived"])
"""

from .onnx_predictor import Predictor

__all__ = ["Predictor"]
