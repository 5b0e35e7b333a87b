"""Reading a file of groups: one JSON object a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.errors import InputError


def read_group_file(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's value, with its place as `file:line`."""
    try:
        with path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield f"{path}:{number}", _parsed(line, f"{path}:{number}")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _parsed(line: bytes, place: str) -> Any:
    try:
        return json.loads(line.decode("utf-8-sig").rstrip(), strict=False)
    except UnicodeDecodeError:
        raise InputError(f"{place}: not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        if line.strip() in (b"[", b"{") or b"}\r{" in line:
            cause = "its lines end in a bare CR" if b"}\r{" in line else "it is indented JSON"
            raise InputError(
                f"{place}: {cause}; write JSON Lines, with one whole object on each line"
            ) from None
        problem = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
        raise InputError(f"{place}: not valid JSON: {problem}; each line must be one whole object") from None
    except (RecursionError, ValueError):
        raise InputError(f"{place}: holds a value too deeply nested or a number too long to read") from None
