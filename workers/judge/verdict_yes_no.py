"""Reading a yes or a no."""

import re

from workers.judge.verdict_markers import Marker, Markup, Standing, blank_marker, choose, prose_standing
from workers.judge.verdict_text import plain_text

_MARKUP = Markup(
    "verdict", "answer", "decision", "judgment", "judgement", "conclusion", "result", "correct", "overall"
)

# "No errors" and "no-one" answer nothing: "no" has to end its phrase, or be followed by a new one.
_NO = r"no\b(?![-'/]\w|\.\d| (?!(?:it|the|this|that|they|there|i|because|since|as|but|or|and)\b)\w)"
_WORD = rf"yes\b(?!-\w)|{_NO}"
_MARKED_WORD = re.compile(rf"{_WORD}|(?:true|false)\b(?! \w)")
_WORD_IN_PROSE = re.compile(rf"""(?:^|[.,:;!?] |\b(?:is|so|say) )[-#>"'(\[ ]{{0,4}}({_WORD})""", re.MULTILINE)
_BOTH_WORDS = re.compile(
    r"""\b(?:yes|no|true|false)[\]}"']{0,2}(?: ?[/|] ?|,? (?:or|and) )"""
    rf"""[\["']{{0,2}}(?:{_MARKED_WORD.pattern})"""
)
_CLOSED = re.compile(r"""[\s."']{0,20}+(?:\]\]|\}|</)""")


def read_yes_no(reply: str) -> bool:
    """The judge's yes or no. A marked verdict may also be true or false."""
    text = _MARKUP.flatten_json(plain_text(reply))
    # Both words of "yes or no" name the choice without making it.
    text = _BOTH_WORDS.sub("n/a", text)
    markers = []
    marked = set()
    for slot in _MARKUP.slots(text):
        marked.add(slot.value_at)
        word = _MARKED_WORD.match(text, slot.value_at)
        if word and (not slot.closer or _CLOSED.match(text, word.end())):
            markers.append(Marker(slot.start, slot.standing, word[0] in ("yes", "true")))
        elif slot.standing == Standing.DECLARED and (blank := blank_marker(text, slot)):
            markers.append(blank)
    for word in _WORD_IN_PROSE.finditer(text):
        standing = prose_standing(text, word.start(1))
        if standing is not None and word.start(1) not in marked and not text.startswith("?", word.end()):
            markers.append(Marker(word.start(1), standing, word[1] == "yes"))
    return bool(choose(markers, "yes or no"))
