"""JSON Lines, a JSON array, or JSON objects that follow one another."""

import json
import re

from xltune.processors import limits
from xltune.processors.errors import Notices, UserError, shown
from xltune.processors.formats.cells import Numeral, Sheet, Values, too_deep
from xltune.processors.formats.column_names import Hints
from xltune.processors.formats.nested import sheet_of_values
from xltune.processors.formats.text import TextFile
from xltune.processors.rows import BadRow

_DECODER = json.JSONDecoder(strict=False, parse_float=Numeral)
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_NOT_DATA = ("//", "```")
_PREAMBLE = re.compile(r"\A[\s\ufeff]*((//|```).*\n\s*)*")  # comments, or the fence around a chat model's answer


def read_json(file: TextFile, hints: Hints, notices: Notices) -> Sheet:
    with file.open() as text:
        head = _PREAMBLE.sub("", text.read(1 << 16))
    is_array = head.startswith("[") and not re.match(r"\[[^\n]*\][ \t\r]*\n\s*\[", head)
    spans_lines = re.match(r"\{[ \t\r]*\n|\{[^\n]*[\[{][ \t\r]*\n|\{[^\n]*[^}\s]\s*,[ \t\r]*\n", head)

    def values() -> Values:
        return _streamed_values(file, in_array=is_array) if is_array or spans_lines else _line_values(file)

    return sheet_of_values(file.path, values, hints, notices, are_items=is_array)


def _line_values(file: TextFile) -> Values:
    for number, written in file.written_lines():
        line = written.strip().strip("\0").removesuffix(",")
        if line and not line.startswith(_NOT_DATA):
            try:
                yield number, _DECODER.decode(line)
            except RecursionError:
                yield number, too_deep()
            except ValueError as error:
                yield number, BadRow(f"not valid JSON ({getattr(error, 'msg', error)}): {shown(line)}. Correct it.")


def _streamed_values(file: TextFile, *, in_array: bool) -> Values:
    """The items of an array, or values that follow one another, without holding the whole file."""
    with file.open() as text:
        buffer = text.read(1 << 16)
        start = len(buffer) - len(_PREAMBLE.sub("", buffer)) + in_array
        line, counted, ended = 1, 0, False
        while True:
            gap = _BETWEEN_VALUES.match(buffer, start)
            start = gap.end() if gap else start
            line += buffer.count("\n", counted, start)
            counted = start
            if in_array and buffer.startswith("]", start):
                if (buffer[start + 1 :] + text.read(1 << 16)).strip() not in ("", "```"):
                    raise UserError(f"{file.path}, line {line}: more follows the array's end. Save one array a file.")
                return
            if ended and not in_array and buffer[start : start + 8].strip() in ("", "```"):
                return
            try:
                value, start = _DECODER.raw_decode(buffer, start)
            except RecursionError:
                raise UserError(f"{file.path}, line {line}: {too_deep()}") from None
            except ValueError as error:
                if ended or len(buffer) - start > limits.ROW_CHARS:
                    line += buffer.count("\n", start, getattr(error, "pos", start))
                    limit = "" if ended else f", or a value over the limit of {limits.ROW_CHARS:,} characters"
                    raise UserError(
                        f"{file.path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}){limit}. "
                        "Correct it, or save the data as JSON Lines."
                    ) from None
                more = text.read(max(1 << 16, len(buffer) - start))
                buffer, start, counted, ended = buffer[start:] + more, 0, 0, not more
            else:
                yield line, value
