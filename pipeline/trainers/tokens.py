"""Prompts and completions, for trainers that hand over token ids."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.rollouts.special_tokens import without_end_token
from rewardline._pipeline.rollouts.text import reasoning_opened_by


def completion_of(tokenizer: Any, ids: Sequence[int]) -> str:
    """Without its padding and end token. Other special tokens stay: a `format` may ask for them."""
    end = len(ids)
    while end and ids[end - 1] in (tokenizer.pad_token_id, tokenizer.eos_token_id):
        end -= 1
    return without_end_token(tokenizer.decode(list(ids[:end]), skip_special_tokens=False), None)


def prompt_of(row: Mapping[str, Any], rendered: str) -> Any:
    """The row's `messages`, which spare a judge the chat template's marks, or else `rendered`."""
    messages = row.get("messages")
    if isinstance(messages, str):
        try:
            messages = json.loads(messages)
        except ValueError as error:
            raise InputError(f"messages: should be chat messages, or those as JSON: {error}") from None
    if messages is None:
        return rendered
    # A template may open the reasoning, which the completion then only closes.
    opened = reasoning_opened_by(rendered)
    return [*messages, *([{"role": "assistant", "content": opened}] if opened else [])]
