"""Fine-tune XLNet and BERT, and distil them. The names in `__all__` are the whole public API.

Importing this package does not import TensorFlow.
"""

from xltune import _siblings  # noqa: F401 - must come before anything that imports them

# isort: split
from processors import Example, UserError, register_processor
from xltune.api import create_labels, load, read_results, run

__all__ = ["Example", "UserError", "create_labels", "load", "read_results", "register_processor", "run"]
