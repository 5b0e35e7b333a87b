"""Scoring for verl's reward function, which is given no prompt, group or step."""

from asyncio import to_thread
from collections.abc import Mapping
from typing import Any

from rewardline._pipeline.common.errors import ConfigError, InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.trainers import TrainerCapabilities
from rewardline._pipeline.trainers.verl.results import scores_of
from rewardline._pipeline.trainers.verl.rows import prompt_of, split_of
from rewardline._pipeline.trainers.verl.settings import colocated_models, shared_adapter

_FUNCTION = TrainerCapabilities(
    "verl's compute_score",
    holds="rollout",
    masks=True,
    turns="hidden",
    for_turns="use RewardManager",
    gives_step=False,
    package="verl",
)
_PROMPT_KEYS = ("raw_prompt", "prompt", "question")
_OF_ONE_ROLLOUT = ("num_turns", "rollout_reward_scores", "turn_scores", "tool_rewards")


async def score(completion: str, row: dict[str, Any], options: Mapping[str, Any]) -> dict[str, float | None]:
    adapter = await to_thread(shared_adapter, trainer=_FUNCTION, options=options, output="reward")
    if models := colocated_models(adapter):
        raise ConfigError(f"the model '{models[0]}' is colocated, which compute_score cannot lend the GPU")
    info = row["extra_info"]
    fields = adapter.fields(row, "ground_truth")
    rubric = adapter.rubrics[fields["rubric"]]
    prompt = next((info[key] for key in _PROMPT_KEYS if info.get(key) is not None), None)
    _check(rubric, has_prompt=prompt is not None)
    one = await adapter.score(
        "" if prompt is None else prompt_of(rubric, prompt),
        completion,
        split=split_of(row),
        extra={key: info[key] for key in _OF_ONE_ROLLOUT if key in info},
        **fields,
    )
    return scores_of(one, rubric)


def _check(rubric: Rubric, has_prompt: bool) -> None:
    for name, component in rubric.components.items():
        if component.sends_images:
            raise ConfigError(f"`{name}` is sent images, which compute_score is not given; use RewardManager")
        if component.needs_lengths:
            raise ConfigError(f"`{name}` counts tokens, which compute_score is not given; use RewardManager")
        if not has_prompt and component.needs_prompt:
            raise InputError(
                f"`{name}` reads the prompt, which compute_score is not given; use RewardManager, "
                "or put it in the dataset's `extra_info` as `prompt` or `question`"
            )
