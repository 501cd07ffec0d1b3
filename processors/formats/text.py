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
_NON_LATIN = ["gb18030", "big5", "cp932", "euc_jp", "cp949", "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_CONTROL_BYTES = bytes([*range(0x01, 0x09), *range(0x0E, 0x1A)])
_HIGH_BYTE = re.compile(rb"[\x80-\xff]")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte that is not UTF-8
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
        sample = b"\n".join(part[:2000] for part in around.split(b"\n") if not part.isascii())[:100_000]
        mostly_utf8 = _is_mostly_utf8(sample)
        if not mostly_utf8 and self._likely and self._first_undecodable(self._likely) is None:
            encoding = name = self._likely
        elif mostly_utf8 or _has_only_scattered_accents(sample):
            encoding, name, self._errors = "utf-8", "Windows-1252", _WESTERN_BYTES
        else:
            encoding = name = _non_latin_encoding(sample, f"{self.path}, line {line}")
        notices.warn(
            f"{self.path}, line {line}: not UTF-8, so read as {name}: {shown(_excerpt(sample, encoding))}. "
            "If that looks wrong, set --encoding."
        )
        return encoding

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


def _is_mostly_utf8(sample: bytes) -> bool:
    text = sample.decode("utf-8", "surrogateescape")
    return 2 * len(_ESCAPED_BYTE.findall(text)) <= len(re.findall("[^\x00-\x7f]", text))


def _has_only_scattered_accents(sample: bytes) -> bool:
    """Other scripts have long runs of high bytes, or Shift JIS's pairs. A detector can take French for Russian."""
    runs = re.findall(rb"[\x80-\xff]{3,}|(?:[\x81-\x83][\x40-\xff]){3,}", sample)
    return sum(map(len, runs)) < 0.4 * len(_HIGH_BYTE.findall(sample))


def _non_latin_encoding(sample: bytes, place: str) -> str:
    import charset_normalizer

    whole_lines = b"\n".join(line for line in sample.split(b"\n")[:-1] if len(line) < 2000) or sample
    match = charset_normalizer.from_bytes(whole_lines, cp_isolation=_NON_LATIN).best()
    if match is None or len(_HIGH_BYTE.findall(whole_lines)) < 200:
        raise UserError(
            f"{place}: not UTF-8, and its encoding cannot be told. Name it, for example "
            f"--encoding={match.encoding if match else 'cp1252'}, or save the file as UTF-8."
        )
    return match.encoding


def _excerpt(sample: bytes, encoding: str) -> str:
    """The text around the first byte that is not UTF-8."""
    text = sample.decode("utf-8", "surrogateescape")
    bad_byte = _ESCAPED_BYTE.search(text)
    start = max(text.rfind("\n", 0, bad_byte.start()) + 1, bad_byte.start() - 20) if bad_byte else 0
    return text[start : start + 50].encode("utf-8", "surrogateescape").decode(encoding, _WESTERN_BYTES)


def _marked_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):  # first, as one begins with UTF-16's mark
        return "utf-32"
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None


def _unmarked_utf16(head: bytes) -> str | None:
    """Without a mark, UTF-16 shows as zeros in every other byte."""
    even, odd = head[:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) < max(4, len(head[:4096]) / 40) or min(even, odd) > max(even, odd) / 4:
        return None
    return "utf-16-be" if even > odd else "utf-16-le"
