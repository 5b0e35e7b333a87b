"""A reply's text in the one form that the readers work on."""

import re
import unicodedata

from rewardline._workers.endpoints.errors import Unreadable as Unreadable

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


def plain_text(text: str) -> str:
    """In lower case, without emphasis, invisible characters or unusual spacing."""
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).translate(_LOOKALIKES)
    text = _EMPHASIS.sub("", text.lower()).replace("_", " ")
    return _ODD_SPACES.sub(" ", text).strip()
