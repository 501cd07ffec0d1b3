"""Bytes to lines: finds a text file's encoding and line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from processors import limits
from processors.errors import Notices, UserError, shown
from processors.formats.gunzip import open_unpacked

_CHUNK = 1 << 20
_BOMS = (  # UTF-32's little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NON_LATIN = ["gb18030", "big5", "cp932", "euc_jp", "cp949", "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_CONTROL_BYTES = bytes([*range(0x01, 0x09), *range(0x0E, 0x1A)])
_WESTERN_BYTES = "xltune_western"


def _as_western(error: UnicodeError) -> tuple[str, int]:
    """Reads an undecodable byte as Windows-1252, or as Latin-1 for the five that Windows leaves undefined."""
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
        self.path = path
        self._errors = "strict"
        self._likely = likely if likely and "a".encode(likely) == b"a" else None
        with open_unpacked(path) as file:
            head = file.read(_CHUNK)
        if encoding and not _marked_encoding(head) and self._is_utf8_instead(encoding, head):
            # After another file of the command, the flag was meant for that one.
            encoding = "utf-8" if likely == encoding else encoding
            notices.warn(f"{path} looks like UTF-8, unlike what --encoding says, and is read as {encoding}.")
        self._encoding = _marked_encoding(head) or encoding or _unmarked_utf16(head) or self._detect(head, notices)
        # A carriage return ends a line only where that is the file's habit; otherwise it is a stray inside a text.
        start = head.decode(self._encoding, "replace")
        self._newline = None if start.count("\r") - start.count("\r\n") >= max(start.count("\n"), 1) else "\n"

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        with open_unpacked(self.path) as file:
            try:
                yield io.TextIOWrapper(file, self._encoding, self._errors, self._newline)
            except UnicodeError as error:
                line, _ = self._first_undecodable(self._encoding) or (1, b"")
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

    def _is_utf8_instead(self, encoding: str, head: bytes) -> bool:
        other = not codecs.lookup(encoding).name.startswith("utf-8")
        return other and not head.isascii() and self._first_undecodable("utf-8") is None

    def _detect(self, head: bytes, notices: Notices) -> str:
        if is_binary(head):
            raise UserError(
                f"{self.path} is not a text file or a known format. Save it as CSV, TSV, JSON Lines, Parquet or xlsx."
            )
        fault = self._first_undecodable("utf-8")
        if fault is None:
            return "utf-8"

        line, around = fault
        foreign = b"\n".join(part[:2000] for part in around.split(b"\n") if not part.isascii())[:100_000]
        as_utf8 = foreign.decode("utf-8", "surrogateescape")
        invalid = len(re.findall("[\udc80-\udcff]", as_utf8))
        valid = len(re.findall("[^\x00-\x7f]", as_utf8)) - invalid
        # Western text has an accent here and there. Other scripts have long runs of high bytes, or Shift JIS's pairs.
        runs = re.findall(rb"[\x80-\xff]{3,}|(?:[\x81-\x83][\x40-\xff]){3,}", foreign)
        if valid < invalid and self._likely and self._first_undecodable(self._likely) is None:
            encoding = name = self._likely
        elif valid >= invalid or sum(map(len, runs)) < 0.4 * len(re.findall(rb"[\x80-\xff]", foreign)):
            encoding, name, self._errors = "utf-8", "Windows-1252", _WESTERN_BYTES
        else:
            encoding = name = self._guess_script(foreign, line)
        bad_byte = re.search("[\udc80-\udcff]", as_utf8)
        start = max(as_utf8.rfind("\n", 0, bad_byte.start()) + 1, bad_byte.start() - 20) if bad_byte else 0
        sample = as_utf8[start : start + 50].encode("utf-8", "surrogateescape")
        notices.warn(
            f"{self.path}, line {line}: not UTF-8, so read as {name}: {shown(sample.decode(encoding, _WESTERN_BYTES))}."
            " If that looks wrong, set --encoding."
        )
        return encoding

    def _guess_script(self, foreign: bytes, line: int) -> str:
        import charset_normalizer

        whole_lines = b"\n".join(part for part in foreign.split(b"\n")[:-1] if len(part) < 2000) or foreign
        match = charset_normalizer.from_bytes(whole_lines, cp_isolation=_NON_LATIN).best()
        if match is None or len(re.findall(rb"[\x80-\xff]", whole_lines)) < 200:
            raise UserError(
                f"{self.path}, line {line}: not UTF-8, and its encoding cannot be told. Name it, for example "
                f"--encoding={match.encoding if match else 'cp1252'}, or save the file as UTF-8."
            )
        return match.encoding

    def _first_undecodable(self, encoding: str) -> tuple[int, bytes] | None:
        """The line of the first byte that the encoding rejects, and the bytes around it."""
        decoder = codecs.getincrementaldecoder(encoding)()
        line = 1
        with open_unpacked(self.path) as file:
            while True:
                chunk = file.read(_CHUNK)
                try:
                    line += decoder.decode(chunk, final=not chunk).count("\n")
                except UnicodeDecodeError as error:
                    before = error.object[: error.start]
                    start = before.rfind(b"\n", 0, max(0, error.start - 50_000)) + 1
                    return line + before.count(b"\n"), error.object[start:] + file.read(_CHUNK)
                except UnicodeError:
                    return line, chunk
                if not chunk:
                    return None


def _marked_encoding(head: bytes) -> str | None:
    for mark, encoding in _BOMS:
        if head.startswith(mark):
            return encoding
    return None


def _unmarked_utf16(head: bytes) -> str | None:
    """Without a mark, UTF-16 shows as zeros in every other byte."""
    even, odd = head[:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) < max(4, len(head[:4096]) / 40) or min(even, odd) > max(even, odd) / 4:
        return None
    return "utf-16-be" if even > odd else "utf-16-le"
