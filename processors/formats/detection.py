"""Picks the reader for a source: by its content first, since file names are often wrong."""

import os
import re
from typing import Any

from xltune.processors import files
from xltune.processors.corpus import SPLIT_FLAGS
from xltune.processors.errors import Notices, UserError
from xltune.processors.formats.arff import read_arff
from xltune.processors.formats.cells import Sheet
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.columnar import read_frame, read_parquet
from xltune.processors.formats.folders import read_folder
from xltune.processors.formats.json_records import read_json
from xltune.processors.formats.packed import open_unpacked, zipped_table
from xltune.processors.formats.sniffing import read_delimited
from xltune.processors.formats.text import TextFile
from xltune.processors.formats.workbook import read_workbook
from xltune.processors.formats.yaml_records import read_yaml
from xltune.processors.options import TableOptions

_REFUSED = {  # by how they start
    rb"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook",
    rb"%PDF-": "a PDF document",
    rb"\x80[\x04\x05]\x95": "a pickle, and loading one can run code",
    rb"\xfd7zXZ|BZh91AY|\x28\xb5\x2f\xfd": "packed with xz, bzip2 or Zstandard",
    rb"(?s).{257}ustar[\0 ]": "a tar archive",
    rb"ARROW1": "an Arrow file",
    rb"SQLite format 3": "a SQLite database",
    rb"version https://git-lfs": "a Git LFS pointer, not the data (fetch that with git lfs pull)",
    rb"(?i)<!doctype|<\?xml": "a web page or an XML document",
}
_REFERENCES = {"RIS": r"TY {1,2}- *[A-Z]{3,}\s*$", "MEDLINE": r"PMID- *\d", "BibTeX": r"@[A-Za-z]+\{[^\s,]*,"}


def read_sheet(source: Any, options: TableOptions, hints: Hints, notices: Notices) -> Sheet:
    flag = SPLIT_FLAGS[hints.split]
    if not isinstance(source, str | os.PathLike):
        return read_frame(source, f"the DataFrame given as {flag.lstrip('-')}")
    path = os.path.expanduser(source)
    if not files.exists(path):
        raise UserError(f"{flag}={path} does not exist. Check the path.")
    if files.is_folder(path):
        return read_folder(path, options.encoding, notices, labelled=hints.labelled)

    with open_unpacked(path) as file, files.open_to_read(path) as packed:
        head, member = file.read(512), zipped_table(packed, path)
    if head.startswith(b"PK\x03\x04"):
        return read_workbook(path, hints, notices)
    if head.startswith(b"PAR1") and not head[4:5].isalnum():
        return read_parquet(path)
    if refused := next((what for start, what in _REFUSED.items() if re.match(start, head)), None):
        raise UserError(f"{path} is {refused}. Give a CSV, TSV, JSON Lines, Parquet or xlsx file.")

    text = TextFile(path, notices, options.encoding, hints.trained.get("encoding"))
    suffix = os.path.splitext((member.filename if member else path).lower().removesuffix(".gz"))[1]
    with text.open() as content:
        start = content.read(1 << 16).removeprefix("\ufeff")
    if name := next((name for name, line in _REFERENCES.items() if re.search(f"(?m)^{line}", start[:300])), None):
        raise UserError(f"{path} is a list of references in the {name} format. Export it as CSV, as Zotero can.")
    if suffix in (".yml", ".yaml"):
        return read_yaml(text, hints, notices)
    if re.match(r"(?i)\s*(%.*\n\s*)*@relation\s", start):
        return read_arff(text)
    has_an_object = not options.separator and re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start)
    if has_an_object or suffix in (".json", ".jsonl", ".ndjson"):
        return read_json(text, hints, notices)
    return read_delimited(text, suffix, options, hints, notices)
