"""The expected score, from the probabilities of the tokens that the judge could have given as its verdict."""

import math
from collections.abc import Mapping
from typing import Any

from rewardline._workers.judge.parsing.pattern import Unreadable
from rewardline._workers.judge.parsing.reader import VerdictReader

MOST_TOKENS_TRIED = 20
LONGEST_VERDICT_TOKEN = 24


def verdict_odds(reader: VerdictReader, tokens: list[dict[str, Any]] | None) -> dict[str, float]:
    """The probability of each verdict at the token that decides it. Empty if no one token does."""
    if not tokens:
        raise Unreadable("no verdict: the endpoint sent no logprobs")
    try:
        texts = [token["token"] for token in tokens]
        verdict = _score(reader, "".join(texts))
        spelled = (index for index in reversed(range(len(texts))) if _alone(reader, texts[index]) == verdict)
        for _, index in zip(range(MOST_TOKENS_TRIED if verdict is not None else 0), spelled, strict=False):
            odds = _odds_at(reader, texts, index, tokens[index])
            # In `10/10` or `7 ... step 7`, only one of the two changes the reading.
            if len({_alone(reader, text) for text in odds}) > 1:
                return odds
    except (LookupError, TypeError, OverflowError):
        raise Unreadable("no verdict: the logprobs are malformed") from None
    return {}


def expected_score(reader: VerdictReader, odds: Mapping[str, float]) -> float:
    return sum(reader.score(text) * chance for text, chance in odds.items()) / sum(odds.values())


def _odds_at(reader: VerdictReader, texts: list[str], index: int, token: dict[str, Any]) -> dict[str, float]:
    before, after = "".join(texts[:index]), "".join(texts[index + 1 :])
    logprobs = {each["token"]: each["logprob"] for each in [*(token.get("top_logprobs") or []), token]}
    odds: dict[str, float] = {}
    for text, logprob in logprobs.items():
        score = _alone(reader, text)
        if score is not None and math.exp(logprob) > 0 and _score(reader, before + text + after) == score:
            odds[text.strip()] = odds.get(text.strip(), 0) + math.exp(logprob)
    # Where digits are separate tokens, an unchosen 1 may have been the start of 10.
    if "1" in odds and "10" not in odds and texts[index].strip() != "1" and _alone(reader, "10") is not None:
        del odds["1"]
    return odds


def _alone(reader: VerdictReader, token: str) -> float | None:
    word = token.strip()
    return _score(reader, word) if word.isalnum() and len(word) <= LONGEST_VERDICT_TOKEN else None


def _score(reader: VerdictReader, text: str) -> float | None:
    try:
        return reader.score(text)
    except Unreadable:
        return None
