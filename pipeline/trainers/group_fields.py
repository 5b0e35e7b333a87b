"""A group, from its rollouts."""

from collections.abc import Mapping, Sequence
from typing import Any

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.rubric import Rubric

OF_ONE_ROLLOUT = ("prompt", "completion", "length", "extra", "scores")


def joined(rubric: Rubric, rollouts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A group's parallel lists, from each rollout's `OF_ONE_ROLLOUT`. The last two may be absent."""
    prompts, lengths = [one["prompt"] for one in rollouts], [one["length"] for one in rollouts]
    if not rubric.own_prompts and any(prompt != prompts[0] for prompt in prompts):
        raise InputError(
            "prompt: differs among the rollouts of a group; "
            "if that is meant, give the rubric `own_prompts: true`"
        )
    scores = [one.get("scores", {}) for one in rollouts]
    names = {name for each in scores for name in each}
    if partial := [name for name in names if not all(name in each for each in scores)]:
        raise InputError(f"scores: only some rollouts of a group have `{min(partial)}`")
    return {
        **({"prompts": prompts} if rubric.own_prompts else {"prompt": prompts[0]}),
        "completions": [one["completion"] for one in rollouts],
        "lengths": None if None in lengths else lengths,
        "extras": [one["extra"] for one in rollouts] if "extra" in rollouts[0] else None,
        "scores": {name: [each[name] for each in scores] for name in names},
    }
