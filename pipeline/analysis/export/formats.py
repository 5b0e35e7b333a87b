"""Pages of rows, written in each format."""

import codecs
import csv
import json
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.common.spreadsheets import escaped
from rewardline._pipeline.store.queries.export import Kinds, Page


def write_jsonl(kinds: Kinds, pages: Iterable[Page], stream: BinaryIO) -> None:
    # ASCII, so that no reader takes a character in a text for the end of a line.
    stream.writelines(json.dumps(row).encode() + b"\n" for page in pages for row in page)


def write_csv(kinds: Kinds, pages: Iterable[Page], stream: BinaryIO) -> None:
    # Excel takes a file for UTF-8 only if it has the mark. Quotes keep `;` from starting a cell.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(stream), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(kinds)
    writer.writerows(map(_cell, _flat(kinds, row).values()) for page in pages for row in page)


def _flat(kinds: Kinds, row: dict[str, Any]) -> dict[str, Any]:
    """With JSON as text."""
    return {
        name: to_json(row[name]) if kind is dict and row[name] is not None else row[name]
        for name, kind in kinds.items()
    }


def _cell(value: Any) -> Any:
    return escaped(value) if isinstance(value, str) else value


def write_parquet(kinds: Kinds, pages: Iterable[Page], stream: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), dict: pa.string(), int: pa.int64(), float: pa.float64()}
    schema = pa.schema([(name, types[kind]) for name, kind in kinds.items()])
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for page in pages:
            rows = [_flat(kinds, row) for row in page]
            writer.write_table(pa.Table.from_pylist(rows, schema))


FORMATS: dict[str, Callable[[Kinds, Iterable[Page], BinaryIO], None]] = {
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "csv": write_csv,
}
