"""Bytes to lines. chardet names the encoding, unless the user has."""

import codecs
import contextlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, shown
from xltune.processors.formats.packed import open_unpacked

_SAMPLE_BYTES = 200_000  # as many as chardet looks at
_BLOCK_BYTES = 4096


def detected_encoding(raw: bytes) -> str | None:
    """None for bytes that are not text."""
    import chardet  # slow to import

    return chardet.detect(raw, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"]


def is_unicode(encoding: str | None) -> bool:
    return bool(encoding and codecs.lookup(encoding).name.startswith("utf"))


def tidied(text: str) -> str:
    """A text as a model gets it from a table: with line feeds as its line ends, and no stray CR or NUL."""
    return text.replace("\r\n", "\n").replace("\r", " ").replace("\0", "")


class TextFile:
    """A text file, perhaps gzipped, that can be read many times.

    `inherited` is the --encoding of the training file. It holds for this file too, unless this one is Unicode.
    """

    def __init__(self, path: str, notices: Notices, encoding: str | None = None, inherited: str | None = None) -> None:
        self.path = path
        with open_unpacked(path) as file:
            head = file.read(_SAMPLE_BYTES)
        sample = _first_bytes_beyond_ascii(path) or head
        found = detected_encoding(sample)
        if inherited and not is_unicode(inherited) and encoding in (None, inherited):
            encoding = found if is_unicode(found) else inherited
        if not (encoding or found):
            raise UserError(f"{path} is not text or a known format. Save it as CSV, or if it is text, set --encoding.")
        self._encoding = str(encoding or found)
        if not is_unicode(self._encoding) and found and is_unicode(name := found.upper()):
            notices.warn(f"{path} looks like {name}, unlike what --encoding says, and is read as {encoding}.")
        elif not (encoding or is_unicode(found) or sample.isascii()):
            words = [word for word in sample.decode(self._encoding, "replace").split() if not word.isascii()]
            notices.warn(
                f"{path} is not Unicode, so it is read as {found}, with words such as {shown(' '.join(words))}. "
                "If those look wrong, set --encoding."
            )
        # A carriage return ends a line only where that is the file's habit; otherwise it is a stray inside a text.
        start = head.decode(self._encoding, "replace")
        self._ends_with_cr = start.count("\r") - start.count("\r\n") > start.count("\n")

    def tidied(self, text: str) -> str:
        return tidied(text.replace("\r\n", "\n").replace("\r", "\n") if self._ends_with_cr else text)

    @contextmanager
    def open(self, *, keep_line_ends: bool = False) -> Iterator[TextIO]:
        newline = "\n" if not self._ends_with_cr else "" if keep_line_ends else None
        with open_unpacked(self.path) as file:
            try:
                yield io.TextIOWrapper(file, self._encoding, "strict", newline)
            except UnicodeError as error:
                reason = getattr(error, "reason", error)
                raise UserError(
                    f"{self.path}, line {self._undecodable_line()}: not valid {self._encoding} ({reason}). "
                    "Name the file's encoding with --encoding, or save it as UTF-8."
                ) from error

    def written_lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number from 1, exactly as it is written, and with its line end."""
        with self.open(keep_line_ends=True) as text:
            for number, line in enumerate(iter(lambda: text.readline(limits.ROW_CHARS + 1), ""), 1):
                if len(line) > limits.ROW_CHARS:
                    limit = f"the limit of {limits.ROW_CHARS:,} characters"
                    raise UserError(f"{self.path}, line {number}: longer than {limit}. Give each example its own line.")
                # Files that were joined have a byte-order mark at the start of each part.
                yield number, line.removeprefix("\ufeff")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number from 1, tidied, and without its line end."""
        return ((number, tidied(line.rstrip("\r\n"))) for number, line in self.written_lines())

    def _undecodable_line(self) -> int:
        """The decoder works a block ahead of the lines, so its error does not say which line it is in."""
        decoder, line = codecs.getincrementaldecoder(self._encoding)(), 1
        with open_unpacked(self.path) as file, contextlib.suppress(UnicodeError):
            while piece := file.readline(_BLOCK_BYTES):
                line += decoder.decode(piece).count("\n")
        return line


def _first_bytes_beyond_ascii(path: str) -> bytes:
    """ASCII looks the same in most encodings, and a file's first accent may be in its last line."""
    with open_unpacked(path) as file:
        while block := file.read(_BLOCK_BYTES):
            if not block.isascii():
                return block + file.read(_SAMPLE_BYTES)
    return b""
