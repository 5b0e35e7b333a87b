"""Reading a rating."""

import re
from collections.abc import Iterator

from rewardline._workers.judge.parsing.fields import Fields, largest_number
from rewardline._workers.judge.parsing.markers import (
    CONDITIONAL,
    Marker,
    Markup,
    Precedence,
    Slot,
    blank_marker,
    choose,
    clause_before,
    labelled,
    prose_standing,
)
from rewardline._workers.judge.parsing.words import (
    FULL_MARKS,
    I_AWARD,
    IS_AT_THE_END,
    OUT_OF,
    POINTS,
    RATING_LABELS,
)

_VAGUE_LABELS = ("grade", "verdict", "overall")
_LABELS = "|".join(["score", "rating", *_VAGUE_LABELS])
_REMARK_LABELS = ("note", "nota")  # a rating in one language, and a remark in the same or another
_MARKUP = Markup(_LABELS, RATING_LABELS)

_NUMBER = r"[-+]?(?:\d++(?:\.\d++)?+|\.\d++)(?:e[-+]?\d++)?+"
_CLOSERS = r"""(?:\s*+(?:[\]}]|</[a-z ]{1,20}>|\\[)\]])|[)"'$]){0,6}+"""
_OUT_OF = (
    rf"(?:/|(?<=\}})\{{|out of(?: a possible)?|{OUT_OF}|on a scale (?:of|from) {_NUMBER} ?(?:to|-)"
    r"|on (?:an?|the) (?:\d++ ?(?:to|-) ?(?=\d)|(?=\w++[- ]point)))"
)
_VALUE = re.compile(
    rf"(?P<number>{_NUMBER})(?P<percent> ?\\?%)?{_CLOSERS}"
    rf"(?: ?{POINTS})?(?:,? ?\(?(?:{_OUT_OF}|(?=\d++ ?{POINTS}? ?{FULL_MARKS})) ?(?P<top>{_NUMBER}|[a-z]*+)"
    rf"(?:[ -]?{POINTS})?(?: ?{FULL_MARKS}| scale)?{_CLOSERS})?"
)
_FIELDS = Fields(f"{_LABELS}|{RATING_LABELS}", _VALUE.fullmatch, "part {key}: {value}")
_SPELLED_TOPS = {"one": "1", "three": "3", "four": "4", "five": "5", "ten": "10"}
# The brackets after a label give the scale, unless they only number something, as "(answer 2)" does.
_NUMBERS_A_THING = re.compile(rf"(?!max|{OUT_OF})[^\W\d]++ ?\d++")
_SCALE_FIRST = re.compile(
    rf"(?<![\d.])(\d++) ?(?:{POINTS}? ?{FULL_MARKS} ?(?:中|で|에|下?为)|[点分]中|段階中)"
    rf" ?({_NUMBER})(?: ?{POINTS})?"
)
# A comma is a decimal point before a scale, or under the label of a language that writes it so.
_DECIMAL_COMMA = re.compile(
    rf"(?:(?:{RATING_LABELS})(?<![\u3040-\ud7ff]) ?[:\u2014-] |: (?=\d++,\d\d? ?/))\d++,(?=\d\d?(?![\d,]))"
)

# A range, a list, a sum, a decimal comma or a suffix: the number alone is not what the judge wrote.
_RUNS_ON = re.compile(
    r"""\d|\+|[.,:]\d|,\ \d++(?!\ [a-z])|\ \d|\ and\ a\ half
        |\ ?(?:[-~+*\u00d7^=/]|\.\.++|,?\ ?(?:to|or|and)(?:\ maybe)?\ )\ ?(?:\[\[|\\boxed\{)?-?\.?\d""",
    re.VERBOSE,
)
_SUFFIX = re.compile(rf"(?!{IS_AT_THE_END})\w")
_ENCLOSED = re.compile(r"[\]}>]")
_ENDS_A_RANGE = re.compile(r"\d[\]}]{0,2} ?(?:[-~]|to|or|and) ?$")
_ENDS_LINE = re.compile(r"\.? ?(?:\n|\Z)")
# In words that we cannot read, what follows may give a range or another scale.
_GOES_ON = re.compile(r" \w| ?\([^()\n]{0,30}\d")
_AFTER_ANY_LABEL = re.compile(rf"[^\W\d] ?: ?(?={_NUMBER})")
_FOREIGN_LABEL = re.compile(r"[^\W\x00-\x7f][\w ]*+: ?\Z")
_ENDS_PHRASE = re.compile(r" ?(?:[.,;](?!\d)|\n|\Z)")

_FRACTION = re.compile(rf"(?<![\w.,/+-])(?<![=+*] )(?={_NUMBER}(?: points?| stars?)? ?(?:/|out of ))")
# "3/10 tests pass" counts things; a rating ends its phrase.
_COUNTS_THINGS = re.compile(r" (?!(?:overall|because|since|as|for|due|given|points|stars)\b)[a-z]")
# "The chance is 3/10" is mathematics. A rating stands apart, or its clause speaks of rating.
_INTRODUCES_RATING = re.compile(
    r"(?:^|[,(\[\"'#\u2014-]| an?(?: [a-z]+)?) *$"
    r"| (?:rating|overall|worth|say|(?:rate|score|grade|give|get|earn|deserve|merit|award|receive)[sd]?)\b"
)
_CLOSING_STATEMENT = re.compile(rf"\b(?:score|rating) (?:is|of) (?:an? )?(?={_NUMBER}\.?\Z)")
_AWARDED = re.compile(rf"{I_AWARD}(?: (?:an?|un|uno|um|eine))? ?(?={_NUMBER})")
_ENDS_SENTENCE = re.compile(r"\.(?!\d)|!")
_BARE_LINE = re.compile(rf"""(?:#++ )?[\[("'$]?({_NUMBER}) ?(?:%|{POINTS})?[\])"'$]?\.?""")


def read_number(reply: str, scale: tuple[float, float]) -> float:
    """The judge's rating as it wrote it, which lies on `scale`. The scale may descend."""
    text = _FIELDS.as_prose(reply)
    if not text.isascii():
        text = _SCALE_FIRST.sub(r"\2/\1", text)
    if re.search(r"\d,\d", text):
        text = _DECIMAL_COMMA.sub(lambda found: f"{found[0][:-1]}.", text)
    low, high = sorted(scale)
    markers = []
    marked = set()
    for slot in _MARKUP.slots(text):
        marked.add(slot.value_at)
        if marker := _read_slot(text, slot, low, high):
            markers.append(labelled(marker, slot))
    for value, standing in _unmarked_values(text):
        if value.start() not in marked:
            marker = _checked(text, value, value.start(), standing, low, high)
            foreign = _FOREIGN_LABEL.search(text, max(0, value.start() - 40), value.start())
            markers.append(marker._replace(label=None) if foreign else marker)
    return choose(text, markers, "rating")


def _read_slot(text: str, slot: Slot, low: float, high: float) -> Marker | None:
    value = _VALUE.match(text, slot.value_at)
    if slot.label in _REMARK_LABELS and not (value and (slot.closer or _ENDS_LINE.match(text, value.end()))):
        return None
    if value is None or slot.closer not in value[0]:
        return blank_marker(text, slot)
    if slot.below_label and not _ENDS_LINE.match(text, value.end()):
        return None  # the first item of a numbered list
    if slot.label in _VAGUE_LABELS and not slot.closer and _COUNTS_THINGS.match(text, value.end()):
        return None  # "Overall: 3 errors"
    if slot.foreign and not slot.closer and _GOES_ON.match(text, value.end()):
        return Marker(slot.start, slot.standing, None, f"ambiguous: more follows {value[0][:40]!r}")
    if text[slot.start : slot.value_at].rstrip().endswith(("-", "\u2014")):
        mid_line = text[max(0, slot.start - 4) : slot.start].rpartition("\n")[2].strip("#>- ")
        if mid_line or not _ENDS_PHRASE.match(text, value.end()):
            return None  # a subtraction, or a remark
        if low < 0:
            return Marker(slot.start, slot.standing, None, "ambiguous: a dash may be a minus sign")
    if largest_number(slot.note) not in (None, high) and not _NUMBERS_A_THING.fullmatch(slot.note):
        return Marker(
            slot.start, slot.standing, None, f"off the scale: rated ({slot.note}), not up to {high:g}"
        )
    return _checked(text, value, slot.start, slot.standing, low, high)


def _unmarked_values(text: str) -> Iterator[tuple[re.Match[str], Precedence]]:
    starts = [found.end() for found in _CLOSING_STATEMENT.finditer(text, max(0, len(text) - 60))]
    if "/" in text or "out of" in text:
        fractions = (found.start() for found in _FRACTION.finditer(text))
        starts += [start for start in fractions if _INTRODUCES_RATING.search(clause_before(text, start))]
    for start in starts:
        value, standing = _VALUE.match(text, start), prose_standing(text, start)
        if value and standing is not None and not _COUNTS_THINGS.match(text, value.end()):
            yield value, standing

    for label in _AFTER_ANY_LABEL.finditer(text):
        value = _VALUE.match(text, label.end())
        standing = prose_standing(text, label.end()) if value else None
        if value and standing is not None and _ENDS_PHRASE.match(text, value.end()):
            # "8 von 10" is on the scale by its own account, as "8/10" is.
            yield value, standing if value["top"] else Precedence.UNRANKED

    for award in _AWARDED.finditer(text):
        value = _VALUE.match(text, award.end())
        whole = value and _ENDS_SENTENCE.match(text, value.end())
        if value and whole and not CONDITIONAL.match(clause_before(text, award.end())):
            yield value, Precedence.LOOSE

    above, _, last_line = text.rpartition("\n")
    line = _BARE_LINE.fullmatch(text, len(text) - len(last_line.lstrip()))
    # After a colon, a number on the last line is some output or result that the judge is showing.
    if line and not above.rstrip().endswith(":") and (value := _VALUE.match(text, line.start(1))):
        yield value, Precedence.LOOSE


def _checked(
    text: str, value: re.Match[str], start: int, standing: Precedence, low: float, high: float
) -> Marker:
    number = float(value["number"]) + 0.0  # adding 0.0 turns -0.0 into 0.0
    top = "100" if value["percent"] else value["top"]
    second_of_two = not text[start].isalpha() and _ENDS_A_RANGE.search(text, max(0, start - 10), start)
    fault = ""
    suffixed = _SUFFIX.match(text, value.end()) and not _ENCLOSED.search(value[0])
    if second_of_two or suffixed or _RUNS_ON.match(text, value.end()):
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
