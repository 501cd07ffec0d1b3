"""Recognises by their content the files of programs that kept no list: xltune 0.1 and the original scripts.

Later files are listed when they are written. Those of a run folder are here too, as `cp out/*` leaves its list behind.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from xltune.processors import files

_START_BYTES = 1 << 16  # enough for a whole record


class _Kind(NamedTuple):
    name: str  # a regular expression
    start: bytes  # one that the file's first bytes match
    beside: tuple[str, ...] = ()  # where others write such files too, one of these kinds must be in the folder


_RECORDS = rb".{4}\0{4}.{4}\n"  # a length, its checksum, and the start of a tf.train.Example
_BINARY = rb".*\0"
_NUMBER = rb"[-+.\deinfa]+"
_VOCABULARY = r"(vocab\.txt|spiece\.model|tokenizer\.json)"
_CONFIG = r"[\w-]+_config\.json"
_CHECKPOINT = r"\.(index|meta|data-\d{5}-of-\d{5})"
_KINDS = {
    "record": _Kind(r"run\.json", rb'(?=.*"format": \d).*"vocabulary_sha256"'),
    "index": _Kind(r"model\.ckpt-\d+\.index", _BINARY),
    "state": _Kind(r"checkpoint", rb'model_checkpoint_path: "[^"]*model\.ckpt-\d+"', ("index",)),
    "checkpoint": _Kind(r"model\.ckpt-\d+" + _CHECKPOINT, _BINARY, ("record", "state")),
    "pretrained checkpoint": _Kind(r"bert_model\.ckpt" + _CHECKPOINT, _BINARY, ("record",)),
    "config": _Kind(_CONFIG, rb'.*"gelu_form"', ("record", "manifest")),
    "trained rows": _Kind(r"trained_rows\.npy", rb"\x93NUMPY", ("record",)),
    "n-grams": _Kind(r"ngrams\.npz", rb"PK.*ngrams/tokens", ("record",)),
    "chosen flags": _Kind(r"auto\.json", rb'\{\s+"format": \d+,\s+"asked"'),
    "baselines": _Kind(r"baselines\.json", rb'\{\s+"data": "[0-9a-f]{64}"'),
    "stamp": _Kind(r".*\.tf_record\.json", rb'\{"format": \d+, "fingerprint"'),
    "cache": _Kind(r".*\.tf_record", _RECORDS + rb".*(example_index|masked_lm_ids)", ("stamp",)),
    "XLNet's cache": _Kind(r".*\.len-\d+\.(train|\w+\.eval|\w+\.predict)\.tf_record", _RECORDS + rb".*is_real_example"),
    "BERT's cache": _Kind(
        r"(train|eval|predict)\.tf_record", _RECORDS + rb".*is_real_example", ("state", "score lines", "probabilities")
    ),
    "score lines": _Kind(r"eval_results\.txt", rb"(?=.*global_step = )(\w+ = \S+\r?\n)+\Z"),
    "scores": _Kind(r"eval_results\.json", rb'\{\n.*"global_step"', ("score lines",)),
    "all scores": _Kind(r"eval_all_results\.json", rb'\[\s+\{\s+"global_step"', ("score lines",)),
    "report": _Kind(r"report\.html", rb"\s*<!DOCTYPE html>.* xltune report</title>"),
    "comparison": _Kind(r"comparison\.json", rb'\{\s+"teacher": "[0-9a-f]{64}"'),
    "predictions": _Kind(r"predictions\.csv", rb"id,prediction[,\n]", ("probabilities", "logits")),
    "probabilities": _Kind(
        r"test_results\.tsv", _NUMBER + rb"[\t\r\n][-+.\deinfa\s]*\Z", ("predictions", "BERT's cache")
    ),
    "answers": _Kind(r".*\.tsv", rb"index\tprediction\r?\n", ("logits",)),
    "logits": _Kind(r".*\.logits\.json", rb"\[\s+\[\s*" + _NUMBER, ("answers",)),
    "manifest": _Kind(r"manifest\.json", rb'\{\s+"format": \d+,\s+"labels"'),
    "dumped records": _Kind(
        r"(train_res|valid_res|embed_table)\.tfrecord", _RECORDS + rb".*(logit|token_id)", ("manifest", "table")
    ),
    "dumped texts": _Kind(r"dumped_texts\.jsonl", rb'\{"split": "\w+", "example_index": 0', ("manifest",)),
    "table": _Kind(r"embed_table\.npy", rb"\x93NUMPY", ("dumped records",)),
}
_EXPORTED_KINDS = {
    "served model": _Kind(r"saved_model/assets\.extra/model\.json", rb'.*"vocabulary_sha256"'),
    "served config": _Kind(rf"saved_model/assets\.extra/{_CONFIG}", rb'.*"gelu_form"', ("served model",)),
    "graph": _Kind(r"saved_model/(saved_model|fingerprint)\.pb", rb"\x08", ("served model",)),
    "variables": _Kind(r"saved_model/variables/variables" + _CHECKPOINT, _BINARY, ("served model",)),
    "options": _Kind(
        r"huggingface/tokenizer_config\.json",
        rb'\{\s+"tokenizer_class": "PreTrainedTokenizerFast".*"split_special_tokens"',  # Transformers sorts the keys
    ),
    "config": _Kind(r"huggingface/config\.json", rb'(?!.*"transformers_version").*"model_type"', ("options",)),
    "tokenizer": _Kind(r"huggingface/tokenizer\.json", rb'\{.*"added_tokens"', ("options",)),
    "weights": _Kind(r"huggingface/model\.safetensors", rb'.{8}\{"', ("options",)),
    "vocabulary": _Kind(
        rf"(huggingface|saved_model/assets\.extra)/{_VOCABULARY}", rb".*(\[UNK\]|<unk>)", ("options", "served model")
    ),
}


def is_bookkeeping(folder: str, name: str) -> bool:
    """`run.json` and TensorFlow's `checkpoint` stay the run's own when they are edited by hand."""
    if name == "checkpoint":
        indexes = (other for other in files.names_in(folder) if _is(_KINDS["index"], folder, other))
        return _is(_KINDS["state"], folder, name) and any(indexes)
    return _is(_KINDS["record"], folder, name)


def written_earlier(folder: str) -> list[str]:
    """Paths relative to the folder."""
    names = files.names_in(folder)
    exported = [name for export in ("saved_model", "huggingface") for name in files.files_under(folder, export)]
    found = _sorted_into(_KINDS, folder, names)
    known = {
        name for kind in (*found.values(), *_sorted_into(_EXPORTED_KINDS, folder, exported).values()) for name in kind
    }
    known -= {stamp.removesuffix(".json") for stamp in found["stamp"]} - set(found["cache"])  # so not an original's
    for record in found["record"] + found["manifest"]:
        content = files.read_stamp(files.join(folder, record))
        vocabulary = content.get("model", {}).get("vocabulary_sha256")
        checksums = content.get("checksums", {}) | {n: vocabulary for n in names if re.fullmatch(_VOCABULARY, n)}
        for name, checksum in checksums.items():
            path = files.join(folder, name)
            if name in names and files.is_plain_file(path) and files.checksum(path) == checksum:
                known.add(name)
            else:
                known.discard(name)
    return sorted(known)


def _sorted_into(kinds: Mapping[str, _Kind], folder: str, names: list[str]) -> dict[str, list[str]]:
    alike = {title: [name for name in names if _is(kind, folder, name)] for title, kind in kinds.items()}
    return {
        title: alike[title] if not kind.beside or any(alike[other] for other in kind.beside) else []
        for title, kind in kinds.items()
    }


def _is(kind: _Kind, folder: str, name: str) -> bool:
    path = files.join(folder, name)
    if not re.fullmatch(kind.name, name) or not files.is_plain_file(path):
        return False
    return bool(re.match(kind.start, files.read_bytes(path, _START_BYTES), re.DOTALL))
