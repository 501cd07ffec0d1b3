"""Opens the one table in a zip archive, without writing it anywhere."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from xltune.processors import limits
from xltune.processors.errors import UserError, listed, shown

_NOT_DATA = re.compile(r"(^|/)(__macosx/|\.[^./]|(readme|licen[sc]e|thumbs\.db|desktop\.ini)[^/]*$)|/$|\.(md|pdf)$")


@contextmanager
def open_member(file: BinaryIO, path: str) -> Iterator[tuple[BinaryIO, str]]:
    """The content of the archive's table, and its name. Any other file is given as it is, and so is a workbook."""
    is_zip = file.read(4) == b"PK\x03\x04"
    file.seek(0)
    if not is_zip:
        yield file, path
        return
    try:
        with zipfile.ZipFile(file) as archive:
            if is_workbook(archive):
                file.seek(0)
                yield file, path
            else:
                member = _only_table(archive, path)
                with archive.open(member) as content:
                    yield cast(BinaryIO, content), member.filename
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UserError(f"{path} is damaged or cut off ({error}). Copy or download it again.") from error


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return any(name.startswith("xl/") for name in archive.namelist())


def _only_table(archive: zipfile.ZipFile, path: str) -> zipfile.ZipInfo:
    members = [member for member in archive.infolist() if not _NOT_DATA.search(member.filename.lower())]
    if len(members) != 1:
        names = f" ({listed([member.filename for member in members], 5)})" if members else ""
        raise UserError(
            f"{path} is a zip archive of {len(members):,} files{names}, and not of one table. "
            "Unpack it, and name the file or folder to read."
        )
    member = members[0]
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UserError(f"{path}: {shown(member.filename)} has a password or an unusual compression. Unpack it first.")
    # zipfile never reads past a member's declared size, so that size can be trusted as a bound.
    if member.file_size > min(
        limits.ARCHIVE_BYTES, max(limits.GZIP_FREE_BYTES, limits.GZIP_RATIO * member.compress_size)
    ):
        raise UserError(
            f"{path} unpacks to {member.file_size:,} bytes, over the limit of {limits.ARCHIVE_BYTES:,} bytes or "
            f"{limits.GZIP_RATIO} times its size. If it is real data, unpack it yourself."
        )
    return member
