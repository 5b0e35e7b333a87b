"""Reading a rating."""

import re
from collections.abc import Iterator

from workers.judge.verdict_markers import (
    Marker,
    Markup,
    Slot,
    Standing,
    blank_marker,
    choose,
    clause_before,
    prose_standing,
)
from workers.judge.verdict_text import plain_text

_VAGUE_LABELS = ("grade", "verdict", "overall")
_MARKUP = Markup("score", "rating", *_VAGUE_LABELS)

_NUMBER = r"[-+]?(?:\d++(?:\.\d++)?+|\.\d++)(?:e[-+]?\d++)?+"
_CLOSERS = r"""(?:\s*+(?:[\]}]|</[a-z ]{1,20}>|\\[)\]])|[)"'$]){0,6}+"""
_OUT_OF = rf"(?:/|out of(?: a possible)?|of(?= \d)|on a scale (?:of|from) {_NUMBER} ?(?:to|-))"
_VALUE = re.compile(
    rf"(?P<number>{_NUMBER})(?P<percent> ?\\?%)?{_CLOSERS}"
    rf"(?:(?: points?| stars?)?,? ?\(?{_OUT_OF} ?(?P<top>{_NUMBER}|[a-z]*+){_CLOSERS})?"
)
_SPELLED_TOPS = {"one": "1", "three": "3", "four": "4", "five": "5", "ten": "10"}
_TOP_IN_NOTE = re.compile(rf"(?:\d ?- ?|to |out of |/)({_NUMBER})$")

# A range, a list, a sum, a decimal comma or a suffix: the number alone is not what the judge wrote.
_RUNS_ON = re.compile(
    r"""\w|\+|[.,:]\d|,\ \d++(?!\ [a-z])|\ \d|\ and\ a\ half
        |\ ?(?:[-~+*\u00d7^=/]|\.\.++|,?\ ?(?:to|or|and)(?:\ maybe)?\ )\ ?(?:\[\[|\\boxed\{)?-?\.?\d""",
    re.VERBOSE,
)
_ENDS_A_RANGE = re.compile(r"\d[\]}]{0,2} ?(?:[-~]|to|or|and) ?$")
_ENDS_LINE = re.compile(r"\.? ?(?:\n|\Z)")

_FRACTION = re.compile(rf"(?<![\w.,/+-])(?<![=+*] )(?={_NUMBER}(?: points?| stars?)? ?(?:/|out of ))")
# "3/10 tests pass" counts things; a rating ends its phrase.
_COUNTS_THINGS = re.compile(r" (?!(?:overall|because|since|as|for|due|given|points|stars)\b)[a-z]")
# "The chance is 3/10" is mathematics. A rating stands apart, or its clause speaks of rating.
_INTRODUCES_RATING = re.compile(
    r"(?:^|[,(\[\"'#\u2014-]| an?(?: [a-z]+)?) *$"
    r"| (?:rating|overall|worth|say|(?:rate|score|grade|give|get|earn|deserve|merit|award|receive)[sd]?)\b"
)
_CLOSING_STATEMENT = re.compile(rf"\b(?:score|rating) (?:is|of) (?:an? )?(?={_NUMBER}\.?\Z)")
_BARE_LINE = re.compile(rf"""(?:#++ )?[\[("'$]?({_NUMBER}) ?%?[\])"'$]?\.?""")


def read_number(reply: str, scale: tuple[float, float]) -> float:
    """The judge's rating as it wrote it, which lies on `scale`. The scale may descend."""
    text = _MARKUP.flatten_json(plain_text(reply))
    low, high = sorted(scale)
    markers = []
    marked = set()
    for slot in _MARKUP.slots(text):
        marked.add(slot.value_at)
        if marker := _read_slot(text, slot, low, high):
            markers.append(marker)
    for value, standing in _unmarked_values(text):
        if value.start() not in marked:
            markers.append(_checked(text, value, value.start(), standing, low, high))
    return choose(markers, "rating")


def _read_slot(text: str, slot: Slot, low: float, high: float) -> Marker | None:
    value = _VALUE.match(text, slot.value_at)
    if value is None or slot.closer not in value[0]:
        return blank_marker(text, slot)
    if slot.below_label and not _ENDS_LINE.match(text, value.end()):
        return None  # the first item of a numbered list
    if (
        text.startswith(_VAGUE_LABELS, slot.start)
        and not slot.closer
        and _COUNTS_THINGS.match(text, value.end())
    ):
        return None  # "Overall: 3 errors"
    noted_top = _TOP_IN_NOTE.search(slot.note)
    if noted_top and float(noted_top[1]) != high:
        return Marker(
            slot.start, slot.standing, None, f"off the scale: rated ({slot.note}), not up to {high:g}"
        )
    return _checked(text, value, slot.start, slot.standing, low, high)


def _unmarked_values(text: str) -> Iterator[tuple[re.Match[str], Standing]]:
    starts = [found.end() for found in _CLOSING_STATEMENT.finditer(text, max(0, len(text) - 60))]
    if "/" in text or "out of" in text:
        fractions = (found.start() for found in _FRACTION.finditer(text))
        starts += [start for start in fractions if _INTRODUCES_RATING.search(clause_before(text, start))]
    for start in starts:
        value, standing = _VALUE.match(text, start), prose_standing(text, start)
        if value and standing is not None and not _COUNTS_THINGS.match(text, value.end()):
            yield value, standing

    above, _, last_line = text.rpartition("\n")
    line = _BARE_LINE.fullmatch(text, len(text) - len(last_line.lstrip()))
    # After a colon, a number on the last line is some output or result that the judge is showing.
    if line and not above.rstrip().endswith(":") and (value := _VALUE.match(text, line.start(1))):
        yield value, Standing.LOOSE


def _checked(
    text: str, value: re.Match[str], start: int, standing: Standing, low: float, high: float
) -> Marker:
    number = float(value["number"]) + 0.0  # adding 0.0 turns -0.0 into 0.0
    top = "100" if value["percent"] else value["top"]
    second_of_two = not text[start].isalpha() and _ENDS_A_RANGE.search(text, max(0, start - 10), start)
    fault = ""
    if second_of_two or _RUNS_ON.match(text, value.end()):
        excerpt = text[max(0, value.start() - 10) : value.end() + 10][:60]
        fault = f"ambiguous: not one plain number in {excerpt!r}"
    elif top is not None and not _is_top(top, high):
        fault = f"off the scale: {value[0][:40]!r} is not out of {high:g}"
    elif not low <= number <= high:
        fault = f"off the scale: {number:g} is not between {low:g} and {high:g}"
    return Marker(start, standing, number, fault)


def _is_top(written: str, high: float) -> bool:
    try:
        return float(_SPELLED_TOPS.get(written, written)) == high
    except ValueError:
        return False
