"""The students. A new student is one module here and one entry in `STUDENTS`.

A transformer student is not here: it is an encoder of its teacher's family, with fewer layers.

The registry names classes and does not import them, so that flags can be read without TensorFlow.
"""

import pkgutil
from typing import Any

STUDENTS = {
    "bilstm": "xltune.modeling.students.bilstm:BiLSTM",
    "cnn": "xltune.modeling.students.cnn:CNN",
    "ngram": "xltune.modeling.students.ngram:NGram",
}


def student_config(*, architecture: str, **fields: Any) -> Any:
    """The `Student` of that name, with the given sizes and options."""
    return pkgutil.resolve_name(STUDENTS[architecture])(architecture=architecture, **fields)
