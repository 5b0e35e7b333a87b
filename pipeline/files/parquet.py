"""Reading a Parquet file, a few rows at a time."""

import logging
from collections.abc import Collection, Iterator
from io import BufferedIOBase
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rewardline._pipeline.common.errors import InputError, first_line
from rewardline._pipeline.rollouts.image_places import IMAGE_COLUMNS

log = logging.getLogger("rewardline")

ROWS_AT_A_TIME = 64
_MAY_HOLD_IMAGES = (*IMAGE_COLUMNS, "prompt", "prompts", "completion", "completions")


def parquet_rows(stream: BufferedIOBase, name: str, named: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    """Each row with its place as `file:row`, counted from 1. `named` are columns that the user asks for."""
    if not stream.seekable():
        raise InputError(f"{name}: Parquet cannot be read from a pipe; give the file's path")
    numbers = count(1)
    try:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        binary = [field.name for field in file.schema_arrow if _holds_bytes(field.type)]
        kept = {*_MAY_HOLD_IMAGES, *named, *(column.partition(".")[0] for column in named)}
        if unused := [column for column in binary if column not in kept]:
            log.warning("%s: left out, since they hold bytes and not text: %s", name, ", ".join(unused))
        wanted = [column for column in file.schema_arrow.names if column not in unused]
        for batch in file.iter_batches(ROWS_AT_A_TIME, columns=wanted):
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                if isinstance(scores := row.get("scores"), dict):
                    # A struct has every row's keys, so those that this row lacked are null.
                    row["scores"] = {key: each for key, each in scores.items() if each is not None}
                for column in IMAGE_COLUMNS:
                    if column in binary and not row[column]:
                        del row[column]
                yield f"{name}:{next(numbers)}", row
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise InputError(f"{name}: not a whole Parquet file: {first_line(error)}") from None


def _holds_bytes(kind: pa.DataType) -> bool:
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return binary or any(_holds_bytes(kind.field(index).type) for index in range(kind.num_fields))
