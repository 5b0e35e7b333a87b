"""Reward functions for TRL's GRPOTrainer, AsyncGRPOTrainer and RLOOTrainer. This does not import TRL."""

from collections.abc import Mapping

from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.trainers import Output
from rewardline._pipeline.trainers.trl import functions
from rewardline._pipeline.trainers.trl.turns import TurnAdvantages

__all__ = ["TurnAdvantages", "reward_function", "reward_functions"]


def reward_function(
    config: ConfigSource | None = None,
    run: str | None = None,
    *,
    url: str | None = None,
    output: Output | None = None,
    rubric: str | Mapping[str, str] | None = None,
    rubric_field: str | None = None,
    reference_field: str | None = None,
) -> functions.RewardFunction:
    """One callable for `reward_funcs`. It returns each rollout's reward, or None if it is masked.

    With output="advantage" it returns our advantages, and TRL needs scale_rewards="none".
    `url` is a gateway, in place of `config`. `rubric_field` is the column that names each row's
    rubric, and `rubric` may then map its values to rubrics. `reference_field` is the column of the
    right answer. An argument that is left out is read from its variable, such as REWARDLINE_CONFIG.
    """
    return functions.total(
        config,
        run,
        url=url,
        output=output,
        rubric=rubric,
        rubric_field=rubric_field,
        reference_field=reference_field,
    )


def reward_functions(
    config: ConfigSource | None = None,
    run: str | None = None,
    *,
    url: str | None = None,
    rubric: str | Mapping[str, str] | None = None,
    rubric_field: str | None = None,
    reference_field: str | None = None,
) -> list[functions.RewardFunction]:
    """One callable for each component, so that TRL's own GDPO and logging see them. They score once.

    Scores are unweighted, and TRL is given the rubric's weights. AsyncGRPOTrainer takes none, so it gets
    weighted scores. A score is None where its component does not apply, and a masked rollout is None in
    all. The arguments are those of `reward_function`.
    """
    return functions.by_component(
        config, run, url=url, rubric=rubric, rubric_field=rubric_field, reference_field=reference_field
    )
