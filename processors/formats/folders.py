"""Folders that hold one text a file, with a subfolder for each class."""

import re
from collections.abc import Callable, Iterator

from xltune.processors import files, limits
from xltune.processors.errors import Notices, UserError
from xltune.processors.formats.cells import Sheet, Values
from xltune.processors.formats.text import detected_encoding, is_unicode
from xltune.processors.rows import BadRow

_SYSTEM_NAMES = ("thumbs.db", "desktop.ini", "__macosx")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz")
_MAX_DEPTH = 20


def read_folder(path: str, encoding: str | None, notices: Notices, *, labelled: bool) -> Sheet:
    folders = {name: files.join(path, name) for name in _visible(path) if files.is_folder(files.join(path, name))}
    runs = [name for name, own in folders.items() if all(files.file_in(own, one) for one in ("run.json", "checkpoint"))]
    classes, entries = ([name for name in names if name not in runs] for names in (folders, _visible(path)))
    if tables := [name for name in entries if name.lower().endswith(_TABLE_SUFFIXES) and not classes]:
        raise UserError(f"{path} is a folder of tables. Name one of them, such as {files.join(path, tables[0])}.")
    if labelled and not classes:
        raise UserError(f"{path} has no subfolders. Put each class's texts in a subfolder named after the class.")

    def encoding_of(data: bytes) -> str | None:
        found = detected_encoding(data)
        if is_unicode(found) or not (found or data.isascii()):  # --encoding is meant for neither these nor pictures
            return found
        if not (encoding or data.isascii()):
            notices.warn(f"{path} has files that are not Unicode, read as {found}. If that is wrong, set --encoding.")
        return encoding or found

    def written() -> Values:
        for top in classes if labelled else entries:
            for name in _walk(path, top):
                text = read_document(files.join(path, name), encoding_of)
                yield name, text if isinstance(text, BadRow) else [name, text, top]

    return Sheet(path, written, ("id", "text", "label"), "folder", lambda text: re.sub("\r\n?", "\n", text))


def read_document(path: str, encoding_of: Callable[[bytes], str | None]) -> str | BadRow:
    """The text of a file that holds one example. `encoding_of` gives None for bytes that are not text."""
    with files.open_to_read(path) as file:
        data = file.read(1 << 14)  # asking for the whole limit at once would allocate it for every file
        data += file.read(limits.ROW_CHARS) if len(data) == 1 << 14 else b""
    if len(data) > limits.ROW_CHARS:
        return BadRow(f"larger than the limit of {limits.ROW_CHARS:,} bytes. Shorten or remove it.")
    if not (encoding := encoding_of(data)):
        return BadRow("not a text file. Remove it, or set --encoding if it is text with many control characters.")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        return BadRow(f"line {line} cannot be decoded ({error}). Set --encoding, or save it as UTF-8.")


def _visible(path: str) -> list[str]:
    return [name for name in files.names_in(path) if not name.startswith(".") and name.lower() not in _SYSTEM_NAMES]


def _walk(root: str, name: str) -> Iterator[str]:
    path = files.join(root, name)
    if not files.is_folder(path):
        yield name
    elif name.count("/") > _MAX_DEPTH:
        raise UserError(f"{path} is more than {_MAX_DEPTH} folders deep. Remove any link that leads in a circle.")
    else:
        for child in _visible(path):
            yield from _walk(root, f"{name}/{child}")
