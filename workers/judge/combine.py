"""From the verdicts on a job's questions to each rollout's outcome."""

import math
from dataclasses import dataclass, field
from typing import Any

from rewardline._pipeline.common.json_values import to_json
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.judging.questions import Question
from rewardline._pipeline.rollouts.types import Failure, Outcome, TurnScores, Verdict
from rewardline._workers.endpoints.endpoint import Answer
from rewardline._workers.judge.parsing.reader import Scores
from rewardline._workers.runtime.interface import Postponed


@dataclass
class Asked:
    """How one question ended."""

    question: Question
    end: list[Scores] | Failure | Postponed = field(default_factory=list)
    verdict: Verdict | None = None
    paid: list[Answer] = field(default_factory=list)

    @property
    def reply(self) -> str | None:
        return self.verdict.reply if self.verdict else self.paid[-1].reply.text if self.paid else None


def combined(judge: Judge, asked: list[Asked], count: int) -> list[Outcome] | Postponed:
    """A mean that lacks a verdict would be another score, so a failure fails each rollout that it showed."""
    about: list[list[Asked]] = [[] for _ in range(count)]
    for each in asked:
        for index in each.question.order:
            about[index].append(each)
    failures = [next(filter(None, map(_failure, own)), None) for own in about]
    unfailed = (each for own, failure in zip(about, failures, strict=True) if not failure for each in own)
    if later := [each.end for each in unfailed if isinstance(each.end, Postponed)]:
        return max(later, key=lambda postponed: (postponed.blamed, postponed.seconds))
    verdicts = [each.verdict for each in asked if each.verdict]
    paid = [answer for each in asked for answer in each.paid]
    costs = [answer.cost for answer in paid if answer.cost is not None]
    priced = costs or any(verdict.cost is not None for verdict in verdicts)
    return [
        Outcome(
            failure or (_by_turn(judge, own) if judge.per_turn else _mean(own, index)),
            detail=_detail(judge, own, index),
            fingerprint=verdicts[0].fingerprint if verdicts else None,
            source=", ".join(sorted({verdict.source for verdict in verdicts})) or None,
            # A group's call is shared out, so that the rows add up to what was spent.
            tokens=(sum(answer.tokens for answer in paid) + index) // count,
            cost=sum(costs) / count if priced else None,
            latency=max((answer.latency for answer in paid), default=None),
        )
        for index, (own, failure) in enumerate(zip(about, failures, strict=True))
    ]


def _failure(asked: Asked) -> Failure | None:
    if not isinstance(end := asked.end, Failure):
        return None
    turn = asked.question.turn
    return end if turn is None else Failure(end.kind, f"turn {turn + 1}: {end.message}")


def _scores_of(asked: Asked, index: int) -> Scores:
    return asked.end[asked.question.order.index(index)] if isinstance(asked.end, list) else {}


def _mean(asked: list[Asked], index: int) -> Scores:
    weighted: dict[str, list[tuple[float, float]]] = {}
    for each in asked:
        for key, score in _scores_of(each, index).items():
            if score is not None:
                weighted.setdefault(key, []).append((each.question.weight, score))
    means: Scores = {}
    for key, pairs in weighted.items():
        # A criterion of negative weight is a penalty: it takes from the score, and adds nothing to the best.
        best = sum(weight for weight, _ in pairs if weight > 0) or -sum(weight for weight, _ in pairs)
        # Exact, so that the same verdicts in another order are a tie.
        means[key] = math.fsum(weight * score for weight, score in pairs) / best
    return means


def _by_turn(judge: Judge, asked: list[Asked]) -> dict[str, TurnScores] | TurnScores:
    turns: dict[int | None, list[Asked]] = {}
    for each in asked:
        turns.setdefault(each.question.turn, []).append(each)
    means = [_mean(own, 0) for own in turns.values()]
    lists = {key: [mean.get(key) for mean in means] for key in judge.outputs or ["score"]}
    return lists if judge.outputs else lists["score"]


def _detail(judge: Judge, asked: list[Asked], index: int) -> str | None:
    """The judge's reply or, where that alone would not explain the score, each question with its reply."""
    plain = judge.scope == "rollout" and not (judge.for_each or judge.logprobs or judge.samples > 1)
    if plain and not any(asked[0].question.left_out):
        return asked[0].reply
    entries = []
    for each in asked:
        question = each.question
        place = question.order.index(index)
        entry: dict[str, Any] = {} if question.turn is None else {"turn": question.turn + 1}
        if judge.for_each:
            entry |= {"criterion": question.criterion, "weight": question.weight}
        if judge.whole_group:
            entry["shown_as"] = place + 1
        if judge.scope == "pair":
            entry["against"] = question.order[1 - place]
        if question.left_out[place]:
            entry["left_out"] = question.left_out[place]
        if each.verdict and each.verdict.odds:
            entry["odds"] = each.verdict.odds
        entries.append(entry | _scores_of(each, index) | {"reply": each.reply})
    return to_json(entries)
