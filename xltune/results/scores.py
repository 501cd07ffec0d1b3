"""`eval_results.json` and `eval_results.txt`."""

import posixpath
from collections.abc import Mapping

from processors import files


def write_scores(folder: str, scores: Mapping[str, float]) -> None:
    ordered = dict(sorted(scores.items()))
    files.write_json(posixpath.join(folder, "eval_results.json"), ordered)
    lines = (f"{name} = {value if isinstance(value, int) else round(value, 8)}\n" for name, value in ordered.items())
    files.write_text(posixpath.join(folder, "eval_results.txt"), "".join(lines))
