"""Files to examples: named tasks such as IMDB and GLUE, and any labelled table."""

from processors.corpus import Corpus, Example, Task
from processors.errors import UserError
from processors.holdout import hold_out
from processors.inspection import data_warnings, first_examples, inspect_corpus
from processors.options import TableOptions
from processors.tables.opening import open_tables
from processors.tasks.registry import open_task, register_processor, task_named

__all__ = [
    "Corpus",
    "Example",
    "TableOptions",
    "Task",
    "UserError",
    "data_warnings",
    "first_examples",
    "hold_out",
    "inspect_corpus",
    "open_tables",
    "open_task",
    "register_processor",
    "task_named",
]
