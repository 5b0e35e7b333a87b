"""Users' values as JSON that both databases store alike."""

import hashlib
import json
import math
import numbers
import re
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

DEEPEST_NESTING = 100
LONGEST_INTEGER_BITS = 14_000  # Python refuses to write or read more than 4,300 digits

# PostgreSQL refuses NUL, and UTF-8 cannot hold half of a surrogate pair. Models emit both.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def sanitize_text(text: str) -> str:
    try:
        # Encoding finds a surrogate many times faster than the pattern does.
        if "\0" not in text and (text.isascii() or text.encode()):
            return text
    except UnicodeEncodeError:
        pass
    return _UNSTORABLE.sub("\ufffd", text)


def shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [{len(text) - most} characters left out] {text[-most // 2 :]}"


def to_jsonable(value: Any, depth: int = 0) -> Any:
    """Copy a value as JSON types. Arrays and tensors become lists, NaN and infinity null."""
    if depth > DEEPEST_NESTING:
        raise ValueError(f"is nested more than {DEEPEST_NESTING} deep")
    if isinstance(value, str):
        return sanitize_text(str(value))
    if isinstance(value, int) and value.bit_length() > LONGEST_INTEGER_BITS:
        raise ValueError("holds a number too long to store; give it as text")
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [to_jsonable(item, depth + 1) for item in value]
    if isinstance(value, (dict, Mapping)):  # asking an abstract class is slow
        return {sanitize_text(str(key)): to_jsonable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, UUID | date | PurePath):
        return sanitize_text(str(value))
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, numbers.Rational):
        return to_jsonable(float(str(value)))  # as it prints: float32's 0.1 is not 0.10000000149
    if hasattr(value, "tolist"):
        return to_jsonable(value.tolist(), depth + 1)
    raise ValueError(f"holds a {type(value).__name__}, which is not JSON")


def to_json(value: Any) -> str:
    return _ENCODER.encode(value)


def content_hash(value: Any) -> str:
    """A content hash. Stored verdicts are found by it, so it must never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
