"""A completion, from text that a trainer decoded with its special tokens."""

import re
import unicodedata
from itertools import islice

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS

TAIL_CHARACTERS = 16
LONGEST_START_TOKEN = 32


def without_end_token(text: str, own: str | None) -> str:
    """It is not part of the answer, and would fail a `format` check."""
    if not own:
        return DEFAULT_MARKS.without_end_tokens(text)
    return text.rstrip().removesuffix(own) if text.rstrip().endswith(own) else text


def after_prompt(query: str, prompt: str) -> str:
    """Tokenising may have changed the prompt's spaces or Unicode form, and the trainer cut off its start."""
    if query.startswith(prompt):
        return query[len(prompt) :]
    squeezed = "".join(query.split())
    for form in (prompt, unicodedata.normalize("NFC", prompt), unicodedata.normalize("NFKC", prompt)):
        if end := _end_of("".join(form.split()), squeezed):
            last = next(islice(re.finditer(r"\S", query), end - 1, None))
            return query[last.end() :].removeprefix(prompt[len(prompt.rstrip()) :])
    raise InputError("query: does not begin with its prompt, so the response cannot be told from it")


def _end_of(prompt: str, query: str) -> int | None:
    if (start := query.find(prompt, 0, len(prompt) + LONGEST_START_TOKEN)) >= 0:
        return start + len(prompt)
    # A cut through a character's bytes decodes as U+FFFD.
    cut = len(query) - len(query.lstrip("\ufffd"))
    tail, limit = prompt[-TAIL_CHARACTERS:], cut + len(prompt)
    while (at := query.rfind(tail, cut, limit)) >= 0:
        end = at + len(tail)
        if prompt.endswith(query[cut:end]):
            return end
        limit = end - 1
    return None
