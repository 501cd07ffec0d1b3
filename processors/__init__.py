"""Files to examples: named tasks such as IMDB and GLUE, and any labelled table."""

from processors.corpus import Corpus, Example, Task
from processors.errors import InputError
from processors.files import Files
from processors.options import TableOptions

__all__ = ["Corpus", "Example", "Files", "InputError", "TableOptions", "Task"]
