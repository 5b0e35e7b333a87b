"""What verl's configuration asks of us, and whether its other settings keep the rubrics' meaning."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.rollouts.dataset_rows import column
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities
from rewardline._pipeline.trainers.per_process import PerProcess

ESTIMATOR = "rewardline"
_USE_OURS = f"algorithm.adv_estimator={ESTIMATOR}"
MODE_KEY = "trainer.v1.rewardline"
"""Set by our trainer modes, before verl copies the configuration to its actors."""
OPTIONS = ("config", "url", "run", "rubric", "rubric_field")

# verl leaves out a rollout whose reward raises. Its deprecated trainer stops instead.
VERL = TrainerCapabilities(
    "verl",
    holds="batch",
    masks=True,
    for_gdpo=f"use {_USE_OURS}",
    for_advantages=f"use {_USE_OURS}",
    for_turns=f"set trainer.v1.trainer_mode=rewardline_sync and {_USE_OURS}",
    package="verl",
)
_IN_OUR_MODE = replace(VERL, turns="advantages")
_LEGACY = TrainerCapabilities("verl with trainer.use_v1=false", holds="rollout", masks=False, package="verl")


def open_adapter(
    trainer: TrainerCapabilities, options: Mapping[str, Any], *, output: str, **fixed: Any
) -> TrainerAdapter:
    if unknown := options.keys() - set(OPTIONS):
        raise ConfigError(f"rewardline: has no option '{min(unknown)}', only {', '.join(OPTIONS)}")
    if output == "reward" and os.environ.get("REWARDLINE_OUTPUT") == "advantage":
        raise ConfigError(
            f"REWARDLINE_OUTPUT: verl takes advantages only from RewardManager with {_USE_OURS}"
        )
    return TrainerAdapter(trainer, **options, output=output, **fixed)


# Its hooks are plain functions, with no object to keep one in.
shared_adapter = PerProcess(open_adapter)


def colocated_models(adapter: TrainerAdapter) -> list[str]:
    """Those that the rubrics in use call, as reward models or as judges."""
    components = [each for rubric in adapter.rubrics.values() for each in rubric.components.values()]
    used = {name for each in components for _, section, name in each.uses if section != "functions"}
    return [name for name in adapter.client._transport.info.colocated if name in used]


class VerlSettings:
    """`config` is verl's whole configuration."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self.ours_estimates = self.get("algorithm.adv_estimator") == ESTIMATOR
        self.in_our_mode = bool(self.get(MODE_KEY))
        self.is_legacy = self.get("trainer.use_v1") is False
        self.filters_groups = bool(self.get("algorithm.filter_groups.enable"))

    def get(self, key: str) -> Any:
        return column(self._config, key)

    def group_size(self, split: str) -> int | None:
        size = self.get(f"actor_rollout_ref.rollout.{'n' if split == 'train' else 'val_kwargs.n'}")
        return None if size is None else int(size)

    def adapter(self) -> TrainerAdapter:
        """Shared within the process. Raises ConfigError where verl would change the rubrics' meaning."""
        self._check_verl()
        names = [self.get("trainer.project_name"), self.get("trainer.experiment_name")]
        adapter = shared_adapter(
            trainer=_LEGACY if self.is_legacy else _IN_OUR_MODE if self.in_our_mode else VERL,
            options=dict(self.get("rewardline") or {}),
            output="advantage" if self.ours_estimates else "reward",
            default_run="/".join(str(name) for name in names if name) or None,
        )
        self._check_rubrics(adapter)
        return adapter

    def _check_verl(self) -> None:
        if self.get("reward.reward_model.enable"):
            raise ConfigError(
                "reward.reward_model.enable: verl would score with that model in place of the rubric; "
                "turn it off, and name the model under `models` in rewardline's config"
            )
        if self.ours_estimates and self.get("algorithm.use_kl_in_reward"):
            raise ConfigError(
                f"algorithm.use_kl_in_reward: the estimator {ESTIMATOR} would ignore that penalty; "
                "use actor_rollout_ref.actor.use_kl_loss"
            )

    def _check_rubrics(self, adapter: TrainerAdapter) -> None:
        if (models := colocated_models(adapter)) and not self.in_our_mode:
            raise ConfigError(
                f"the model '{models[0]}' is colocated, and nothing would lend it the GPU; "
                "set trainer.v1.trainer_mode=rewardline_sync"
            )
        uses_gdpo = any(rubric.advantage.estimator == "gdpo" for rubric in adapter.rubrics.values())
        if uses_gdpo and self.filters_groups and self.get("algorithm.filter_groups.metric") == "reward":
            raise ConfigError(
                "algorithm.filter_groups.metric: under gdpo no two rollouts have quite the same `reward`; "
                "filter on `score`, or on a component"
            )
