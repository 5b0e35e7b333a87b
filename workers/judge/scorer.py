"""A judge component: ask a job's questions, each once, and combine the verdicts."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial

from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.judging.questions import Question, questions_of
from rewardline._pipeline.judging.schema import verdict_schema
from rewardline._pipeline.rollouts.types import Failure, Outcome, Verdict
from rewardline._workers.endpoints.endpoint import Answer
from rewardline._workers.endpoints.errors import TOO_LONG, Unreadable
from rewardline._workers.endpoints.finish_reasons import Ending, ending_of
from rewardline._workers.endpoints.pool import EndpointPool
from rewardline._workers.endpoints.providers import CallOptions, Reply
from rewardline._workers.endpoints.retry import Caller, RetriedCall
from rewardline._workers.judge.combine import Asked, combined
from rewardline._workers.judge.parsing.logprobs import expected_score, verdict_odds
from rewardline._workers.judge.parsing.reader import Scores, VerdictReader
from rewardline._workers.judge.verdict_cache import CacheKey, Lost, VerdictCache
from rewardline._workers.runtime.interface import Job, Postponed, ScoreFuture, VerdictStore

MOST_JOBS_HELD = 4096


def style_of(judge: Judge) -> CallOptions:
    return CallOptions(judge.params, verdict_schema(judge), judge.logprobs)


class JudgeScorer:
    def __init__(
        self,
        name: str,
        judge: Judge,
        endpoint_pool: EndpointPool,
        verdict_cache: VerdictCache,
        verdicts: VerdictStore,
    ) -> None:
        self._name, self._judge, self._verdict_cache, self._verdicts = name, judge, verdict_cache, verdicts
        self._endpoint_pool = endpoint_pool
        self._reader = VerdictReader(judge)
        self._style = style_of(judge)
        self._line = endpoint_pool.line(judge.endpoints, self._style, judge.give_up_after)
        self._caller = Caller(endpoint_pool.router, self._line, judge.hedge)
        self._fingerprints = [
            {
                route.endpoint.name: route.endpoint.fingerprint(self._style, sample)
                for route in self._line.routes
            }
            for sample in range(judge.samples)
        ]
        self._accepted = [tuple(sorted(set(each.values()))) for each in self._fingerprints]
        self._endpoints = tuple(sorted(set(judge.endpoints)))
        self._questions_in_a_job = float(judge.samples)

    def room(self, held: int) -> int:
        calls = self._line.room(max(0, held * self._questions_in_a_job - self._verdict_cache.following))
        return math.ceil(calls / self._questions_in_a_job) if held < MOST_JOBS_HELD else 0

    def start(self, jobs: Sequence[Job]) -> list[ScoreFuture]:
        work = [(job, questions_of(self._name, self._judge, job.rollouts)) for job in jobs]
        counts = [len(questions) for _, questions in work if isinstance(questions, list)]
        self._questions_in_a_job = max(1, sum(counts) / max(1, len(counts)))
        return self._endpoint_pool.start([partial(self._score, job, questions) for job, questions in work])

    async def _score(self, job: Job, questions: list[Question] | Failure) -> list[Outcome] | Postponed:
        if isinstance(questions, Failure) or not questions:
            return [Outcome(questions if isinstance(questions, Failure) else None)] * len(job.rollouts)
        asking = [self._ask(job, question) for question in questions]
        asked = list(await asyncio.gather(*asking)) if len(asking) > 1 else [await asking[0]]
        return combined(self._judge, asked, len(job.rollouts))

    async def _ask(self, job: Job, question: Question) -> Asked:
        since = time.monotonic()
        asked = Asked(question)
        order = CacheKey(question.request, self._accepted[question.sample], self._endpoints)
        while stored := await self._verdict_cache.get_or_claim(order):
            if isinstance(stored, Lost):
                if stored.caller is self:  # another judge may read replies otherwise, or give up sooner
                    return Asked(question, stored.failure)
                continue
            try:
                return Asked(question, self._scores(stored.reply, stored.odds, question), stored)
            except Unreadable:
                order = order._replace(unfit=order.unfit | {stored.reply})
        try:
            await self._call_and_cache(job, asked, since)
        finally:
            self._verdict_cache.finished(
                order, Lost(asked.end, self) if isinstance(asked.end, Failure) else asked.verdict
            )
        return asked

    async def _call_and_cache(self, job: Job, asked: Asked, since: float) -> None:
        question = asked.question

        def read(reply: Reply) -> tuple[list[Scores], dict[str, float] | None]:
            self._require_whole(reply)
            odds = verdict_odds(self._reader, reply.logprobs) if self._judge.logprobs else None
            return self._scores(reply.text, odds, question), odds

        def paid(answer: Answer) -> None:
            asked.paid.append(answer)
            self._verdicts.charge(job.run, answer.tokens, answer.cost or 0)

        end = await self._caller.ask(
            RetriedCall(
                question.messages, question.tokens, read, paid, question.sample, job.postponements, since
            )
        )
        if not isinstance(end, tuple):
            asked.end = self._with_advice(end, question) if isinstance(end, Failure) else end
            return
        answer, (asked.end, odds) = end
        source = answer.endpoint.name
        fingerprint = self._fingerprints[question.sample][source]
        asked.verdict = Verdict(
            question.request,
            fingerprint,
            answer.reply.text,
            source,
            answer.tokens,
            answer.cost,
            answer.latency,
            odds,
        )

    def _with_advice(self, failure: Failure, question: Question) -> Failure:
        if failure.kind != "rejected" or TOO_LONG not in failure.message:
            return failure
        advice = (
            f"set the judge's `max_prompt_tokens` below {question.tokens}, the estimate for this question"
        )
        return Failure(failure.kind, f"{failure.message}; {advice}")

    def _require_whole(self, reply: Reply) -> None:
        ending = ending_of(reply.finish)
        if ending is Ending.CUT_OFF and not self._reader.is_whole_when_cut_off(reply.text):
            full = "context" in str(reply.finish)
            advice = "set or lower `max_prompt_tokens`" if full else "raise `max_tokens` in `params`"
            raise Unreadable(f"no verdict: the reply was cut off ({reply.finish}); {advice}")
        if ending not in (Ending.WHOLE, Ending.CUT_OFF):
            raise Unreadable(f"no verdict: the finish reason {reply.finish!r} is not that of a whole reply")

    def _scores(self, reply: str, odds: dict[str, float] | None, question: Question) -> list[Scores]:
        scores = self._reader.read(reply, len(question.order))
        return self._reader.shared_out({"score": expected_score(self._reader, odds)}) if odds else scores
