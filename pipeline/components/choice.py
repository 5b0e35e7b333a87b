"""`type: choice`: does the completion commit to just the right options?"""

import re
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from string import ascii_uppercase
from typing import Any, Literal

from rewardline._pipeline.components.math import AnswerPlace, compiled
from rewardline._pipeline.components.verifier import Verifier
from rewardline._pipeline.rollouts.decoding import BadReference, decoded
from rewardline._pipeline.rollouts.text import prompt_text
from rewardline._pipeline.rollouts.types import Rollout


class MultipleChoice(Verifier):
    fingerprint = "choice@1"

    type: Literal["choice"]
    answer: AnswerPlace = "auto"

    def warm_up(self) -> None:
        import_module("rewardline._pipeline.answers")

    def verify(self, rollout: Rollout) -> tuple[float, str]:
        from rewardline._pipeline.answers.extract import answers_in, final_answer
        from rewardline._pipeline.answers.letters import committed_letters, read_options
        from rewardline._pipeline.answers.sentences import Found

        listed = _listed_options(rollout.metadata)
        options = listed or read_options(prompt_text(rollout.prompt))
        expected = _expected(rollout.reference, options)
        if listed and not expected <= listed.keys():
            raise BadReference(f"the reference is {_shown(expected)}, but the options are {_shown(listed)}")
        text, place = self.text(rollout), compiled(self.answer)
        if place == "auto":
            answers = [found] if (found := final_answer(text, len(expected))) else []
        else:
            answers = [Found(answer, answer) for answer in answers_in(text, place)]
        readings = {committed_letters(answer, options) for answer in answers}
        if len(readings) == 1 and (letters := readings.pop()):
            return float(letters == expected), _shown(letters)
        said = ", ".join(answer.value for answer in answers)
        return 0.0, f"no one choice in: {said}" if said else "no answer"


def _shown(letters: frozenset[str] | Mapping[str, str]) -> str:
    return ", ".join(sorted(letters))


def _expected(reference: Any, options: dict[str, str]) -> frozenset[str]:
    given = decoded(reference)
    entries = given if isinstance(given, list | tuple) else [given]
    each = [_letters(entry, options) if isinstance(entry, str) else None for entry in entries]
    if not (each and all(each)):
        raise BadReference(f"the reference should be one or more letters from A to J, not {reference!r:.80}")
    return frozenset(letter for letters in each for letter in letters or ())


def _letters(entry: str, options: dict[str, str]) -> frozenset[str]:
    from rewardline._pipeline.answers.letters import committed_letters
    from rewardline._pipeline.answers.sentences import Found

    if re.fullmatch(r"[a-j](?:, ?[a-j])*", entry.strip(), re.I):
        return frozenset(re.findall("[A-J]", entry.upper()))
    # A number may be an index, which could count from 0 or from 1.
    return frozenset() if entry.strip().isdigit() else committed_letters(Found(entry, entry), options)


def _listed_options(metadata: Mapping[str, Any]) -> dict[str, str]:
    given = decoded(metadata.get("options") or metadata.get("choices"))
    if isinstance(given, Mapping) and given.keys() == {"text", "label"}:  # ARC's, in the order of the letters
        given = given["text"]
    if isinstance(given, list) and all(isinstance(option, str | int | float) for option in given):
        return _normalized(tuple(zip(ascii_uppercase, map(str, given), strict=False)))
    maps = given if isinstance(given, list) else [given]
    if not all(isinstance(each, Mapping) for each in maps):
        return {}
    # In a table, each of NeMo Gym's {"A": text} also has the other letters, with nulls.
    pairs = [(str(key).upper(), str(text)) for each in maps for key, text in each.items() if text is not None]
    return _normalized(tuple(pairs)) if all(re.fullmatch("[A-Z]", key) for key, _ in pairs) else {}


@lru_cache(maxsize=64)
def _normalized(options: tuple[tuple[str, str], ...]) -> dict[str, str]:
    from rewardline._pipeline.answers.notation import normalize

    if all(re.match(rf"\(?{letter}[.):] ?\S", text) for letter, text in options):
        options = tuple((letter, text.lstrip("(")[2:]) for letter, text in options)
    return {letter: normalize(text) for letter, text in options}
