"""Bytes to lines: finds a text file's encoding and line ends."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, shown
from xltune.processors.formats.gunzip import open_unpacked

_SAMPLE_BYTES = 100_000
_FEWEST_TELLING_BYTES = 200  # below that, the detector cannot tell one script from another
_UNMARKED_UTF16 = ["utf_16_le", "utf_16_be"]
_NON_LATIN = ["gb18030", "big5", "cp932", "euc_jp", "cp949", "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_MARKS = {b"\xff\xfe\0\0": "utf-32", b"\0\0\xfe\xff": "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_CONTROL_BYTES = bytes([*range(0x01, 0x09), *range(0x0E, 0x1A)])
_REJECTED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte that cannot be decoded
_RUNS = re.compile(rb"[\x80-\xff]{3,}|(?:[\x81-\x83][\x40-\xff]){3,}")  # as other scripts have, Shift JIS too
_WESTERN_BYTES = "xltune_western"


def _as_western(error: UnicodeError) -> tuple[str, int]:
    """Files that were pasted together mix UTF-8 with Windows-1252, which leaves five bytes to Latin-1."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error(_WESTERN_BYTES, _as_western)


def decode_document(data: bytes, encoding: str | None = None) -> str:
    """The text of a small file that holds one example."""
    encoding = _marked_encoding(data) or encoding
    text = data.decode(encoding) if encoding else data.decode("utf-8", _WESTERN_BYTES)
    return text.removeprefix("\ufeff")


def is_binary(head: bytes) -> bool:
    head = head[:4096]
    return len(head) - len(head.translate(None, _CONTROL_BYTES)) > 2 + len(head) / 50 and not _marked_encoding(head)


class TextFile:
    """A text file, perhaps gzipped, that can be read many times."""

    def __init__(self, path: str, notices: Notices, encoding: str | None = None, *, likely: str | None = None) -> None:
        self.path, self._errors = path, "strict"
        with open_unpacked(path) as file:
            head = file.read(_SAMPLE_BYTES)
        encoding = _marked_encoding(head) or encoding
        if not encoding and head.count(0) > max(3, len(head) / 40):
            encoding = _detect(head, _UNMARKED_UTF16)
        elif encoding and "utf" not in codecs.lookup(encoding).name and not (head.isascii() or self._fault("utf-8")):
            # After another file of the command, the flag was meant for that one.
            encoding = "utf-8" if likely == encoding else encoding
            notices.warn(f"{path} looks like UTF-8, unlike what --encoding says, and is read as {encoding}.")
        if not encoding and is_binary(head):
            raise UserError(
                f"{path} is not a text file or a known format. Save it as CSV, TSV, JSON Lines, Parquet or xlsx."
            )
        self._encoding = encoding or self._utf8_or_detected(likely, notices)
        # A carriage return ends a line only where that is the file's habit; otherwise it is a stray inside a text.
        start = head.decode(self._encoding, "replace")
        self._newline = None if start.count("\r") - start.count("\r\n") >= max(start.count("\n"), 1) else "\n"

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with open_unpacked(self.path) as file:
            try:
                yield io.TextIOWrapper(file, self._encoding, self._errors, self._newline)
            except UnicodeError as error:
                line, _ = self._fault(self._encoding) or (1, "")
                raise UserError(
                    f"{self.path}, line {line}: not valid {self._encoding} ({getattr(error, 'reason', error)}). "
                    "Name the file's encoding with --encoding, or save it as UTF-8."
                ) from error

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number from 1, and without its line end."""
        with self.open() as text:
            for number, line in enumerate(iter(lambda: text.readline(limits.ROW_CHARS + 1), ""), 1):
                if len(line) > limits.ROW_CHARS:
                    raise UserError(
                        f"{self.path}, line {number}: longer than the limit of {limits.ROW_CHARS:,} characters. "
                        "Put each example on a line of its own."
                    )
                # Files that were joined have a byte-order mark at the start of each part.
                yield number, line.rstrip("\r\n").removeprefix("\ufeff").replace("\r", " ").replace("\0", "")

    def _utf8_or_detected(self, likely: str | None, notices: Notices) -> str:
        if not (fault := self._fault("utf-8")):
            return "utf-8"
        line, text = fault
        sample, rejected = text.encode("utf-8", "surrogateescape"), len(_REJECTED.findall(text))
        is_mostly_utf8 = 2 * rejected <= sum(not char.isascii() for char in text)
        can_tell = sum(byte > 127 for byte in sample) >= _FEWEST_TELLING_BYTES
        if not is_mostly_utf8 and likely and "a".encode(likely) == b"a" and not self._fault(likely):
            encoding = name = likely
        elif is_mostly_utf8 or sum(map(len, _RUNS.findall(sample))) < 0.4 * rejected:
            # Accents here and there, or stray bytes in UTF-8. The detector would take these for Czech or Russian.
            encoding, name, self._errors = "utf-8", "Windows-1252", _WESTERN_BYTES
        elif can_tell and (found := _detect(sample.rpartition(b"\n")[0], _NON_LATIN)):
            encoding = name = found
        else:
            raise UserError(
                f"{self.path}, line {line}: not UTF-8, and its encoding cannot be told. Name it, for example "
                "--encoding=cp1252, or save the file as UTF-8."
            )
        start = text[max(0, _REJECTED.split(text, 1)[0].rfind(" ")) :][:50].encode("utf-8", "surrogateescape")
        notices.warn(
            f"{self.path}, line {line}: not UTF-8, so read as {name}: {shown(start.decode(encoding, _WESTERN_BYTES))}. "
            "If that looks wrong, set --encoding."
        )
        return encoding

    def _fault(self, encoding: str) -> tuple[int, str] | None:
        """The first line that the encoding rejects, and a sample of such lines."""
        first, sample = 0, ""
        with open_unpacked(self.path) as file, contextlib.suppress(UnicodeError):
            text = io.TextIOWrapper(file, encoding, "surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(limits.ROW_CHARS), ""), 1):
                if not line.isascii() and _REJECTED.search(line):
                    first, sample = first or number, sample + line
                    if len(sample) > _SAMPLE_BYTES:
                        break
        return (first, sample) if first else None


def _marked_encoding(head: bytes) -> str | None:
    return _MARKS.get(head[:4]) or _MARKS.get(head[:2])


def _detect(sample: bytes, candidates: list[str]) -> str | None:
    import charset_normalizer  # slow, and most files are UTF-8

    match = charset_normalizer.from_bytes(sample, cp_isolation=candidates).best()
    return match.encoding if match else None
