"""A judge component: ask a job's questions, each once, and combine the verdicts."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from pipeline.config.judge import Judge
from pipeline.expressions import ExpressionError
from pipeline.vocabulary import Failure, Outcome, Verdict
from workers.judge.caller import Asking, Caller
from workers.judge.combining import Asked, combined
from workers.judge.endpoint import Answer
from workers.judge.expectation import expected_score, verdict_odds
from workers.judge.providers import Reply, Style
from workers.judge.purchases import Order, Purchases
from workers.judge.questions import Question, questions_of
from workers.judge.reader import Reader, Scores
from workers.judge.route import Route
from workers.judge.router import Router
from workers.judge.verdicts import Unreadable
from workers.scorer import Job, Pending, Postponed, VerdictStore

MOST_JOBS_HELD = 4096
JOBS_FAILED_FOR_EACH_PROBE = 1024


class JudgeScorer:
    def __init__(
        self,
        name: str,
        judge: Judge,
        routes: list[Route],
        router: Router,
        purchases: Purchases,
        verdicts: VerdictStore,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._name, self._judge, self._purchases, self._verdicts, self._loop = (
            name,
            judge,
            purchases,
            verdicts,
            loop,
        )
        self._reader = Reader(judge)
        self._style = Style(judge.params, self._reader.schema(), judge.logprobs)
        self._line = router.line(routes, self._style, judge.give_up_after)
        self._caller = Caller(router, self._line, judge.hedge)
        self._fingerprints = [
            {route.endpoint.name: route.endpoint.fingerprint(self._style, sample) for route in routes}
            for sample in range(judge.samples)
        ]
        self._questions_in_a_job = float(judge.samples)

    def room(self, held: int) -> int:
        if self._line.resting() and self._line.hopeless():
            return JOBS_FAILED_FOR_EACH_PROBE - held if held < JOBS_FAILED_FOR_EACH_PROBE else 0
        calls = sum(route.capacity() for route in self._line.routes if not route.breaker.open)
        if not calls:
            return 0 if held else JOBS_FAILED_FOR_EACH_PROBE  # enough to keep the probes going
        # Half as many again as can be in flight, so that no slot waits for a claim.
        needing_slots = held * self._questions_in_a_job - self._purchases.following
        full = needing_slots >= 1.5 * calls or held >= MOST_JOBS_HELD
        return 0 if full else math.ceil(calls / self._questions_in_a_job)

    def start(self, jobs: Sequence[Job]) -> list[Pending]:
        work = [(job, self._questions(job)) for job in jobs]
        counts = [len(questions) for _, questions in work if isinstance(questions, list)]
        self._questions_in_a_job = max(1, sum(counts) / max(1, len(counts)))
        return [
            asyncio.run_coroutine_threadsafe(self._score(job, questions), self._loop)
            for job, questions in work
        ]

    def _questions(self, job: Job) -> list[Question] | Failure:
        try:
            return questions_of(self._name, self._judge, job.rollouts, self._style.schema)
        except ExpressionError as error:
            return Failure("invalid", str(error))

    async def _score(self, job: Job, questions: list[Question] | Failure) -> list[Outcome] | Postponed:
        if isinstance(questions, Failure) or not questions:
            return [Outcome(questions if isinstance(questions, Failure) else None)] * len(job.rollouts)
        asking = [self._ask(job, question) for question in questions]
        asked = list(await asyncio.gather(*asking)) if len(asking) > 1 else [await asking[0]]
        self._verdicts.charge(job.run, jobs=1)
        return combined(self._judge, asked, len(job.rollouts))

    async def _ask(self, job: Job, question: Question) -> Asked:
        since = time.monotonic()
        asked = Asked(question)
        order = Order(question.request, tuple(sorted(set(self._fingerprints[question.sample].values()))))
        stored = await self._purchases.stored_or_ours(order)
        if stored:
            with suppress(Unreadable):  # bought for another `verdict` or `scale`, so it is bought anew
                return Asked(question, self._scores(stored.reply, stored.odds, question), stored)
        try:
            await self._buy(job, asked, since)
        finally:
            if asked.verdict or not stored:
                self._purchases.finished(order, asked.verdict)
        return asked

    async def _buy(self, job: Job, asked: Asked, since: float) -> None:
        question = asked.question

        def read(reply: Reply) -> tuple[list[Scores], dict[str, float] | None]:
            if reply.cut_off and not self._reader.is_whole_when_cut_off(reply.text):
                raise Unreadable("no verdict: the reply was cut off; raise `max_tokens` in `params`")
            odds = verdict_odds(self._reader, reply.logprobs) if self._judge.logprobs else None
            return self._scores(reply.text, odds, question), odds

        def paid(answer: Answer) -> None:
            asked.paid.append(answer)
            self._verdicts.charge(job.run, answer.tokens, answer.cost or 0)

        end = await self._caller.ask(
            Asking(question.messages, question.sample, read, paid, job.postponements, since)
        )
        if not isinstance(end, tuple):
            asked.end = end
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

    def _scores(self, reply: str, odds: dict[str, float] | None, question: Question) -> list[Scores]:
        scores = self._reader.read(reply, len(question.order))
        return [{"score": expected_score(self._reader, odds)}] if odds else scores
