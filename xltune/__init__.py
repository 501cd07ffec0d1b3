"""A text classifier from one command. The names in `__all__` are the whole public API.

Importing this package does not import TensorFlow.
"""

from pathlib import Path
from typing import Any

# Installed, `data`, `modeling` and `processors` lie in this package. In a checkout they lie beside it.
if not Path(__file__).with_name("processors").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

from xltune.api import create_labels, load, read_results, run
from xltune.processors import Example, UserError, register_processor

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
