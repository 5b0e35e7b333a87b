"""The part of a judge's reply that is not reasoning. A judge also writes about the policy's marks."""

import json
import re
from bisect import bisect
from collections.abc import Iterator
from contextlib import suppress

from rewardline._pipeline.rollouts.reasoning import Marks
from rewardline._workers.judge.parsing.json_values import FoundJson, rewrite_json
from rewardline._workers.judge.parsing.quotations import set_apart
from rewardline._workers.judge.parsing.text import Unreadable

_HELD = re.compile("\ufffc(\\d+)\ufffc")
_AFTER_A_WORD = re.compile(
    r"(?<=[^\W\d] )|(?<=[^\W\d] \()|(?<=[\u3040-\u9fff])|(?<=[^\W\d]>[/ ])|(?<=\.\.\.)|(?<=\n- )"
)
_MID_SENTENCE = re.compile(r"(?<=[^\W\d] )|(?<=: )")
_GOES_ON = re.compile(r"[.,;)/\u3002\uff0c]| (?P<letter>[^\W\d])| ?(?:标签|標籤|标记|タグ|태그)")
_MAY_BE_A_VERDICT = re.compile(r"[:\uff1a][\s*]*+(?:\d|yes\b|no\b)|\[\[|\ufffc", re.IGNORECASE)


def spoken_text(reply: str, marks: Marks) -> str:
    """The reply without reasoning, of which something must be left."""
    held: list[str] = []

    def hold(source: str) -> str:
        held.append(source)
        return f"\ufffc{len(held) - 1}\ufffc"

    def hold_json(found: FoundJson) -> str:
        # A draft that is given up must not take the end of the reasoning with it.
        given_up = not found.closed and reply[: found.start].strip("`json \r\n")
        return found.source if given_up else hold(found.source)

    text = rewrite_json(reply := reply.replace("\ufffc", ""), hold_json)
    pieces, copied = [], 0
    for mark in _mentioned_marks(text, marks):
        pieces += [text[copied : mark.start()], hold(mark[0])]
        copied = mark.end()
    final = marks.final_text("".join([*pieces, text[copied:]]))
    text = _HELD.sub(lambda place: held[int(place[1])], final).strip()
    if text.startswith('"{'):  # JSON that was encoded twice
        with suppress(ValueError):
            text = json.loads(text)
    if text:
        return text
    if reply.strip():
        raise Unreadable("only reasoning: the reply has nothing outside it")
    raise Unreadable("no verdict: the reply is empty")


def _mentioned_marks(text: str, marks: Marks) -> Iterator[re.Match[str]]:
    """Those that are quoted, or that stand as a word in a sentence."""
    if not (found := list(marks.find(text))):
        return
    edges = [edge for quote in set_apart(text) for edge in quote.span() if _is_closed(quote)]
    first = True
    for mark in found:
        after_a_word, rest = _AFTER_A_WORD.match(text, mark.start()), _GOES_ON.match(text, mark.end())
        goes_on = rest and not (rest["letter"] or "").isupper()
        if bisect(edges, mark.start()) % 2 or (after_a_word and goes_on):
            yield mark
            continue
        # It may end reasoning that the prompt opened, or be a mention that would erase the verdict.
        in_doubt = first and _MID_SENTENCE.match(text, mark.start()) and not marks.opens(mark)
        if in_doubt and _MAY_BE_A_VERDICT.search(text, 0, mark.start()):
            raise Unreadable(f"ambiguous: {mark[0]} may end reasoning, or be quoted")
        first = False


def _is_closed(quote: re.Match[str]) -> bool:
    """A fence that a draft left open must not take the end of the reasoning with it."""
    return not quote["fence"] or quote[0].endswith(("```", "~~~"))
