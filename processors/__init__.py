"""Files to examples: named tasks such as IMDB and GLUE, and any labelled table."""

from xltune.processors.corpus import Corpus, Example, Task
from xltune.processors.errors import UserError
from xltune.processors.holdout import hold_out
from xltune.processors.inspection import data_warnings, first_examples, inspect_corpus
from xltune.processors.options import TableOptions
from xltune.processors.tables.table_corpus import open_tables
from xltune.processors.tasks.registry import open_task, register_processor, task_named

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
