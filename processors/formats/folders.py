"""Folders that hold one text a file, with a subfolder for each class."""

from collections.abc import Iterator

from processors import limits
from processors.errors import InputError
from processors.files import Files
from processors.formats.cells import Row, Sheet
from processors.formats.text import decode_document, is_binary
from processors.rows import BadRow

_SYSTEM_NAMES = ("thumbs.db", "desktop.ini", "__macosx")
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz")
_MAX_DEPTH = 20


def read_folder(path: str, files: Files, encoding: str | None, *, labelled: bool) -> Sheet:
    entries = _visible(path, files)
    classes = [name for name in entries if files.isdir(files.join(path, name))]
    if tables := [name for name in entries if name.lower().endswith(_TABLE_SUFFIXES) and not classes]:
        raise InputError(f"{path} is a folder of tables. Name one of them, such as {files.join(path, tables[0])}.")
    if labelled and not classes:
        raise InputError(f"{path} has no subfolders. Put each class's texts in a subfolder named after the class.")

    def rows() -> Iterator[Row]:
        for top in classes if labelled else entries:
            for name in _walk(path, top, files):
                text = read_document(files.join(path, name), files, encoding)
                yield name, text if isinstance(text, BadRow) else [name, text.replace("\r\n", "\n"), top]

    return Sheet(path, rows, ("id", "text", "label"), layout="folder")


def read_document(path: str, files: Files, encoding: str | None = None) -> str | BadRow:
    with files.open(path) as file:
        data = file.read(1 << 14)  # asking for the whole limit at once would allocate it for every file
        if len(data) == 1 << 14:
            data += file.read(limits.ROW_CHARS)
    if len(data) > limits.ROW_CHARS:
        return BadRow(f"larger than the limit of {limits.ROW_CHARS:,} bytes. Shorten or remove it.")
    if is_binary(data):
        return BadRow("not a text file. Remove it.")
    try:
        return decode_document(data, encoding)
    except UnicodeError as error:
        return BadRow(f"cannot be decoded ({error}). Set --encoding, or save it as UTF-8.")


def _visible(path: str, files: Files) -> list[str]:
    return [name for name in files.listdir(path) if not name.startswith(".") and name.lower() not in _SYSTEM_NAMES]


def _walk(root: str, name: str, files: Files) -> Iterator[str]:
    path = files.join(root, name)
    if not files.isdir(path):
        yield name
    elif name.count("/") > _MAX_DEPTH:
        raise InputError(f"{path} is more than {_MAX_DEPTH} folders deep. Remove any link that leads in a circle.")
    else:
        for child in _visible(path, files):
            yield from _walk(root, f"{name}/{child}", files)
