"""The names in a portable folder, and what xltune tells its user of one. This module is not copied into it."""

from collections.abc import Mapping
from typing import Any

from xltune.processors import files

NAME = "portable"  # in an export
MODEL, TOKENIZER, DESCRIPTION = "model.onnx", "tokenizer.json", "model.json"
COPIED = ("predictor.py", "serve.py", "page.html", "score_with_beam.py", "requirements.txt")
ALL_FILES = (MODEL, TOKENIZER, DESCRIPTION, *COPIED)


def is_portable(folder: str) -> bool:
    return "model_sha256" in files.read_stamp(files.join(folder, DESCRIPTION)) if files.is_folder(folder) else False


def description_in(export: str, fingerprint: str) -> dict[str, Any]:
    """The content of an export's portable/model.json. Empty if it has none, or if it is of another model."""
    found = files.read_stamp(files.join(export, NAME, DESCRIPTION))
    return found if found.get("fingerprint") == fingerprint else {}


def summary_of(description: Mapping[str, Any]) -> str:
    """The size, the speed and the outcome of the check, from the content of model.json."""
    text, check = f"{description['precision']}, {description['megabytes']:.1f} MB", description.get("check", {})
    if check:
        text += f", {description['texts_per_second']:,.0f} texts a second without tokenising"
    if "int8" not in check:
        return text + "."
    metric, rows = check["metric"].removeprefix("eval_"), f"{check['rows']:,} dev rows"
    if check["int8"] is None or check["float32"] is None:
        return f"{text}. int8 could not be checked, since {metric} is undefined on the {rows}."
    agreement = "" if check["agreement"] is None else f", with an agreement of {check['agreement']:.3f}"
    verdict = "" if description["precision"] == "int8" else " That loses over half a point, so float32 is kept."
    scores = f"{check['int8']:.4f} in int8 and {check['float32']:.4f} in float32"
    return f"{text}. On {rows}, {metric} is {scores}{agreement}.{verdict}"
