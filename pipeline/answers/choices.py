"""Multiple choice: matches letters with letters, and with the values that the prompt gives them."""

import re

from rewardline._pipeline.answers.compare import equivalent
from rewardline._pipeline.answers.letters import (
    chosen_letter,
    names_one,
    read_choice,
    read_letters,
    read_options,
)
from rewardline._pipeline.answers.notation import normalize
from rewardline._pipeline.answers.sentences import Found


def judge_choice(reference: str, found: Found, prompt: str) -> bool | None:
    """None when no choice is involved. Takes a normalized reference."""
    answer = normalize(found.value)
    if not re.search(r"\b(?:[A-J]+|[a-j])\b", f"{reference} {answer}"):
        return None
    options = read_options(prompt)
    if options and len(several := read_letters(reference)) > 1 and several <= options.keys():
        return several == read_letters(answer)
    expected = read_choice(reference, expected=bool(options))
    if expected and not (
        (options or reference.strip("() ")[:1].isupper()) and names_one(expected, options, equivalent)
    ):
        expected = None
    chosen = chosen_letter(found, options, equivalent, expected=bool(options or expected))
    if expected and chosen:
        return chosen.letter == expected.letter
    if expected:
        value = expected.value or options.get(expected.letter, "")
        return bool(value) and equivalent(value, answer)
    if chosen and (value := options.get(chosen.letter, "") if options else chosen.value):
        return equivalent(reference, value) or None
    return None
