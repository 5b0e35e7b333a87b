"""verl: a reward function, a reward manager, and the advantage estimator `rewardline`.

Importing this registers the estimator, where verl is installed. See docs/trainers/verl.md.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from rewardline._pipeline.trainers.verl import estimator as _estimator
from rewardline._pipeline.trainers.verl import function as _function

if TYPE_CHECKING:
    from rewardline._pipeline.trainers.verl.manager import RewardManager

__all__ = ["RewardManager", "compute_score"]


async def compute_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    *,
    reward_router_address: Any = None,
    reward_model_tokenizer: Any = None,
    **options: Any,
) -> dict[str, float | None]:
    """`score`, and a key for each component. A masked rollout raises, and verl leaves it out.

    `options` are verl's `reward_kwargs`: `config` or `url`, `run`, `rubric` and `rubric_field`. Each
    defaults to its variable, such as REWARDLINE_CONFIG.
    """
    row = {"data_source": data_source, "ground_truth": ground_truth, "extra_info": extra_info or {}}
    return await _function.score(solution_str, row, options)


def __getattr__(name: str) -> Any:
    if name != "RewardManager":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rewardline._pipeline.trainers.verl.manager import RewardManager  # it needs verl

    return RewardManager


# A mere folder of that name, such as a checkout beside the script, has no origin.
if getattr(find_spec("verl"), "origin", None):
    from verl.trainer.ppo.core_algos import register_adv_est

    register_adv_est("rewardline")(_estimator.estimate)
