"""Recognises by their content the files of programs that kept no list: xltune 0.1 and the original scripts.

A new output needs no entry here, since it is listed when it is written.
"""

import re
from typing import NamedTuple

from processors import files

_START_BYTES = 1 << 16  # enough for a whole record


class _Kind(NamedTuple):
    name: str  # a regular expression
    start: bytes  # one that the file's first bytes match
    beside: tuple[str, ...] = ()  # where others write such files too, one of these kinds must be in the folder


_RECORDS = rb".{4}\0{4}.{4}\n"  # a length, its checksum, and the start of a tf.train.Example
_NUMBER = rb"[-+.\deinfa]+"
_VOCABULARY = r"(vocab\.txt|spiece\.model)"
_CHECKPOINT = r"\.(index|meta|data-\d{5}-of-\d{5})"
_KINDS = {
    "record": _Kind(r"run\.json", rb'(?=.*"format": \d).*"vocabulary_sha256"'),
    "index": _Kind(r"model\.ckpt-\d+\.index", b""),
    "state": _Kind(r"checkpoint", rb'model_checkpoint_path: "[^"]*model\.ckpt-\d+"', ("index",)),
    "checkpoint": _Kind(r"model\.ckpt-\d+" + _CHECKPOINT, b"", ("record", "state")),
    "pretrained checkpoint": _Kind(r"bert_model\.ckpt" + _CHECKPOINT, b"", ("record",)),
    "config": _Kind(r"(bert|xlnet)_config\.json", rb'.*"gelu_form"', ("record", "manifest")),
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
    "table": _Kind(r"embed_table\.npy", rb"\x93NUMPY", ("dumped records",)),
}
# Each export's folder: the file that shows who wrote it, what that file holds, and the files that come with it.
_EXPORTS = {
    "saved_model": (
        "assets.extra/model.json",
        rb'.*"vocabulary_sha256"',
        rf"(saved_model|fingerprint)\.pb|variables/variables{_CHECKPOINT}"
        rf"|assets\.extra/({_VOCABULARY}|(model|bert_config|xlnet_config)\.json)",
    ),
    "huggingface": (
        "tokenizer_config.json",
        rb'(?!.*"(added_tokens_decoder|backend)")(?=.*"PreTrainedTokenizerFast").*"split_special_tokens"',
        rf"(config|tokenizer|tokenizer_config)\.json|model\.safetensors|{_VOCABULARY}",
    ),
}


def is_bookkeeping(folder: str, name: str) -> bool:
    """`run.json` and TensorFlow's `checkpoint` stay the run's own when they are edited by hand."""
    if name == "checkpoint":
        return _is(_KINDS["state"], folder, name) and any(_is(_KINDS["index"], folder, n) for n in _files_in(folder))
    return _is(_KINDS["record"], folder, name)


def written_earlier(folder: str) -> list[str]:
    """Paths relative to the folder."""
    names = _files_in(folder)
    found = {title: [name for name in names if _is(kind, folder, name)] for title, kind in _KINDS.items()}
    known = [
        name
        for title, kind in _KINDS.items()
        if not kind.beside or any(found[other] for other in kind.beside)
        for name in found[title]
    ]
    # A cache that has a stamp is not an original's.
    known = [name for name in known if f"{name}.json" not in found["stamp"] or name in found["cache"]]
    for record in found["record"] + found["manifest"]:
        checksum = files.read_stamp(files.join(folder, record)).get("model", {}).get("vocabulary_sha256")
        vocabularies = (name for name in names if re.fullmatch(_VOCABULARY, name))
        known += [name for name in vocabularies if files.checksum(files.join(folder, name)) == checksum]
    for export, (sign, start, members) in _EXPORTS.items():
        inside = files.files_under(folder, export)
        if f"{export}/{sign}" in inside and _is(_Kind(".*", start), folder, f"{export}/{sign}"):
            known += [name for name in inside if re.fullmatch(f"{export}/({members})", name)]
    return sorted({name for name in known if files.is_plain_file(files.join(folder, name))})


def _files_in(folder: str) -> list[str]:
    return [name for name in files.names_in(folder) if not name.startswith(".")]


def _is(kind: _Kind, folder: str, name: str) -> bool:
    path = files.join(folder, name)
    if not re.fullmatch(kind.name, name) or not files.is_plain_file(path):
        return False
    return bool(re.match(kind.start, files.read_bytes(path, _START_BYTES), re.DOTALL))
