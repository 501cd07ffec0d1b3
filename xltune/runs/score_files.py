"""`eval_results.json` and `eval_results.txt`."""

from collections.abc import Mapping
from typing import Any

from xltune.processors import files

SCORES = "eval_results.json"
FOLDS = "folds.json"
_SCORE_LINES = "eval_results.txt"
SCORE_FILES = (SCORES, _SCORE_LINES)


def write_scores(folder: str, scores: Mapping[str, Any]) -> None:
    """The text file is the original scripts', whose readers expect a number on each line."""
    ordered = dict(sorted(scores.items()))
    files.write_json(files.join(folder, SCORES), ordered)
    numbers = {name: value for name, value in ordered.items() if not isinstance(value, list | str | dict)}
    lines = (f"{name} = {round(value, 8)}\n" for name, value in numbers.items())
    files.write_text(files.join(folder, _SCORE_LINES), "".join(lines))
