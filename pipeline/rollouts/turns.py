"""The turns of a completion: one for each assistant message. Plain text is a single turn."""

from dataclasses import dataclass

from rewardline._pipeline.rollouts.text import as_messages
from rewardline._pipeline.rollouts.types import Content, Message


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


def turn_count(completion: Content) -> int:
    return sum(message["role"] == "assistant" for message in as_messages(completion, "assistant"))
