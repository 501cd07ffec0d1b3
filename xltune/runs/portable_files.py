"""What xltune itself needs to know of a portable folder."""

from collections.abc import Mapping
from typing import Any

from xltune.predictor.familiarity import FAMILIARITY
from xltune.predictor.onnx_predictor import DESCRIPTION, MODEL, TOKENIZER, Predictor, checksums_of
from xltune.predictor.table_model import TABLE_MODEL
from xltune.processors import files

NAME = "portable"  # in an export
DATA = (DESCRIPTION, TOKENIZER, MODEL, FAMILIARITY, TABLE_MODEL)
TRAINING = "training.json"  # its task and columns, for --compare
PROGRAMS = ("serve.py", "score_with_beam.py", "requirements.txt", "Dockerfile")  # beside the package `predictor`


def is_portable(folder: str) -> bool:
    return "model_sha256" in files.read_stamp(files.join(folder, DESCRIPTION)) if files.is_folder(folder) else False


def open_portable(folder: str) -> Predictor:
    """With xltune's own copy of the predictor. No code is run from the folder itself."""
    if not files.is_remote(folder):
        return Predictor(folder)
    names = [DESCRIPTION, *checksums_of(files.read_json(files.join(folder, DESCRIPTION)))]
    return Predictor.from_contents({name: files.read_bytes(files.join(folder, name)) for name in names})


def description_in(export: str, logits_fingerprint: str) -> dict[str, Any]:
    """The content of an export's portable/model.json. Empty if it has none, or if it is of other weights."""
    found = files.read_stamp(files.join(export, NAME, DESCRIPTION))
    return found if found.get("logits_fingerprint", found.get("fingerprint")) == logits_fingerprint else {}


def summary_of(description: Mapping[str, Any]) -> str:
    """The size, the speed and what int8 and trimming change, from the content of model.json."""
    text = f"{description['precision']}, {description['megabytes']:.1f} MB"
    if "texts_per_second" in description:
        text += f", {description['texts_per_second']:,.0f} texts a second without tokenising"
    sentences = [f"{text}."]
    if (check := description.get("check")) and check["agreement"] is not None:
        sentences.append(f"On {check['rows']:,} texts, int8 has an agreement of {check['agreement']:.3f} with float32.")
        sentences += [] if description["precision"] == "int8" else ["That is another model, so float32 is kept."]
    if (trim := description.get("vocabulary")) and trim["agreement"] is not None:
        sentences.append(
            f"It keeps {trim['tokens']:,} tokens. "
            f"On new texts, expect an agreement of {trim['agreement']:.3f} with the run."
        )
    return " ".join(sentences)
