"""NeMo Gym's rows, as its dumps and its calls both have them."""

from typing import Any

from rewardline._pipeline.rollouts.text import as_messages

USUAL_REFERENCES = ("expected_answer", "ground_truth", "answer", "label")


def with_instructions(prompt: Any, instructions: Any) -> Any:
    """A malformed prompt comes back as it is, for the group's check to name."""
    if instructions and isinstance(prompt, str | list):
        return as_messages(instructions, "system") + as_messages(prompt, "user")
    return prompt
