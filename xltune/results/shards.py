"""The loop that turns input shards into output shards, a chunk at a time."""

import collections
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from data import records
from data.batching import Share
from processors import UserError, files

log = logging.getLogger("xltune")
_FORMAT = 1  # of a shard's stamp


@dataclass(frozen=True)
class Shard:
    name: str
    chunks: Callable[[], Iterable[Any]]
    fingerprint: Callable[[], str] | None = None  # of its content


def index_folder(folder: str) -> str:
    """Stamps and half-written shards stay out of the folder itself, so that `folder/*` is always whole shards."""
    return folder.rstrip("/") + "_index"


def read_stamp(folder: str, name: str) -> dict[str, Any]:
    """Empty unless the shard is the one that was stamped."""
    stamp, path = files.read_stamp(files.join(index_folder(folder), f"{name}.json")), files.join(folder, name)
    return stamp if files.exists(path) and stamp and stamp.get("sha256") == files.checksum(path) else {}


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
        found = read_stamp(folder, shard.name) if wanted else {}
        if wanted and wanted.items() <= found.items():
            log.info("%s is already labelled", path)
            continue
        if wanted and found and found["input"] != wanted["input"]:
            log.warning("Replacing %s, which was made from other input of the same name.", path)
        converted = (record for chunk in shard.chunks() for record in convert(chunk))
        count = records.write_records(path, converted, index_folder(folder) if wanted else None)
        if wanted:
            stamp = wanted | {"records": count, "sha256": files.checksum(path)}
            files.write_json(files.join(index_folder(folder), f"{shard.name}.json"), stamp)
        log.info("Labelled %s records in %s", f"{count:,}", path)
    return names


def shard_names(paths: Sequence[str], folder: str) -> list[str]:
    """Each input's own name, numbered where inputs from different folders share one. Outputs are never gzipped."""
    if any(len(files.distinct([files.folder_of(path), folder])) == 1 for path in paths):
        raise UserError(f"The input shards are in {folder}, where their labelled copies would replace them. Move them.")
    names = [files.name_of(path).removesuffix(".gz") for path in paths]
    counts = collections.Counter(names)
    return [name if counts[name] == 1 else f"{number:05d}-{name}" for number, name in enumerate(names)]
