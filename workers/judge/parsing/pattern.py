"""Reading a judge's reply. Each reader takes `spoken_text`, and raises `Unreadable` sooner than guess."""

import re
from collections import deque

from rewardline._workers.judge.parsing.numbers import read_number
from rewardline._workers.judge.parsing.text import Unreadable, spoken_text
from rewardline._workers.judge.parsing.yes_no import read_yes_no

__all__ = ["Unreadable", "read_number", "read_pattern", "read_yes_no", "spoken_text"]


def read_pattern(reply: str, pattern: re.Pattern[str]) -> str:
    """The first group of the last match; the whole match if there are no groups."""
    last = deque(pattern.finditer(reply), maxlen=1)
    if not last:
        raise Unreadable("no verdict: the pattern does not match")
    verdict: str | None = last[0][1 if pattern.groups else 0]
    if verdict is None:
        raise Unreadable("no verdict: the pattern's first group is not part of its last match")
    return verdict
