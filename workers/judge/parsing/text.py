"""The part of a judge's reply that may hold its verdict."""

import json
import re
import unicodedata
from contextlib import suppress

from rewardline._pipeline.rollouts.reasoning import Marks
from rewardline._workers.endpoints.errors import Unreadable as Unreadable
from rewardline._workers.judge.parsing.json_values import FoundJson, rewrite_json

_HELD = re.compile("\ufffc(\\d+)\ufffc")
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]"
)
_LOOKALIKES = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},  # full-width ASCII
    **dict.fromkeys([*range(0x2010, 0x2014), 0x2212], "-"),
    **dict.fromkeys([0x2018, 0x2019], "'"),
    **dict.fromkeys([0xAB, 0xBB, 0x201C, 0x201D, 0x201E, 0x300C, 0x300D], '"'),
    0x3001: ", ",
    0x3002: ". ",
    0x3010: "[",
    0x3011: "]",
    0x301C: "~",  # CJK punctuation
}
# A star between digits multiplies: dropping it would turn 1*0 into 10.
_EMPHASIS = re.compile(r"(?<![\d*`])[*`]++|(?<=\d)[*`]++(?!\d)")
_ODD_SPACES = re.compile(r"[^\S\n]{2,}|[^\S\n ]")


def spoken_text(reply: str, marks: Marks) -> str:
    """The reply without reasoning, of which something must be left. A mark that JSON quotes is no mark."""
    held: list[str] = []

    def hold(found: FoundJson) -> str:
        # A draft that is given up must not take the end of the reasoning with it.
        if not found.closed and reply[: found.start].strip("`json \r\n"):
            return found.source
        held.append(found.source)
        return f"\ufffc{len(held) - 1}\ufffc"

    final = marks.final_text(rewrite_json(reply := reply.replace("\ufffc", ""), hold))
    text = _HELD.sub(lambda place: held[int(place[1])], final).strip()
    if text.startswith('"{'):  # JSON that was encoded twice
        with suppress(ValueError):
            text = json.loads(text)
    if text:
        return text
    if reply.strip():
        raise Unreadable("only reasoning: the reply has nothing outside it")
    raise Unreadable("no verdict: the reply is empty")


def plain_text(text: str) -> str:
    """In lower case, without emphasis, invisible characters or unusual spacing."""
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).translate(_LOOKALIKES)
    text = _EMPHASIS.sub("", text.lower()).replace("_", " ")
    return _ODD_SPACES.sub(" ", text).strip()
