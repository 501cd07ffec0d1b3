"""`eval_results.json` and `eval_results.txt`."""

from collections.abc import Mapping
from typing import Any

from xltune.processors import files

SCORES = "eval_results.json"
FOLDS = "folds.json"
_SCORE_LINES = "eval_results.txt"
SCORE_FILES = (SCORES, _SCORE_LINES)


def write_scores(folder: str, scores: Mapping[str, Any]) -> None:
    ordered = dict(sorted(scores.items()))
    files.write_json(files.join(folder, SCORES), ordered)
    lines = (f"{name} = {round(value, 8) if isinstance(value, float) else value}\n" for name, value in ordered.items())
    files.write_text(files.join(folder, _SCORE_LINES), "".join(lines))
