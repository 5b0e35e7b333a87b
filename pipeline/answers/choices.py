"""Multiple choice: matches letters with letters, and with the values that the prompt gives them."""

import re

from rewardline._pipeline.answers.compare import equivalent
from rewardline._pipeline.answers.letters import Choice, read_choice, read_letters, read_options
from rewardline._pipeline.answers.notation import normalize, split_list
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
    if expected and not ((options or reference.strip("() ")[:1].isupper()) and _names_one(expected, options)):
        expected = None
    chosen = _chosen(found, options, expected=bool(options or expected))
    if expected and chosen:
        return chosen.letter == expected.letter
    if expected:
        value = expected.value or options.get(expected.letter, "")
        return bool(value) and equivalent(value, answer)
    if chosen and (value := options.get(chosen.letter, "") if options else chosen.value):
        return equivalent(reference, value) or None
    return None


def _chosen(found: Found, options: dict[str, str], *, expected: bool) -> Choice | None:
    """The one letter that the answer commits to, however often and in whatever forms it says so."""
    parts = [normalize(part) for part in found.offered or [found.value]]
    choices = [read_choice(part, expected=expected) for part in parts]
    chosen = next(filter(None, choices), None)
    if chosen is None or (None in choices and not options):
        return None
    for part, choice in zip(parts, choices, strict=True):
        choice = choice or Choice(chosen.letter, part)
        if choice.letter != chosen.letter or not _names_one(choice, options):
            return None
    spelled = (
        None if chosen.value or found.offered else read_choice(normalize(found.statement), expected=expected)
    )
    if spelled and spelled.value and spelled.letter == chosen.letter:  # `B. Hydrogen`
        named = {letter for letter, option in options.items() if equivalent(option, spelled.value)}
        return None if named and chosen.letter not in named else spelled
    return chosen


def _names_one(choice: Choice, options: dict[str, str]) -> bool:
    """False if what goes with the letter points to another option."""
    if not choice.value or (choice.letter in options and equivalent(options[choice.letter], choice.value)):
        return True
    others = [option for letter, option in options.items() if letter != choice.letter]
    parts = split_list(choice.value)[:8]
    return not choice.hedges and not any(equivalent(option, part) for option in others for part in parts)
