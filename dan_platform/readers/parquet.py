"""Parquet files, a batch at a time and only the columns that are needed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from dan_platform.readers import records as limits
from dan_platform.readers.cells import Row, is_blank
from dan_platform.readers.headers import Matcher
from dan_platform.readers.read_report import ReadReport

_BATCH_ROWS = 256  # small, because one stored string may stand for every row of a batch
_MEASURED_ROWS = 65_536


def parquet_rows(path: Path, matcher: Matcher, report: ReadReport) -> Iterator[Row]:
    # A stream, so that pyarrow never takes the path for the address of a remote store.
    with path.open("rb") as stream, ParquetFile(stream) as file:
        names = file.schema_arrow.names
        match = matcher.match(names)
        if match is None:
            raise matcher.no_header([names])
        matcher.accept(match, names)
        report.check_rows(file.metadata.num_rows)
        wanted = {field: names[position] for field, position in match.positions.items()}
        columns, number = list(set(wanted.values())), 0
        _refuse_if_too_large(stream, file.metadata, columns, report)
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            for record in batch.to_pylist():
                number += 1
                if len(names) > len(record) or not all(map(is_blank, record.values())):
                    yield f"row {number}", {field: record[name] for field, name in wanted.items()}


def _refuse_if_too_large(stream: BinaryIO, metadata: Any, columns: list[str], report: ReadReport) -> None:
    """Measures the columns unpacked. The footer counts a repeated string once, so its uses are added up too."""
    check_size = partial(report.check_bytes, limit=limits.FILE_BYTES, subject="unpacked, it is")
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    check_size(sum(group.total_byte_size for group in groups))
    leaves = [n for n, leaf in enumerate(metadata.schema) if any(f"{leaf.path}.".startswith(f"{c}.") for c in columns)]
    chunks = [(n, group.column(n)) for group in groups for n in leaves]
    check_size(sum(chunk.num_values * max(4, metadata.schema.column(n).length) for n, chunk in chunks))
    # Strings that share their beginnings have no dictionary, and must be unpacked to be measured.
    by_prefix = {n for n, chunk in chunks if any(encoding.startswith("DELTA") for encoding in chunk.encodings)}
    file = ParquetFile(stream, metadata=metadata, read_dictionary=[n for n in leaves if n not in by_prefix])
    unpacked = 0
    for batch in file.iter_batches(_BATCH_ROWS if by_prefix else _MEASURED_ROWS, columns=columns, use_threads=False):
        unpacked += sum(map(_unpacked_bytes, batch.columns))
        check_size(unpacked)


def _unpacked_bytes(values: Any) -> int:
    if pa.types.is_dictionary(values.type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if pa.types.is_struct(values.type):
        return sum(map(_unpacked_bytes, values.flatten()))
    return _unpacked_bytes(values.values) if pa.types.is_nested(values.type) else int(values.nbytes)
