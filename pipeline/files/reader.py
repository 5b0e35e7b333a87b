"""Reading `score`'s input, from a path or standard input: JSON Lines or CSV, plain or gzipped, or Parquet."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from io import BufferedIOBase
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.json_values import DEEPEST_NESTING
from rewardline._pipeline.files.csv_rows import csv_rows

STANDARD_INPUT = Path("-")
LONGEST_LINE = 128 * 2**20
MOST_BLANK_LINES = 100_000
MOST_VALUES = 5_000_000

_CSV_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_CSV_HEADER = re.compile(r"[\w\" .-]*+[,;\t][^{]*+")
_STRING_OR_COMMA = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(,)')
# Not strict: some dumps leave tabs and other control characters unescaped.
_DECODER = json.JSONDecoder(strict=False)


def file_name(path: Path) -> str:
    return "<stdin>" if path == STANDARD_INPUT else str(path)


def read_group_file(path: Path, named: Mapping[str, str] | None = None) -> Iterator[tuple[str, Any]]:
    """Each row as it was given, with its place as `file:line`. The file is read once, line by line.

    `named` maps a field to the user's column for it.
    """
    name = file_name(path)
    try:
        piped = path == STANDARD_INPUT
        with open(0 if piped else path, "rb", closefd=not piped) as stream:
            # By content, since a pipe has no suffix. It may have only one byte ready, which begins no JSON.
            start = stream.peek(4)
            if start.startswith(b"PAR1"):
                from rewardline._pipeline.files.parquet import parquet_rows

                yield from parquet_rows(stream, name, (named or {}).values())
                return
            lines = _lines(gzip.GzipFile(fileobj=stream) if start[:1] == b"\x1f" else stream, name)
            first = next(lines, "")
            lines = chain([first], lines)
            if _CSV_NAME.search(name) or (not path.suffix and _CSV_HEADER.fullmatch(first)):
                yield from csv_rows(lines, name, named or {})
                return
            for number, line in enumerate(lines, 1):
                if text := line.rstrip():
                    yield f"{name}:{number}", _parsed(text, f"{name}:{number}")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None


def _lines(stream: BufferedIOBase, name: str) -> Iterator[str]:
    """Blank lines count towards the limits, so that gigabytes of them are not read."""
    room, last = LONGEST_LINE, 0
    for number in count(1):
        place = f"{name}:{number}"
        try:
            line = stream.readline(room + 1)
            if len(line) > room:
                raise InputError(
                    f"{place}: the line is longer than {LONGEST_LINE >> 20} MiB; each line must be one group"
                )
            text = line.decode("utf-8-sig")
        except EOFError:
            raise InputError(f"{place}: the gzip data ends early; the file is cut off") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{place}: the gzip data is corrupt: {error}") from None
        except UnicodeDecodeError:
            raise InputError(
                f"{place}: not UTF-8 text; save the file as JSON Lines or CSV in UTF-8, plain or gzipped"
            ) from None
        if not line:
            return
        if text and not text.isspace():
            room, last = LONGEST_LINE, number
        elif number - last > MOST_BLANK_LINES:
            raise InputError(f"{place}: more than {MOST_BLANK_LINES} blank lines in a row")
        else:
            room -= len(line)
        yield text


def _parsed(line: str, place: str) -> Any:
    if _has_too_many_values(line):
        raise InputError(f"{place}: has over {MOST_VALUES:,} values; each line must be one group")
    try:
        return _DECODER.decode(line)
    except json.JSONDecodeError as error:
        if line.strip() in ("[", "{") or "}\r{" in line:
            cause = "its lines end in a bare CR" if "}\r{" in line else "it is indented JSON"
            raise InputError(
                f"{place}: {cause}; write JSON Lines, with one whole object on each line"
            ) from None
        problem = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
        if found := line[error.pos : error.pos + 12]:
            problem += f", found {found!r}"
        raise InputError(f"{place}: not valid JSON: {problem}; {_advice(line, error.pos)}") from None
    except RecursionError:
        raise InputError(f"{place}: is nested more than {DEEPEST_NESTING} deep") from None
    except ValueError:
        raise InputError(f"{place}: holds a number too long to read; put it in quotes") from None


def _has_too_many_values(line: str) -> bool:
    """Parsed, a small value takes some twenty times the memory of its text."""
    if line.count(",") <= MOST_VALUES:
        return False
    commas = (found for found in _STRING_OR_COMMA.finditer(line) if found[1])
    return next(islice(commas, MOST_VALUES, None), None) is not None


def _advice(line: str, position: int) -> str:
    if line.startswith(("#", "//"), position):
        return "JSON has no comments"
    if line[position:] == "," or (
        line.startswith(("}", "]"), position) and line[:position].rstrip()[-1:] == ","
    ):
        return "remove the trailing comma"
    return "each line must be one whole object"
