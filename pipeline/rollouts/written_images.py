"""Images that a tool returns as base64 within its text, as it must where a result can only be a string."""

import base64
import re
from collections.abc import Callable
from typing import Any

# The bare forms are how PNG, JPEG, GIF and WebP begin. JSON may escape `/`, `+`, `=` and line breaks.
_BEGINNING = r"iVBORw0KGgo|\\{0,3}/9j\\{0,3}/|R0lGOD[dl]h|UklGR[\w+/\\]{6,12}?(?:XRUJQ|dFQlA)"
_DIGIT = r"[A-Za-z0-9+/=]|\\{1,3}(?:/|u00(?:2[bB]|3[dD]))"
_BREAK = r"(?:\\{1,2}r)?\\{1,2}n|\r?\n"
# Only a full line goes on in the next, so the words after an image are not taken for more of it.
_IMAGE = re.compile(
    rf"(?:data:image\\{{0,3}}/[\w.+-]{{1,20}};base64,|(?<![A-Za-z0-9+/\\])|(?<=\\n))"
    rf"(?=(?:{_DIGIT}){{48}})(?P<data>(?={_BEGINNING})"
    rf"(?:(?:(?:{_DIGIT}){{75}}[A-Za-z0-9+/]|(?:{_DIGIT}){{63}}[A-Za-z0-9+/])(?:{_BREAK}))*+"
    rf"(?:[A-Za-z0-9+/=]++|{_DIGIT})*+)"
)
_SIGNS = ("iVBORw0KGgo", "/9j", "R0lGOD", "UklGR")
_ENDINGS = (b"IEND\xaeB`\x82", b"\xff\xd9", b"\0;")


def replace_written(text: str, change: Callable[[str], str]) -> str:
    """`change` gets each image's base64, as it is written."""
    return _IMAGE.sub(lambda found: change(found["data"]), text) if any(s in text for s in _SIGNS) else text


def written_url(written: str) -> str | None:
    """None unless it is whole. Long results are often cut off, and a provider would refuse what is left."""
    plain = re.sub(r"\\+u00(..)", lambda found: chr(int(found[1], 16)), written)
    plain = re.sub(r"\\+[rn]|[\\\s=]", "", plain)
    try:
        data = base64.b64decode(plain + "==")
    except ValueError:
        return None
    whole = data.endswith(_ENDINGS) or len(data) == int.from_bytes(data[4:8], "little") + 8
    return f"data:;base64,{plain}" if whole else None


def map_written(value: Any, change: Callable[[str], str], from_tool: bool = False) -> Any:
    """Of messages. What a model or a user wrote stays as it is."""
    if isinstance(value, dict):
        from_tool = from_tool or value.get("role") == "tool" or value.get("type") == "tool_result"
        return {key: map_written(each, change, from_tool) for key, each in value.items()}
    if isinstance(value, list):
        return [map_written(each, change, from_tool) for each in value]
    return replace_written(value, change) if from_tool and isinstance(value, str) else value
