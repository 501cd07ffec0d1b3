"""Parquet files and pandas DataFrames."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from xltune.processors import limits
from xltune.processors.errors import UserError
from xltune.processors.formats.cells import Sheet, Values, decoded
from xltune.processors.formats.packed import open_unpacked
from xltune.processors.formats.records import records_sheet


def read_parquet(path: str) -> Sheet:
    import pyarrow
    import pyarrow.parquet

    class_names: dict[str, tuple[str, ...]] = {}

    def values() -> Values:
        with open_unpacked(path) as file:
            try:
                # By default, pyarrow fetches every row group before it gives the first row.
                parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
                class_names.update(_class_names(parquet.schema_arrow))
                sizes = [parquet.metadata.row_group(i).total_byte_size for i in range(parquet.num_row_groups)]
                if max(sizes, default=0) > limits.ROW_GROUP_BYTES:
                    raise UserError(
                        f"{path} has a row group of {max(sizes):,} bytes, over the limit of "
                        f"{limits.ROW_GROUP_BYTES:,}. Write it with smaller row groups."
                    )
                # Small batches, since one long value in a dictionary is copied for every row that uses it.
                batches = parquet.iter_batches(batch_size=64, use_threads=False)
                records = (record for batch in batches for record in batch.to_pylist())
                yield from ((f"row {number}", record) for number, record in enumerate(records, 1))
            except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
                raise UserError(f"{path} is damaged or cut off ({error}). Copy or write it again.") from error

    return replace(records_sheet(path, values), class_names=class_names)


def _class_names(schema: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each column that Hugging Face's metadata calls a ClassLabel, or a list of them, with the names of its classes."""
    metadata = decoded((schema.metadata or {}).get(b"huggingface", b"").decode(errors="replace"))
    for column in schema:
        with contextlib.suppress(LookupError, TypeError, AttributeError):  # other features, or none
            feature = metadata["info"]["features"][column.name]
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            names = tuple(str(name).strip() for name in feature["names"])
            if "int" in str(column.type) and all(names) and len(set(names)) == len(names):
                yield column.name, names


def read_frame(frame: Any, source: str) -> Sheet:
    import pandas

    if not isinstance(frame, pandas.DataFrame):
        raise UserError(f"{source} must be a path or a pandas DataFrame, not a {type(frame).__name__}.")
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()

    def rows() -> Values:
        for position, row in enumerate(frame.itertuples(index=False, name=None)):
            yield f"row {position}", ["" if value is pandas.NA or value is pandas.NaT else value for value in row]

    return Sheet(source, rows, tuple(map(str, frame.columns)))
