"""Multiple choice: matches letters with letters, and with the values that the prompt gives them."""

import re
from functools import lru_cache
from string import ascii_uppercase

from workers.rules.math.compare import equivalent
from workers.rules.math.notation import normalize, split_list

_OPTION_LABEL = re.compile(r"(?<![\w^_])\(([A-Ja-j])\)|(?<![^\s,;])([A-J])[.):](?= )")
_CHOICE = re.compile(
    r"(?i:(?:option|choice) )?"
    r"(?:\( ?([A-Ja-j]) ?\)|\[([A-J])\]|([A-Ja-j])(?:\)|$)|([A-J])(?:[.:]| -)(?= ))[.:]? ?(.*)"
)
_FURTHER_LETTER = re.compile(r"\( ?([A-J]) ?\)|(?:^|, ?|/ ?|\b(?:or|and) )([A-J])(?![\w ]*[=\w])")
_PROMPT_TAIL = 8000  # options come last, and the rest may be worked examples


def judge_choice(reference: str, answer: str, prompt: str) -> bool | None:
    """None when no choice is involved. Takes a normalized reference and answer."""
    expected, chosen = _read_choice(reference), _read_choice(answer)
    if expected is None and chosen is None and not re.fullmatch("[A-J ,]+", reference):
        return None
    options = _options(prompt[-_PROMPT_TAIL:])
    if options and len(several := _letters(reference)) > 1 and several <= options.keys():
        return several == _letters(answer)
    if expected and (options or reference.strip("() ")[:1].isupper()) and _names_one(*expected, options):
        letter, value = expected
        if chosen:
            return chosen[0] == letter and _names_one(*chosen, options)
        value = value or options.get(letter, "")
        return bool(value) and equivalent(value, answer)
    if chosen and _names_one(*chosen, options):
        letter, value = chosen
        if letter in options and equivalent(reference, options[letter]):
            return True
        if value and not options and equivalent(reference, value):
            return True
    return None


def _read_choice(text: str) -> tuple[str, str] | None:
    """`(B) 12` is the letter B and the value 12."""
    choice = _CHOICE.fullmatch(text)
    if choice is None:
        return None
    return next(letter for letter in choice.groups() if letter).upper(), choice[5]


def _names_one(letter: str, value: str, options: dict[str, str]) -> bool:
    """False if what follows the letter points to another option."""
    if not value or (letter in options and equivalent(options[letter], value)):
        return True
    if any((other[1] or other[2]) != letter for other in _FURTHER_LETTER.finditer(value)):
        return False
    if re.search(r"\bor\b", value):
        return False
    return not any(equivalent(option, part) for option in options.values() for part in split_list(value)[:8])


def _letters(text: str) -> set[str]:
    letters = re.sub(r"\band\b|[ ,()]", "", text)
    return set(letters) if re.fullmatch("[A-J]+", letters) else set()


@lru_cache(maxsize=64)
def _options(prompt: str) -> dict[str, str]:
    """The last run of labels A, B, ... in the prompt, each with the text up to the next or the line's end."""
    prompt = re.sub(r"\\(?:text|math)(?:bf|rm)? ?\{ ?(\([A-J]\))[ \\]*\}", r" \1 ", prompt)
    run: list[re.Match[str]] = []
    best: list[re.Match[str]] = []
    for label in _OPTION_LABEL.finditer(prompt):
        letter = (label[1] or label[2]).upper()
        if letter == "A":
            run = [label]
        elif run and letter == ascii_uppercase[len(run)]:
            run.append(label)
            best = run
    ends = [label.start() for label in best[1:]] + [len(prompt)]
    return {
        letter: normalize(prompt[label.end() : end].strip().partition("\n")[0])
        for letter, label, end in zip(ascii_uppercase, best, ends, strict=False)
    }
