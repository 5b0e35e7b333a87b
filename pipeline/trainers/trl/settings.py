"""Whether a trainer's settings keep the meaning of the rubrics. They are first seen at its first call."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.trainers.compatibility import RubricRouter, TrainerCapabilities
from rewardline._pipeline.trainers.trl.turns import TurnAdvantages

log = logging.getLogger("rewardline")

_GDPO = 'multi_objective_aggregation="normalize_then_sum"'
_BESIDE_OTHERS = TrainerCapabilities(
    "TRL with other reward functions", holds="batch", masks=False, takes="both"
)


def trainer_of(given: Mapping[str, Any]) -> Any:
    """TRL passes neither the group size nor the mode, but `log_metric` is a method of its trainer."""
    trainer = getattr(given.get("log_metric"), "__self__", None)
    return trainer if hasattr(trainer, "num_generations") else None


def is_async_call(given: Mapping[str, Any]) -> bool:
    """AsyncGRPOTrainer scores one group at a time, in a process that has no trainer and so no state."""
    return "completion_ids" in given and given.keys().isdisjoint(["trainer_state", "log_metric"])


def require_plain_sum(output: str, rubrics: Mapping[str, Rubric]) -> None:
    """AsyncGRPOTrainer adds up its functions and standardises the sum, and has no setting for either."""
    if output == "advantage":
        raise ConfigError(
            'output="advantage": TRL\'s AsyncGRPOTrainer would scale the advantages again; hand it rewards'
        )
    for name, rubric in rubrics.items():
        if rubric.advantage.estimator == "gdpo":
            raise ConfigError(
                f"the rubric '{name}' uses gdpo, and TRL's AsyncGRPOTrainer would sum its components first; "
                f"choose another estimator, or use GRPOTrainer with {_GDPO}"
            )


def normalises_each(trainer: Any) -> bool:
    return getattr(trainer, "multi_objective_aggregation", None) == "normalize_then_sum"


def require_centred(rubrics: Mapping[str, Rubric]) -> None:
    for name, rubric in rubrics.items():
        if not rubric.advantage.is_centred and rubric.advantage.turns is None:  # those bypass TRL's own
            way = (
                "choose another estimator"
                if rubric.advantage.convention == "trl"
                else "use `convention: trl`"
            )
            raise ConfigError(
                f"the rubric '{name}' has advantages whose mean in a group is not 0, and TRL would subtract "
                f"that mean; {way}"
            )


def require_turns_carried(trainer: Any, rubrics: Mapping[str, Rubric]) -> None:
    for name, rubric in rubrics.items():
        if rubric.advantage.turns and not isinstance(trainer, TurnAdvantages):
            raise ConfigError(
                f"the rubric '{name}' has `advantage.turns`, and this trainer would train on one number for "
                "a rollout; use `class Trainer(TurnAdvantages, GRPOTrainer)`, and pass on TRL's keywords"
            )


def require_advantages_unchanged(trainer: Any) -> None:
    if getattr(trainer, "scale_rewards", None) != "none" or normalises_each(trainer):
        raise ConfigError(
            'output="advantage": TRL would scale the advantages again; use GRPOTrainer with '
            'scale_rewards="none" and the default multi_objective_aggregation'
        )
    if trainer.reward_weights.tolist() != [1]:
        raise ConfigError('output="advantage": should be the only one of `reward_funcs`, with no weight')


def require_no_masks(rubrics: Mapping[str, Rubric]) -> None:
    """TRL masks a rollout only if every function gives None. Otherwise its sum takes None for 0."""
    for name in rubrics:
        RubricRouter(_BESIDE_OTHERS, rubrics, rubric=name)


def match_estimator(trainer: Any, rubrics: Mapping[str, Rubric]) -> None:
    for name, rubric in rubrics.items():
        if rubric.advantage.estimator == "gdpo" and not normalises_each(trainer):
            raise ConfigError(
                f"the rubric '{name}' uses gdpo, and TRL would sum its components first; "
                f"use GRPOTrainer with {_GDPO}"
            )
        theirs = _estimator_of(trainer)
        if rubric.advantage != theirs and trainer.accelerator.is_main_process:
            log.warning(
                "TRL trains on its own advantages, and the rubric '%s' records others; to record the same, "
                "give it `advantage: {estimator: %s, batch_norm: %s}`",
                *(name, theirs.estimator, str(theirs.batch_norm).lower()),
            )


def hand_over_weights(trainer: Any, weights: Mapping[int, float]) -> None:
    """By place in `reward_funcs`. Scores cannot carry their weight: GDPO would normalise it away."""
    for at, weight in weights.items():
        if trainer.args.reward_weights is None:
            trainer.reward_weights[at] = weight
        elif not math.isclose(stated := float(trainer.reward_weights[at]), weight, rel_tol=1e-6):
            raise ConfigError(
                f"reward_weights: gives `{trainer.reward_func_names[at]}` {stated:g}, and its rubric gives "
                f"it {weight:g}; leave `reward_weights` out, and the rubric's are used"
            )


def _estimator_of(trainer: Any) -> AdvantageOptions:
    if normalises_each(trainer):
        return AdvantageOptions(estimator="gdpo")
    if not hasattr(trainer, "scale_rewards"):
        return AdvantageOptions(estimator="rloo", batch_norm=bool(trainer.normalize_advantages))
    if trainer.scale_rewards == "group":
        return AdvantageOptions(estimator="grpo")
    return AdvantageOptions(estimator="dr_grpo", batch_norm=trainer.scale_rewards == "batch")
