"""Reading one of several named choices."""

import re
from collections.abc import Collection

from workers.judge.verdict_text import Unreadable, plain_text

_MARKED = re.compile(
    r"""\[\[(?P<brackets>[^\[\]\n]{1,80})\]\]
      | \\boxed\ ?\{(?:\\text(?:bf)?\{)?(?P<box>[^{}\n]{1,80})\}
      | <(?:verdict|answer|choice)>(?P<tag>[^<]{1,80})</
      | (?:\b(?:verdict|choice|answer|decision|result|label|rating|grade|score)"?\ ?:|\[result\]:?)
        \s{0,4}(?!\[\[|\\boxed|\s)(?P<label>[^\n]{1,80})""",
    re.VERBOSE,
)
_WRAPPING = " \n\"'()[]{}.!,#"
_HEDGE = re.compile(r"""["')]? ?(?:[/|]|,? (?:or|and)\b)""")


def read_choice(reply: str, choices: Collection[str]) -> str:
    """The last marked choice, or else a first or last line that is only a choice. A mere mention is none."""
    by_spelling = {plain_text(choice).strip(_WRAPPING): choice for choice in choices}
    text = plain_text(reply)
    if marked := [found[found.lastgroup or 0] for found in _MARKED.finditer(text)]:
        return _leading_choice(marked[-1].lstrip(_WRAPPING), by_spelling)
    lines = text.splitlines() or [""]
    alone = {
        by_spelling[word] for line in (lines[0], lines[-1]) if (word := line.strip(_WRAPPING)) in by_spelling
    }
    if len(alone) != 1:
        raise Unreadable(f"{'ambiguous' if alone else 'no verdict'}: expected one of {', '.join(choices)}")
    return alone.pop()


def _leading_choice(value: str, by_spelling: dict[str, str]) -> str:
    for spelling in sorted(by_spelling, key=len, reverse=True):
        rest = value.removeprefix(spelling)
        # "A good try" does not choose A: the phrase has to end there.
        if (
            rest != value
            and re.match(r"""$|[.,;:!"')\]}](?!\w)| [-(\u2014]| because\b""", rest)
            and not _HEDGE.match(rest)
        ):
            return by_spelling[spelling]
    raise Unreadable(f"no verdict: '{value[:40]}' is not one of {', '.join(by_spelling.values())}")
