"""The loop that turns input shards into output shards, a chunk at a time."""

import collections
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xltune.data import records
from xltune.data.batching import Share
from xltune.processors import UserError, files
from xltune.runs.ownership import Written, index_folder, signature_of

log = logging.getLogger("xltune")
_FORMAT = 1  # of a shard's stamp


@dataclass(frozen=True)
class Shard:
    name: str
    chunks: Callable[[], Iterable[Any]]
    fingerprint: Callable[[], str] | None = None  # of its content
    source: str | None = None  # the real path of its input file


def read_stamp(folder: str, name: str) -> dict[str, Any]:
    """Empty unless the shard is the one that was stamped."""
    stamp, path = files.read_stamp(_stamp_path(folder, name)), files.join(folder, name)
    return stamp if files.exists(path) and stamp and stamp.get("sha256") == files.checksum(path) else {}


def is_from_other_input(folder: str, name: str, source: str | None, fingerprint: Callable[[], str | None]) -> bool:
    """Whether a shard is there that was labelled neither from this file nor from the same content."""
    stamp = files.read_stamp(_stamp_path(folder, name)) if files.exists(files.join(folder, name)) else {}
    return "input" in stamp and not (source and stamp.get("source") == source) and stamp["input"] != fingerprint()


def check_shard(folder: str, name: str) -> None:
    """Refuses a shard or a stamp that is the user's."""
    written = Written(files.folder_of(folder))
    written.check(f"{files.name_of(index_folder(folder))}/{name}.json")
    written.check(f"{files.name_of(folder)}/{name}")


def write_shards(
    shards: Iterable[Shard],
    folder: str,
    convert: Callable[[Any], Iterable[bytes]],
    *,
    made_by: Mapping[str, Any] | None = None,
    share: Share = Share(),  # noqa: B008 - frozen
) -> list[str]:
    """Writes this worker's shards, and returns the names of all. With `made_by`, finished ones are skipped."""
    names = []
    for number, shard in enumerate(shards):
        names.append(shard.name)
        if number % share.count != share.index:
            continue
        path = files.join(folder, shard.name)
        wanted = {"format": _FORMAT, "input": shard.fingerprint(), **made_by} if made_by and shard.fingerprint else None
        if wanted and wanted.items() <= read_stamp(folder, shard.name).items():
            log.info("%s is already labelled", path)
            continue
        converted = (record for chunk in shard.chunks() for record in convert(chunk))
        count = _write_stamped(folder, shard, converted, wanted) if wanted else records.write_records(path, converted)
        log.info("Labelled %s records in %s", f"{count:,}", path)
    return names


def _write_stamped(folder: str, shard: Shard, converted: Iterable[bytes], stamp: dict[str, Any]) -> int:
    path = files.join(folder, shard.name)
    with files.scratch_folder(index_folder(folder)) as scratch, files.guarded_by(None), files.writing(path):
        count = records.write_records(new := files.join(scratch, shard.name), converted)
        stamp = stamp | {"source": shard.source, "records": count, **signature_of(new, shard.name)}
        check_shard(folder, shard.name)
        files.remove(path)  # in this order, a kill never leaves a shard without its stamp
        files.write_json(_stamp_path(folder, shard.name), stamp)
        files.make_folder(folder)
        files.rename(new, path)
    return count


def _stamp_path(folder: str, name: str) -> str:
    return files.join(index_folder(folder), f"{name}.json")


def shard_names(paths: Sequence[str], folder: str) -> list[str]:
    """Each input's own name, numbered where inputs from different folders share one. Outputs are never gzipped."""
    homes = (files.folder_of(spelling) for path in paths for spelling in (path, files.real_path(path)))
    if files.real_path(folder) in map(files.real_path, homes):
        raise UserError(f"The input shards are in {folder}, where their labelled copies would replace them. Move them.")
    names = [files.name_of(path).removesuffix(".gz") for path in paths]
    counts = collections.Counter(names)
    return [name if counts[name] == 1 else f"{number:05d}-{name}" for number, name in enumerate(names)]
