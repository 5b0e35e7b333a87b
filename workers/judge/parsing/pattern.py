"""Reading a judge's reply. Each reader takes `spoken_text`, and raises `Unreadable` sooner than guess."""

import re
from bisect import bisect
from collections import deque

from rewardline._workers.judge.parsing.numbers import read_number
from rewardline._workers.judge.parsing.quotations import spans
from rewardline._workers.judge.parsing.spoken import spoken_text
from rewardline._workers.judge.parsing.text import Unreadable
from rewardline._workers.judge.parsing.yes_no import read_yes_no

__all__ = ["Unreadable", "read_number", "read_pattern", "read_yes_no", "spoken_text"]

_MARKED = re.compile(r"[:\uff1a]|\[\[")


def read_pattern(reply: str, pattern: re.Pattern[str]) -> str:
    """The first group of the last match outside quotations; the whole match if there are no groups."""
    # A lone word in quotation marks, as in `The better one is "B"`, may be just what the pattern wants.
    quoted = [span for span in spans(reply) if span.quoted and _MARKED.search(reply, span.start, span.end)]
    edges = [edge for span in quoted for edge in (span.start, span.end)]
    last = deque((each for each in pattern.finditer(reply) if not bisect(edges, each.start()) % 2), maxlen=1)
    if not last:
        raise Unreadable("no verdict: the pattern does not match")
    verdict: str | None = last[0][1 if pattern.groups else 0]
    if verdict is None:
        raise Unreadable("no verdict: the pattern's first group is not part of its last match")
    return verdict
