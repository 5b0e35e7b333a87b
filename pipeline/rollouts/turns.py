"""The turns of a completion: one for each assistant message. Plain text is a single turn."""

from dataclasses import dataclass, replace

from rewardline._pipeline.rollouts.reasoning import Marks
from rewardline._pipeline.rollouts.text import as_messages, completion_text
from rewardline._pipeline.rollouts.types import Content, Message, Rollout, View


@dataclass(frozen=True, slots=True)
class Turn:
    at: int
    """Its place among the completion's messages."""
    message: Message
    results: list[Message]
    """The messages up to the next turn. Anthropic's tool results and many environments answer as `user`."""


def turns_of(completion: Content) -> list[Turn]:
    turns: list[Turn] = []
    for at, message in enumerate(as_messages(completion, "assistant")):
        if message["role"] == "assistant":
            turns.append(Turn(at, message, []))
        elif turns:
            turns[-1].results.append(message)
    return turns


def turn_texts(rollout: Rollout, view: View, marks: Marks) -> list[str]:
    """Each turn as `view` shows a completion of that one message. Only the first continues the prompt."""
    return [
        completion_text(
            replace(rollout, prompt="" if index else rollout.prompt, completion=[turn.message]), view, marks
        )
        for index, turn in enumerate(turns_of(rollout.completion))
    ]


def turn_count(completion: Content) -> int:
    return sum(message["role"] == "assistant" for message in as_messages(completion, "assistant"))
