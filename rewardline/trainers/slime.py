"""slime. Importing this needs no slime. It reads REWARDLINE_CONFIG and the other variables.

--custom-rm-path rewardline.trainers.slime.reward
--custom-reward-post-process-path rewardline.trainers.slime.post_process
--custom-advantage-function-path rewardline.trainers.slime.advantages  (for `advantage.turns`)
"""

from collections.abc import Sequence
from typing import Any

from rewardline._pipeline.trainers.slime.scoring import scoring as _scoring
from rewardline._pipeline.trainers.slime.settings import SlimeSettings as _Settings
from rewardline._pipeline.trainers.slime.turns import fill_advantages as _fill_advantages

__all__ = ["advantages", "post_process", "reward"]


async def reward(args: Any, sample: Any, **_: Any) -> Any:
    """A sample's reward or, for a list of samples, a list of rewards."""
    scoring = _scoring(settings=_Settings.of(args))
    return await (scoring.many(args, sample) if isinstance(sample, list) else scoring.one(args, [sample]))


def post_process(args: Any, samples: Sequence[Any]) -> tuple[list[float], list[float]]:
    """A step's rewards and our advantages. It sets `remove_sample` on the masked samples."""
    return _scoring(settings=_Settings.of(args)).post_process(args, samples)


def advantages(args: Any, rollout_data: dict[str, Any]) -> None:
    """Fills `advantages` and `returns` with each token's: that of its turn, and 0 outside the loss mask."""
    _fill_advantages(rollout_data)
