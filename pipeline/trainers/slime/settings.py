"""slime's flags, and the rubrics that keep their meaning under them."""

import os
from dataclasses import dataclass
from typing import Any, Self

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities
from rewardline._pipeline.trainers.transcripts import reads_turns

HOOK_FLAG = "--custom-reward-post-process-path"
HOOK = "rewardline.trainers.slime.post_process"
TURNS_FLAG = "--custom-advantage-function-path"
TURNS = "rewardline.trainers.slime.advantages"
_PASS_REWARDS_ON = ("grpo", "gspo", "cispo")
_NORMALISE_GROUPS = (*_PASS_REWARDS_ON, "reinforce_plus_plus_baseline")


@dataclass(frozen=True)
class SlimeSettings:
    hooked: bool
    spreads_turns: bool
    masks_old_tokens: bool
    checkpoint: str
    group_rm: bool
    size: int
    estimator: str
    normalises_rewards: bool
    normalises_advantages: bool
    reward_key: str | None
    eval_reward_key: str | None

    @classmethod
    def of(cls, args: Any) -> Self:
        flags = vars(args)
        return cls(
            # A custom conversion takes the place of the code that calls the hook.
            hooked=flags.get("custom_reward_post_process_path") == HOOK
            and not flags.get("custom_convert_samples_to_train_data_path"),
            spreads_turns=flags.get("custom_advantage_function_path") == TURNS,
            masks_old_tokens=bool(
                flags.get("partial_rollout") and flags.get("mask_offpolicy_in_partial_rollout")
            ),
            checkpoint=flags.get("hf_checkpoint", ""),
            group_rm=bool(flags.get("group_rm")),
            size=flags.get("n_samples_per_prompt", 1),
            estimator=flags.get("advantage_estimator", "grpo"),
            normalises_rewards=flags.get("rewards_normalization", True),
            normalises_advantages=flags.get("normalize_advantages", False),
            reward_key=flags.get("reward_key"),
            eval_reward_key=flags.get("eval_reward_key"),
        )

    def adapter(self) -> TrainerAdapter:
        output = os.environ.get("REWARDLINE_OUTPUT") or ("advantage" if self.hooked else "reward")
        if problem := self._loss_of_meaning(output):
            raise ConfigError(problem)
        if self.hooked:
            trainer = TrainerCapabilities(
                "slime",
                holds="batch",
                masks=True,
                turns="advantages" if self.spreads_turns else "scores",
                for_turns=f"add `{TURNS_FLAG} {TURNS}`",
                package="slime",
            )
        else:
            trainer = TrainerCapabilities(
                f"slime without `{HOOK_FLAG} {HOOK}`",
                holds="group",
                masks=False,
                for_gdpo="add that flag",
                for_turns=f"add that flag, and `{TURNS_FLAG} {TURNS}`",
                package="slime",
            )
        adapter = TrainerAdapter(trainer, output=output, connect=False)
        for name, rubric in adapter.rubrics.items():
            # Siblings cannot wait for each other: slime aborts some of a group, then waits for the rest.
            if rubric.needs_siblings and not self.group_rm:
                raise ConfigError(
                    f"the rubric '{name}' needs a rollout's siblings for `neutral`, `scope: group` or "
                    "`scope: pair`; give slime --group-rm"
                )
            if reads_turns(rubric) and self.masks_old_tokens:
                raise ConfigError(
                    f"--mask-offpolicy-in-partial-rollout: would hide earlier turns from the rubric '{name}'"
                )
            if self.reward_key in rubric.weights:
                raise ConfigError(
                    f"--reward-key: '{self.reward_key}' is a component of the rubric '{name}', and slime "
                    "trains on the whole reward; leave the flag out"
                )
        return adapter

    def _loss_of_meaning(self, output: str) -> str | None:
        if self.spreads_turns and output != "advantage":
            return f"{TURNS_FLAG} needs our advantages; add `{HOOK_FLAG} {HOOK}`, and unset REWARDLINE_OUTPUT"
        if output == "advantage":
            if not self.hooked:
                return f"slime takes advantages only through `{HOOK_FLAG} {HOOK}`"
            if self.estimator not in _PASS_REWARDS_ON:
                return (
                    f"--advantage-estimator {self.estimator} would take our advantages for rewards; "
                    "choose grpo, gspo or cispo, or set REWARDLINE_OUTPUT=reward"
                )
            if self.normalises_advantages:
                return "--normalize-advantages would rescale our advantages; use the rubric's `batch_norm`"
        elif (
            output == "reward"
            and self.hooked
            and self.normalises_rewards
            and self.estimator in _NORMALISE_GROUPS
        ):
            return (
                f"{HOOK_FLAG} replaces slime's group normalisation, so {self.estimator} would train on raw "
                "rewards; unset REWARDLINE_OUTPUT, or pass --disable-rewards-normalization"
            )
        return None
