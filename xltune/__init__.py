"""A text classifier from one command. The names in `__all__` are the whole public API.

Importing this package does not import TensorFlow.
"""

from typing import Any

from xltune import _siblings  # noqa: F401 - must come before anything that imports them

# isort: split
from processors import Example, UserError, register_processor
from xltune.api import create_labels, load, read_results, run

__all__ = [
    "Example",
    "TextClassifier",
    "UserError",
    "create_labels",
    "load",
    "read_results",
    "register_processor",
    "run",
]


def __getattr__(name: str) -> Any:
    """scikit-learn takes a second to import, so its estimator is imported when it is first asked for."""
    if name != "TextClassifier":
        raise AttributeError(f"module 'xltune' has no attribute {name!r}")
    from xltune.text_classifier import TextClassifier

    return TextClassifier
