"""The part of a judge's reply that may hold its verdict."""

import re

_REASONING_TAG = re.compile(r"<(/?)(think|thinking|thought|reasoning)\s*+>|\[(/?)(think)\]", re.IGNORECASE)
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]"
)
_LOOKALIKES = {
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},  # full-width ASCII
    **dict.fromkeys([*range(0x2010, 0x2014), 0x2212], "-"),
    **dict.fromkeys([0x2018, 0x2019], "'"),
    **dict.fromkeys([0x201C, 0x201D], '"'),
}
# A star between digits multiplies: dropping it would turn 1*0 into 10.
_EMPHASIS = re.compile(r"(?<![\d*`])[*`]++|(?<=\d)[*`]++(?!\d)")
_ODD_SPACES = re.compile(r"[^\S\n]{2,}|[^\S\n ]")


class Unreadable(ValueError):
    """The reply holds no verdict that can be trusted. The message starts with the reason."""


def without_reasoning(reply: str) -> str:
    """Drop every reasoning block, including one that never ends or whose opening tag was in the prompt."""
    kept: list[str] = []
    inside = None
    resume_at = 0
    for tag in _REASONING_TAG.finditer(reply):
        closes, name = tag[1] or tag[3], (tag[2] or tag[4]).lower()
        if inside is None and not closes:
            kept.append(reply[resume_at : tag.start()])
            inside = name
        elif closes and inside in (None, name):
            if inside is None:
                kept.clear()
            inside, resume_at = None, tag.end()
    if inside is None:
        kept.append(reply[resume_at:])
    return "\n".join(kept).strip()


def spoken_text(reply: str) -> str:
    """The reply without reasoning, of which something must be left."""
    text = without_reasoning(reply)
    if text:
        return text
    if reply.strip():
        raise Unreadable("only reasoning: the reply has nothing outside it")
    raise Unreadable("no verdict: the reply is empty")


def plain_text(reply: str) -> str:
    """The spoken text in lower case, without emphasis, invisible characters or unusual spacing."""
    if not reply.isascii():
        reply = _INVISIBLE.sub("", reply).translate(_LOOKALIKES)
    text = _EMPHASIS.sub("", spoken_text(reply).lower()).replace("_", " ")
    return _ODD_SPACES.sub(" ", text).strip()
