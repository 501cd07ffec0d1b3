"""`eval_results.json` and `eval_results.txt`."""

from collections.abc import Mapping

from xltune.processors import files

SCORES = "eval_results.json"
_SCORE_LINES = "eval_results.txt"
SCORE_FILES = (SCORES, _SCORE_LINES)


def write_scores(folder: str, scores: Mapping[str, float]) -> None:
    ordered = dict(sorted(scores.items()))
    files.write_json(files.join(folder, SCORES), ordered)
    lines = (f"{name} = {value if isinstance(value, int) else round(value, 8)}\n" for name, value in ordered.items())
    files.write_text(files.join(folder, _SCORE_LINES), "".join(lines))
