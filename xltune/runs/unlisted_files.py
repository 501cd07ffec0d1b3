"""Recognises xltune's files in a folder that has no list of them.

Format 1 and the original scripts kept no list, and `cp out/*` leaves it behind, since it is hidden.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

from xltune.processors import files

_START_BYTES = 1 << 22  # enough for a whole record, and for a config with many labels


class _Kind(NamedTuple):
    name: str  # a regular expression
    start: bytes  # one that the file's first bytes match
    beside: tuple[str, ...] = ()  # where others write such files too, one of these kinds must be in the folder


_RECORDS = rb".{4}\0{4}.{4}\n"  # a length, its checksum, and the start of a tf.train.Example
_BINARY = rb".*[\0-\x08]"
_JSON = rb'[\[{]\s*["{]'
_NUMBER = rb"[-+.\deinfa]+"
_VOCABULARY = r"(vocab\.txt|spiece\.model|tokenizer\.json)"
_CHECKPOINT = r"\.(index|meta|data-\d{5}-of-\d{5})"
_KINDS = {
    # A run, a model or an export.
    "record": _Kind(r"run\.json", rb'(?=.*"format": \d).*"vocabulary_sha256"'),
    "index": _Kind(r"model\.ckpt-\d+\.index", _BINARY),
    "state": _Kind(r"checkpoint", rb'model_checkpoint_path: "[^"]*model\.ckpt-\d+"', ("index",)),
    "checkpoint": _Kind(r"model\.ckpt-\d+" + _CHECKPOINT, _BINARY, ("record", "state")),
    "arrays": _Kind(
        rf"(bert_model\.ckpt|saved_model/variables/variables){_CHECKPOINT}|saved_model/(saved_model|fingerprint)\.pb"
        r"|(portable/)?(trained_rows\.npy|(ngrams|familiarity|table_model|held_out_\w+)\.npz)|portable/model\.onnx",
        _BINARY,
        ("record",),
    ),
    "config": _Kind(
        r"(saved_model/assets\.extra/)?(?!tokenizer)[\w-]+_config\.json",
        rb'\{.*\n  "do_lower_case": ',  # released configs do not state the casing
        ("record", "manifest"),
    ),
    "descriptions": _Kind(r"(saved_model/assets\.extra|portable)/(model|tokenizer)\.json", _JSON, ("record",)),
    "training": _Kind(r"portable/training\.json", rb'\{\s+"task": \{', ("record",)),
    "description for ONNX": _Kind(r"onnx_model\.json", _JSON, ("record",)),
    "chosen flags": _Kind(r"auto\.json", rb'\{\s+"format": \d+,\s+"asked"'),
    # Caches.
    "stamp": _Kind(r".*\.tf_record\.json", rb'\{"format": \d+, "fingerprint"'),
    "cache": _Kind(r".*\.tf_record", _RECORDS + rb".*(example_index|masked_lm_ids|logit)", ("stamp",)),
    "XLNet's cache": _Kind(r".*\.len-\d+\.(train|\w+\.eval|\w+\.predict)\.tf_record", _RECORDS + rb".*is_real_example"),
    "BERT's cache": _Kind(
        r"(train|eval|predict)\.tf_record", _RECORDS + rb".*is_real_example", ("state", "score lines", "probabilities")
    ),
    # Scores and predictions.
    "score lines": _Kind(r"eval_results\.txt", rb"(?=.*global_step = )(\w+ = \S+\r?\n)+\Z"),
    "scores": _Kind(r"eval_results\.json", rb'\{\n.*"global_step"', ("score lines",)),
    "all scores": _Kind(r"eval_all_results\.json", rb'\[\s+\{\s+"global_step"', ("score lines",)),
    "baselines": _Kind(r"baselines\.json", rb'\{\s+"data": "[0-9a-f]{64}"'),
    "folds": _Kind(r"folds\.json", rb'\{\s+"metric": "eval_.*"deviation"'),
    "sides": _Kind(r"split\.csv", rb"id,side,fold\n", ("record",)),
    "findings": _Kind(r"table_findings\.json", rb'\{\s+"leaks": \['),
    "drift": _Kind(r"drift\.json", rb'\{\s+"drifted": \w+,\s+"rows"'),
    "changed rows": _Kind(r"changed_rows\.csv", rb"id,text,[^\n]*label,[^\n]*,change\n", ("record",)),
    "suspects": _Kind(r"suspect_labels\.csv", rb"id,text,[\w,]*suggested,score\n"),
    "report": _Kind(r"report\.html", rb"\s*<!DOCTYPE html>.* xltune report</title>"),
    "comparison": _Kind(r"comparison\.json", rb'\{\s+"teacher": "[0-9a-f]{64}"'),
    "predictions": _Kind(r"predictions\.csv", rb"([^\n]*,)?prediction[,\n]", ("record", "probabilities", "logits")),
    "probabilities": _Kind(
        r"test_results\.tsv", _NUMBER + rb"[\t\r\n][-+.\deinfa\s]*\Z", ("predictions", "BERT's cache")
    ),
    "answers": _Kind(r".*\.tsv", rb"index\tprediction\r?\n", ("logits",)),
    "logits": _Kind(r".*\.logits\.json", rb"\[\s+\[\s*" + _NUMBER, ("answers",)),
    # A dump. Its manifest has the checksums of its other files.
    "manifest": _Kind(r"manifest\.json", rb'\{\s+"format": \d+,\s+"labels"'),
    "dumped texts": _Kind(r"dumped_texts\.jsonl", rb'\{"split": "\w+", "example_index": 0', ("manifest",)),
    # The folder for Transformers, which itself saves files of the same names.
    "options": _Kind(
        r"huggingface/tokenizer_config\.json",
        rb'\{\s+"tokenizer_class": "PreTrainedTokenizerFast".*"split_special_tokens"',  # Transformers sorts the keys
    ),
    "model type": _Kind(r"huggingface/config\.json", rb'(?!.*"transformers_version").*"model_type"', ("options",)),
    "weights": _Kind(r"huggingface/(\d_Dense/)?model\.safetensors", _BINARY, ("model type",)),
    "modules": _Kind(
        r"huggingface/(modules|sentence_bert_config|\d_(Pooling|Dense)/config)\.json", _JSON, ("options",)
    ),
    "vocabulary": _Kind(f"huggingface/{_VOCABULARY}", rb'.*(\[UNK\]|<unk>|"added_tokens")', ("options",)),
}
_EXPORTED_FOLDERS = ("saved_model", "huggingface", "portable")
# A file with one of these names is xltune's if a record beside it has its checksum.
_CHECKED = re.compile(
    rf"(saved_model/assets\.extra/)?{_VOCABULARY}|(train_res|valid_res|embed_table)\.(tfrecord|npy)|.*\.npz|portable/.*"
    r"|model\.onnx|onnx_tokenizer\.json"
)
# Subfolders that only xltune fills with arrays, and the names of those arrays.
_ARRAYS_IN = {"model": r"[^/]+\.npz", "vectors": r"[^/]*[0-9a-f]{12}[^/]*\.npz"}
# People edit the programs in a portable folder, so only an exact copy is xltune's. These are of xltune 0.1.
_EARLIER_PROGRAMS = {
    "page.html": "a33aacff2137301e307c56413c97268deb0a07da9bcf315ccf3a82bb1f1cc789",
    "predictor.py": "8e84f1a20e801ece6b4037f912704df3cf441e01c41b5005fefa943608e57b71",
    "requirements.txt": "a4c1f990f8a7f9d9becd2235cf49cf849ebe57fef3c30abea923bc6b1f7d36b1",
    "score_with_beam.py": "d81a98fd366a4962102cb70f772630d8f855ee388e693fc07ecdd3989318e0ef",
    "serve.py": "678fbec55d2d0ed2ee8c2d45fe8fab9c2556eff239821dc3efa4f7cec1236989",
}


def is_bookkeeping(folder: str, name: str) -> bool:
    """`run.json` and TensorFlow's `checkpoint` stay the run's own when they are edited by hand."""
    if name == "checkpoint":
        indexes = (other for other in files.names_in(folder) if _is(_KINDS["index"], folder, other))
        return _is(_KINDS["state"], folder, name) and any(indexes)
    return _is(_KINDS["record"], folder, name)


def written_earlier(folder: str) -> list[str]:
    """Paths relative to the folder."""
    names = files.names_in(folder) + [name for top in _EXPORTED_FOLDERS for name in files.files_under(folder, top)]
    alike = {title: [name for name in names if _is(kind, folder, name)] for title, kind in _KINDS.items()}
    found = {
        title: alike[title] if not kind.beside or any(alike[other] for other in kind.beside) else []
        for title, kind in _KINDS.items()
    }
    known = {name for of_kind in found.values() for name in of_kind}
    known -= {stamp.removesuffix(".json") for stamp in found["stamp"]} - set(found["cache"])  # so not an original's
    if records := found["record"] + found["manifest"]:
        records += [name for name in found["descriptions"] if name.endswith("model.json")]
        records += found["description for ONNX"]
        stated = json.dumps([files.read_stamp(files.join(folder, name)) for name in records])
        known |= {name for name in names if _CHECKED.fullmatch(name) and _is_exact(files.join(folder, name), stated)}
    if (top := files.name_of(files.real_path(folder))) == "vectors" or (top == "model" and found["record"]):
        known |= {name for name in names if _is(_Kind(_ARRAYS_IN[top], rb"PK"), folder, name)}
    return sorted(known)


def _is(kind: _Kind, folder: str, name: str) -> bool:
    path = files.join(folder, name)
    if not re.fullmatch(kind.name, name) or not files.is_plain_file(path):
        return False
    return bool(re.match(kind.start, files.read_bytes(path, _START_BYTES), re.DOTALL))


def _is_exact(path: str, records: str) -> bool:
    """Whether the records have the file's checksum, or it is a copy of one of xltune's own programs."""
    if not files.is_plain_file(path) or not files.size_of(path):
        return False
    name, checksum = files.name_of(path), files.checksum(path)
    installed = (one for one in Path(__file__).parents[1].rglob("*.*") if one.name == name and one.suffix != ".pyc")
    return checksum in records or checksum in (_EARLIER_PROGRAMS.get(name), *map(files.checksum, map(str, installed)))
