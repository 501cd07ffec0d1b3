"""Picks the reader for a source: by its content first, since file names are often wrong."""

import os
from typing import Any

from xltune.processors import files
from xltune.processors.errors import Notices, UserError
from xltune.processors.formats.arff import looks_like_arff, read_arff
from xltune.processors.formats.cells import Sheet
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.columnar import read_frame, read_parquet
from xltune.processors.formats.folders import read_folder
from xltune.processors.formats.gunzip import open_unpacked, unpacked_suffix
from xltune.processors.formats.json_records import looks_like_json, read_json
from xltune.processors.formats.sniffing import read_delimited
from xltune.processors.formats.text import TextFile
from xltune.processors.formats.workbook import read_workbook
from xltune.processors.options import TableOptions

_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook",
    b"%PDF-": "a PDF document",
    b"\x80\x04\x95": "a pickle, and loading one can run code",
    b"\x80\x05\x95": "a pickle, and loading one can run code",
    b"\xfd7zXZ": "packed with xz",
    b"BZh91AY": "packed with bzip2",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard",
    b"ARROW1": "an Arrow file",
    b"SQLite format 3": "a SQLite database",
    b"version https://git-lfs": "a Git LFS pointer, not the data (fetch that with git lfs pull)",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<?xml": "an XML document",
}


def read_sheet(source: Any, flag: str, options: TableOptions, hints: Hints, notices: Notices) -> Sheet:
    if not isinstance(source, str | os.PathLike):
        return read_frame(source, f"the DataFrame given as {flag.lstrip('-')}")
    path = os.path.expanduser(source)
    if not files.exists(path):
        raise UserError(f"{flag}={path} does not exist. Check the path.")
    if files.is_folder(path):
        return read_folder(path, options.encoding, notices, labelled=hints.labelled)

    with open_unpacked(path) as file:
        head = file.read(512)
    if head.startswith(b"PK\x03\x04"):
        return read_workbook(path, hints, notices)
    if head.startswith(b"PAR1") and not head[4:5].isalnum():
        return read_parquet(path)
    refused = next((what for start, what in _REFUSED.items() if head.startswith(start)), None)
    if refused or head[257:263] in (b"ustar\0", b"ustar "):
        raise UserError(f"{path} is {refused or 'a tar archive'}. Give a CSV, TSV, JSON Lines, Parquet or xlsx file.")

    text = TextFile(path, notices, options.encoding, hints.encoding)
    suffix = unpacked_suffix(path)
    if looks_like_arff(text):
        return read_arff(text)
    if suffix in (".json", ".jsonl", ".ndjson") or (not options.separator and looks_like_json(text)):
        return read_json(text, hints)
    return read_delimited(text, suffix, options, hints, notices)
