"""Reads multiple choice: the options that a prompt lists, and the letters that an answer names."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase

from rewardline._pipeline.answers.notation import normalize, split_list
from rewardline._pipeline.answers.scripts import fold
from rewardline._pipeline.answers.sentences import Found
from rewardline._pipeline.answers.words import DENIAL, HEDGE

SameText = Callable[[str, str], bool]
"""Whether an option's text and an answer say the same."""

_OPTION_LABEL = re.compile(r"(?<![\w^_])\(([A-Ja-j])\)|(?<![^\s,;])([A-J])(?:[.)]|:(?= ))")
_LEADING = re.compile(
    r"(?i:(?:option|choice|选项) )?"
    r"(?!\(i\).*\([iv]{2,3}\))"  # Roman numerals
    r"(?:\( ?([A-Ja-j]) ?(?:\)|$)|\[([A-J])\]|([A-Ja-j])(?:\)|$)|([A-J])(?:\.|: | - ))[.:]? ?(.*)"
)
# These are also how a function and a point are written.
_BRACKETED = re.compile(
    r"(?P<letter>[A-J])(?: ?[(\[](?P<value>.+)[)\]]|,? (?P<number>\d.*))"
    r"|\((?P<inner>[A-J])[.:] (?P<text>.+?)\)?"
    r"|(?P<first>.+) \((?i:option |choice )?(?P<last>[A-J])\)"
)
_FURTHER_LETTER = re.compile(r"\( ?([A-J]) ?\)|(?:^|, ?|/ ?|\b(?:or|and) )([A-J])(?![\w ]*[=\w])")
_LABELLED = re.compile(r"\(?([A-J])(?:[).:]| -)?(?: (.+))?")
_SECOND_GUESS = re.compile(rf"(?:{HEDGE.pattern}) \(?([A-J])\)?$")
_PROMPT_TAIL = 8000  # options come last, and the rest may be worked examples
_normalized = lru_cache(maxsize=1024)(normalize)  # most answers are one of a few spellings of a letter


@dataclass(frozen=True)
class Choice:
    letter: str
    value: str

    @property
    def hedges(self) -> bool:
        """Whether the words that go with the letter offer another."""
        others = {other[1] or other[2] for other in _FURTHER_LETTER.finditer(self.value)} - {self.letter}
        return bool(others or re.search(r"\bor\b", self.value))


def read_choice(text: str, *, expected: bool) -> Choice | None:
    """`(B) 12` is the letter B and the value 12. So are `B (12)` and `12 (B)`, if one is `expected`."""
    if choice := _LEADING.fullmatch(text):
        return Choice(next(letter for letter in choice.groups() if letter).upper(), choice[5])
    if expected and (choice := _BRACKETED.fullmatch(text)):
        value = choice["value"] or choice["number"] or choice["text"] or choice["first"]
        return Choice(choice["letter"] or choice["inner"] or choice["last"], value.strip())
    return None


def read_letters(text: str) -> set[str]:
    """The letters of an answer that is nothing else, such as `A and C`."""
    letters = re.sub(r"\band\b|[ ,;()\[\]]", "", text)
    return set(letters) if re.fullmatch("[A-J]+", letters) else set()


def chosen_letter(found: Found, options: dict[str, str], same: SameText, *, expected: bool) -> Choice | None:
    """The one letter that the answer commits to, however often and in whatever forms it says so."""
    parts = [_normalized(part) for part in found.offered or [found.value]]
    choices = [read_choice(part, expected=expected) for part in parts]
    chosen = next(filter(None, choices), None)
    if chosen is None or (None in choices and not options):
        return None
    for part, choice in zip(parts, choices, strict=True):
        choice = choice or Choice(chosen.letter, part)
        if choice.letter != chosen.letter or not names_one(choice, options, same):
            return None
    spelled = (
        None
        if chosen.value or found.offered
        else read_choice(_normalized(found.statement), expected=expected)
    )
    if spelled and spelled.value and spelled.letter == chosen.letter:  # `B. Hydrogen`
        named = {letter for letter, option in options.items() if same(option, spelled.value)}
        return None if named and chosen.letter not in named else spelled
    return chosen


def names_one(choice: Choice, options: dict[str, str], same: SameText) -> bool:
    """False if what goes with the letter points to another option."""
    if not choice.value or (choice.letter in options and same(options[choice.letter], choice.value)):
        return True
    others = [option for letter, option in options.items() if letter != choice.letter]
    parts = split_list(choice.value)[:8]
    return not choice.hedges and not any(same(option, part) for option in others for part in parts)


def committed_letters(found: Found, options: dict[str, str]) -> frozenset[str]:
    """The letters that an answer names, or that of the one option whose whole text it is. Else none."""
    answer, statement = _normalized(found.value), _normalized(found.statement)
    is_words = re.search("[a-z]{3}", statement) and not found.offered
    if is_words and len(named := _options_saying(statement, options)) == 1:  # `Vitamin C` is not option C
        return frozenset(named)
    chosen = chosen_letter(found, options, _same_words, expected=True)
    if not (chosen and _same_words(options.get(chosen.letter, ""), chosen.value)):
        each = [read_choice(part, expected=True) for part in split_list(statement)]
        spelled = [one.letter for one in each if one and names_one(one, options, _same_words)]
        denies = any(one and DENIAL.fullmatch(one.value) for one in each)  # as in `(B), not (A)`
        is_list = len(spelled) == len(each) > 1 and not (denies or re.search(r"\bor\b", statement))
        if is_list and any(one and one.value for one in each):  # as in `(A) red and (C) blue`
            return frozenset(spelled)
    labelled = None if found.offered else _LABELLED.fullmatch(statement)
    if labelled and labelled[2]:
        if named := _options_saying(labelled[2], options):
            return frozenset(labelled[1] if labelled[1] in named else ())
        if _goes_on_to_another(labelled[1], labelled[2], options):
            return frozenset()
    if chosen:
        return frozenset(chosen.letter)
    for said in statement, answer:
        if len(named := _options_saying(said, options)) == 1:
            return frozenset(named)
    letters = read_letters(re.sub(r"(?i)^(?:options|choices) ", "", answer))
    # A lone letter that was not chosen above came with another option's text.
    return frozenset(letters if len(letters) > 1 else ())


def _options_saying(said: str, options: dict[str, str]) -> list[str]:
    return [letter for letter, text in options.items() if _same_words(text, said)]


def _goes_on_to_another(letter: str, words: str, options: dict[str, str]) -> bool:
    """As `B. red C. blue` and `B. maybe C` do."""
    if (guess := _SECOND_GUESS.search(words)) and guess[1] != letter:
        return True
    own = options.get(letter, "")
    after = _same_words(own, words[: len(own)]) and _LABELLED.fullmatch(words[len(own) :].lstrip(" ,;"))
    if not after or after[1] == letter or after[1] not in options:
        return False
    return not after[2] or _same_words(options[after[1]], after[2][: len(options[after[1]])])


def _same_words(option: str, answer: str) -> bool:
    """Case is ignored only in words: `Aa` and `aa` are different genotypes."""
    option, answer = option.replace(" ", ""), answer.replace(" ", "")
    is_words = re.match("[A-Za-z][a-z]{3}", option)
    return bool(option) and (option.lower() == answer.lower() if is_words else option == answer)


def read_options(prompt: str) -> dict[str, str]:
    """The last run of labels A, B, ... in the prompt, each with the text up to the next or the line's end."""
    return _options(prompt[-_PROMPT_TAIL:])


@lru_cache(maxsize=64)
def _options(prompt: str) -> dict[str, str]:
    prompt = fold(re.sub(r"(?<=[A-J])、(?![A-J])", ". ", prompt))
    prompt = re.sub(r"\\(?:text|math)(?:bf|rm)? ?\{ ?(\([A-J]\))[ \\]*\}", r" \1 ", prompt)
    run: list[re.Match[str]] = []
    best: list[re.Match[str]] = []
    for label in _OPTION_LABEL.finditer(prompt):
        letter = (label[1] or label[2]).upper()
        if letter == "A" and not (len(run) > 1 and _is_inside_option(label, run[-1])):
            run = [label]
        elif run and letter == ascii_uppercase[len(run)]:
            run.append(label)
            best = run
    ends = [label.start() for label in best[1:]] + [len(prompt)]
    return {
        letter: normalize(prompt[label.end() : end].strip().partition("\n")[0])
        for letter, label, end in zip(ascii_uppercase, best, ends, strict=False)
    }


def _is_inside_option(label: re.Match[str], option: re.Match[str]) -> bool:
    """As the A is in a line `C. Vitamin A.`."""
    text = label.string
    return text[option.start() - 1] == "\n" and text.find("\n", option.end(), label.start()) < 0
