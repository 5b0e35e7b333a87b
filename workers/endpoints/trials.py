"""One call for `check`, with the options that real calls will have."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rewardline._workers.endpoints.endpoint import EndpointClient
from rewardline._workers.endpoints.errors import EndpointError, ErrorClass, Unreadable
from rewardline._workers.endpoints.finish_reasons import Ending, ending_of
from rewardline._workers.endpoints.providers import CallOptions, Reply
from rewardline._workers.runtime.interface import Finding


@dataclass(frozen=True)
class Trial:
    endpoint: str
    question: Any
    style: CallOptions = field(default_factory=CallOptions)
    judge: str | None = None
    """The component whose options these are."""
    read: Callable[[Reply], object] | None = None
    """For a service, whose question is a made-up rollout."""

    async def run(self, endpoint: EndpointClient) -> Finding:
        key, whose = f"endpoints.{self.endpoint}", f", with the options of {self.judge}" if self.judge else ""
        try:
            answer = await endpoint.call(self.style, self.question)
        except EndpointError as fault:
            # A made-up rollout lacks the user's metadata, so its refusal proves nothing.
            if self.read and fault.sort is ErrorClass.BAD_REQUEST:
                return key, f"is in reach; given a made-up rollout, {fault}", True
            return key, f"{fault}{whose}", False
        if self.read:
            try:
                return key, f"answered {self.read(answer.reply)} in {answer.latency:.2f} s{whose}", True
            except Unreadable as error:
                return key, f"{error}{whose}", False
        problem = self._problem(answer.reply)
        found = problem or f"answered in {answer.latency:.2f} s"
        return key, f"{endpoint.config.model} {found}{whose}", not problem

    def _problem(self, reply: Reply) -> str | None:
        ending = ending_of(reply.finish)
        if reply.refusal:
            return f"refused ({reply.refusal})"
        if ending is Ending.CUT_OFF and not reply.text.strip():
            return "used up `max_tokens` before it said anything"
        if ending not in (Ending.WHOLE, Ending.CUT_OFF):
            return f"gave the finish reason {reply.finish!r}, which is not that of a whole reply"
        return "sent no logprobs" if self.style.logprobs and not reply.logprobs else None
