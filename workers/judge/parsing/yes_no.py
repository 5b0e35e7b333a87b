"""Reading a yes or a no."""

import re

from rewardline._workers.judge.parsing.fields import Fields
from rewardline._workers.judge.parsing.markers import (
    Marker,
    Markup,
    Precedence,
    blank_marker,
    choose,
    labelled,
    prose_standing,
)
from rewardline._workers.judge.parsing.words import NO, RIGHT, VERDICT_LABELS, WRONG, YES

# In JSON, `answer` is as often the answer that is judged.
_KEYS = "verdict|decision|judge?ment|conclusion|result|correct|overall"
_MARKUP = Markup(f"{_KEYS}|answer", VERDICT_LABELS)
_AFFIRMS = re.compile(f"yes|true|{YES}|{RIGHT}")

# "No errors" and "no-one" answer nothing: "no" has to end its phrase, or be followed by a new one.
_NO = r"no\b(?![-'/]\w|\.\d| (?!(?:it|the|this|that|they|there|i|because|since|as|but|or|and)\b)\w)"
_WORD = rf"yes\b(?!-\w)|{_NO}"
_FOREIGN_WORD = rf"(?:{YES}|{NO})(?=[.,!\]}}<]| ?$)"
_MARKED_WORD = re.compile(rf"{_WORD}|(?:true|false)\b(?! \w)|{_FOREIGN_WORD}", re.MULTILINE)
# Other words answer only where they stand apart. After a colon, a last "True" is some program's output.
_WORD_APART = re.compile(
    rf"(?:^|[:.] ?)({_FOREIGN_WORD})|(?:\A|[^:\s]\s{{0,9}}\n(?=\w+\.?\Z)|: )(true|false)\.? ?$", re.MULTILINE
)
# "Correct" answers only as the whole value of a label. "The answer is correct" may be a step of the analysis.
_ASSESSMENT = re.compile(rf"(?:{RIGHT}|{WRONG})(?=[.!\]}}<]| ?$)", re.MULTILINE)
_FLAGS = "verdict|correct|pass(?:ed)?|(?:criteri(?:a|on) )?met"
_FIELDS = Fields(
    f"{_KEYS}|grade|{_FLAGS}|{VERDICT_LABELS}",
    lambda value: _MARKED_WORD.fullmatch(value) or _ASSESSMENT.fullmatch(value),
    "field: {value}",
    flags=_FLAGS,
)
_WORD_IN_PROSE = re.compile(
    rf"""(?:^|[.,:;!?] |:|\b(?:is|so|say) )[-#>"'(\[ ]{{0,4}}({_WORD})""", re.MULTILINE
)
_BOTH_WORDS = re.compile(
    r"""\b(?:yes|no|true|false)[\]}"']{0,2}(?: ?[/|] ?|,? (?:or|and) )"""
    rf"""[\["']{{0,2}}(?:{_MARKED_WORD.pattern})"""
)
_CLOSED = re.compile(r"""[\s."']{0,20}+(?:\]\]|\}|</)""")


def read_yes_no(reply: str) -> bool:
    """The judge's yes or no. A marked verdict may also be true or false."""
    text = _FIELDS.as_prose(reply)
    # Both words of "yes or no" name the choice without making it.
    text = _BOTH_WORDS.sub("n/a", text)
    markers = []
    marked = set()
    for slot in _MARKUP.slots(text):
        marked.add(slot.value_at)
        word = _MARKED_WORD.match(text, slot.value_at)
        if not word and slot.label != "answer" and (slot.closer or ":" in text[slot.start : slot.value_at]):
            word = _ASSESSMENT.match(text, slot.value_at)
        if word and (not slot.closer or _CLOSED.match(text, word.end())):
            markers.append(labelled(Marker(slot.start, slot.standing, _affirms(word[0])), slot))
        elif slot.standing == Precedence.DECLARED and (blank := blank_marker(text, slot)):
            markers.append(blank)
    for word in [*_WORD_IN_PROSE.finditer(text), *_WORD_APART.finditer(text)]:
        start, end = word.span(word.lastindex or 0)
        standing = prose_standing(text, start)
        if standing is not None and start not in marked and not text.startswith("?", end):
            markers.append(Marker(start, standing, _affirms(text[start:end])))
    return bool(choose(text, markers, "yes or no"))


def _affirms(word: str) -> bool:
    return bool(_AFFIRMS.fullmatch(word))
