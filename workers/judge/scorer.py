"""A judge component: render the question, reuse or buy its verdict, and read it."""

import asyncio
import random
import re
import time
from collections.abc import Sequence

from pipeline.config.components import Judge
from pipeline.expressions import ExpressionError, render
from pipeline.plain import digest
from pipeline.views import variables
from pipeline.vocabulary import Failure, Outcome, Rollout, Verdict
from workers.judge.endpoint import Endpoint, Fault
from workers.judge.verdicts import Unreadable, read_number, read_pattern, read_yes_no
from workers.scorer import Job, Pending, Postponed, VerdictStore

QUICK_TRIES = 4
ASKS_FOR_A_READABLE_REPLY = 4


class JudgeScorer:
    def __init__(
        self, judge: Judge, endpoints: list[Endpoint], verdicts: VerdictStore, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._judge, self._endpoints, self._verdicts, self._loop = judge, endpoints, verdicts, loop
        self._fingerprints = {each.name: each.fingerprint(judge.params) for each in endpoints}

    def room(self, held: int) -> int:
        slots = sum(each.config.max_concurrency for each in self._endpoints)
        return slots if held < 1.5 * slots else 0

    def start(self, jobs: Sequence[Job]) -> list[Pending]:
        questions = [self._question(job.rollouts[0]) for job in jobs]
        requests = [digest(each) for each in questions if not isinstance(each, Failure)]
        stored = self._verdicts.find(requests, list(self._fingerprints.values()))
        return [
            asyncio.run_coroutine_threadsafe(self._score(job, question, stored), self._loop)
            for job, question in zip(jobs, questions, strict=True)
        ]

    def _question(self, rollout: Rollout) -> list[dict[str, str]] | Failure:
        names = variables(rollout, self._judge.view)
        templates = {"system": self._judge.system, "user": self._judge.prompt}
        try:
            return [
                {"role": role, "content": render(text, names)} for role, text in templates.items() if text
            ]
        except ExpressionError as error:
            return Failure("invalid", f"prompt: {error}")

    async def _score(
        self, job: Job, question: list[dict[str, str]] | Failure, stored: dict[str, Verdict]
    ) -> list[Outcome] | Postponed:
        if isinstance(question, Failure):
            return [Outcome(question)]
        if known := stored.get(digest(question)):
            try:
                return [Outcome(self._read(known.reply), known.reply, known.fingerprint, tokens=0)]
            except Unreadable:
                pass
        faults = unreadable = tokens = 0
        while True:
            endpoint = min(
                self._endpoints,
                key=lambda each: (
                    each.failing_since is not None and random.random() < 0.9,
                    each.load / each.config.weight,
                ),
            )
            try:
                reply = await endpoint.call(question, self._judge.params)
                tokens += reply.tokens or 0
                if reply.cut_off:
                    raise Unreadable("the reply was cut off at its token limit")
                score = self._read(reply.text)
            except Unreadable as error:
                if (unreadable := unreadable + 1) == ASKS_FOR_A_READABLE_REPLY:
                    return [Outcome(Failure("unreadable", str(error)), reply.text, tokens=tokens)]
            except Fault as fault:
                if not fault.passing:
                    return [Outcome(Failure("unavailable" if fault.endpoint_out else "rejected", str(fault)))]
                if all(
                    time.monotonic() - (each.failing_since or time.monotonic()) > self._judge.give_up_after
                    for each in self._endpoints
                ):
                    return [Outcome(Failure("unavailable", str(fault)))]
                if (faults := faults + 1) == QUICK_TRIES:
                    return Postponed(str(fault), min(30, 2**job.postponements))
                await asyncio.sleep(random.uniform(0, 0.1 * 2**faults))
            else:
                fingerprint = self._fingerprints[endpoint.name]
                self._verdicts.keep(
                    Verdict(
                        digest(question),
                        fingerprint,
                        reply.text,
                        endpoint.name,
                        reply.tokens,
                        None,
                        reply.latency,
                    )
                )
                return [Outcome(score, reply.text, fingerprint, tokens, None, reply.latency)]

    def _read(self, reply: str) -> float:
        verdict, (low, high) = self._judge.verdict, self._judge.scale
        if verdict == "yes_no":
            return float(read_yes_no(reply))
        text = reply if verdict == "number" else read_pattern(reply, re.compile(verdict.pattern))
        return (read_number(text, (low, high)) - low) / (high - low)
