"""The English that tells prose from maths, and an answer from a guess."""

import re
from string import ascii_lowercase

from workers.rules.math.notation import FUNCTIONS

_SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
_TENS = "thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: value for value, word in enumerate(_SMALL_NUMBERS.split())} | {
    word: 10 * tens for tens, word in enumerate(_TENS.split(), start=3)
}
NUMBER_WORDS |= {
    f"{tens}-{ones}": NUMBER_WORDS[tens] + NUMBER_WORDS[ones]
    for tens in ["twenty", *_TENS.split()]
    for ones in _SMALL_NUMBERS.split()[1:10]
}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}

HEDGE = re.compile(
    r"\b(?:or|either|maybe|perhaps|possibly|alternatively|otherwise|might|could|may be|one of)\b", re.I
)
DENIAL = re.compile(
    r"\b(?:not|never|cannot|unable|impossible|neither|wrong|incorrect|except)\b|n['\u2019]t\b", re.I
)
# Straight before a number, these make it a bound or an operand.
QUALIFIER = re.compile(r"\b(?:than|between|is at (?:least|most)|(?:root|half|square|cube) of|twice) $", re.I)
VERDICT = re.compile(r"(?:yes|no|true|false)(?=[,;]| because)", re.I)

_SHORT_WORD = re.compile("an|as|at|be|by|do|go|he|if|in|is|it|me|my|no|of|on|or|so|to|up|us|we")
_MATHS_WORD = re.compile(f"{FUNCTIONS}|inf|infinity|mod")


def is_prose(word: str) -> bool:
    """False for what may be a product of variables (`xy`, `abc`), a figure (`ABD`) or a function."""
    lowered = word.lower()
    if word.isupper() and len(word) <= 4 and word not in ("OR", "AND", "IS", "THE", "NOT"):
        return False
    if len(word) <= 2:
        return _SHORT_WORD.fullmatch(lowered) is not None
    if lowered in ascii_lowercase or _MATHS_WORD.fullmatch(lowered):
        return False
    return re.search("[aeiou]|[^x]y", lowered) is not None
