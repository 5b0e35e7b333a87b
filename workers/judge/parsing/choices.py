"""Reading one of several named choices."""

import re
from collections.abc import Collection

from rewardline._workers.judge.parsing.fields import Fields
from rewardline._workers.judge.parsing.text import Unreadable, plain_text
from rewardline._workers.judge.parsing.words import FINAL, RATING_LABELS, VERDICT_LABELS

_LABELS = "verdict|choice|decision|label|result|rating|grade"
_FOREIGN_LABELS = f"{VERDICT_LABELS}|{RATING_LABELS}"
_VALUE = r"(?:\[\[|\\boxed ?\{|\\text(?:bf)?\{|\s){0,6}+(?P<value>[^\n]{1,80})"
# At the start of a line the judge declares its own verdict. Elsewhere it may be quoting the judged text.
_DECLARED = re.compile(
    rf"^[#> ]*+(?:(?:(?P<final>final|overall) |my )*(?P<label>{_LABELS})(?: is)?(?: ?:|(?=\n))"
    rf"|\[result\]:?|<verdict>|(?=\[\[)){_VALUE}",
    re.MULTILINE,
)
_MENTIONED = re.compile(
    rf"(?:(?:\b(?:{_LABELS}|answer|score)|(?<!\w){FINAL}? ?(?:{_FOREIGN_LABELS})(?: {FINAL})?) ?:"
    rf"|<(?:verdict|answer|choice)>|(?=\[\[|\\boxed))(?={_VALUE})"
)
_ASIDE = "answer: {value}"
_WRAPPING = " \n\"'()[]{}.!,#"
# "A good try" does not choose A, and "A or B" chooses neither.
_PHRASE_ENDS = re.compile(r"""$|[.,;:!"')\]}<](?!\w)| [^\w\s]| because\b""")
_HEDGE = re.compile(r"""["')\]}]{0,2} ?(?:[/|]|,? (?:or|and)\b)""")
# Nor does "A = B" or "A < B" choose A.
_RELATION = re.compile(r" ?[<=~&,+\u2248\u2264]{1,2} ?")


def read_choice(reply: str, choices: Collection[str]) -> str:
    """The last declared choice. Failing that, what all marked choices and lines of only a choice agree on."""
    by_spelling = {plain_text(choice).strip(_WRAPPING): choice for choice in choices}
    fields = Fields(
        f"{_LABELS}|{_FOREIGN_LABELS}", lambda value: value.strip(_WRAPPING) in by_spelling, _ASIDE
    )
    text = fields.as_prose(reply)
    if declared := list(_DECLARED.finditer(text)):
        # A judge revises a verdict by repeating its label, or by calling the new one final.
        standing = (
            declared[-1:] if declared[-1]["final"] else {each["label"]: each for each in declared}.values()
        )
        found = {_leading_choice(each["value"], by_spelling) for each in standing}
        if not _leading_choice(declared[-1]["value"], by_spelling):
            found = set()
    else:
        lines = text.splitlines() or [""]
        found = {by_spelling.get(line.strip(_WRAPPING)) for line in (lines[0], lines[-1])}
        found |= {_leading_choice(each["value"], by_spelling) for each in _MENTIONED.finditer(text)}
    named = [choice for choice in found if choice]
    if len(named) != 1:
        raise Unreadable(f"{'ambiguous' if named else 'no verdict'}: expected one of {', '.join(choices)}")
    return named[0]


def _leading_choice(value: str, by_spelling: dict[str, str]) -> str | None:
    value = value.lstrip(_WRAPPING)
    for spelling in sorted(by_spelling, key=len, reverse=True):
        rest = value.removeprefix(spelling)
        if rest != value and _PHRASE_ENDS.match(rest):
            related = (sign := _RELATION.match(rest)) and _leading_choice(rest[sign.end() :], by_spelling)
            hedged = _HEDGE.match(rest) or (related and related != by_spelling[spelling])
            return None if hedged else by_spelling[spelling]
    return None
