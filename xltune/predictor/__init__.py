"""Texts in, answers out. A portable folder holds a copy of this package, so it imports nothing else of xltune.

from predictor import Predictor
model = Predictor("path/to/portable")
model.predict(["my card has not arrived"])
"""

import os

from .onnx_predictor import Predictor

__all__ = ["Predictor"]

# ONNX Runtime reports its use to Microsoft, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
