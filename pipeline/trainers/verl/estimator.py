"""The advantage estimator `rewardline`: the groups that verl trains on become one batch of ours."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rewardline._pipeline.common.errors import ConfigError, InputError
from rewardline._pipeline.trainers import rollouts_of
from rewardline._pipeline.trainers.verl import turns
from rewardline._pipeline.trainers.verl.results import advantages_of
from rewardline._pipeline.trainers.verl.settings import ESTIMATOR, VerlSettings


def estimate(
    token_level_rewards: Any, response_mask: Any, index: Sequence[Any], config: Any = None, **_: Any
) -> tuple[Any, Any]:
    """Advantages and returns for each token. `config` is only the section `algorithm`."""
    settings = VerlSettings(_whole(config))
    adapter, started = settings.adapter(), time.monotonic()
    rows = defaultdict(list)
    for row, uid in enumerate(map(str, index)):
        if not uid.startswith("pad"):  # verl's own ids are hexadecimal
            rows[uid].append(row)
    try:
        groups = adapter.client.collect(rows, step=None).wait()
    except InputError as error:
        raise ConfigError(
            f"the estimator {ESTIMATOR} needs every rollout scored by rewardline's RewardManager, "
            f"in the same store, run and split; {error}"
        ) from None
    if groups and not settings.in_our_mode:
        results = [one for group in groups for one in rollouts_of(group) if not _never_came(one.errors)]
        adapter.record(results, started, step=max(group.step for group in groups), whole_step=True)

    rewards = token_level_rewards.sum(dim=-1)
    per_token = rewards.new_zeros(response_mask.shape)
    for group in groups:
        own = rows[group.id]
        per_token[own] = rewards.new_tensor(advantages_of(group, rewards[own].tolist())).unsqueeze(-1)
        if group.turn_advantages is not None:
            for row, values in turns.spread(group, own).items():
                per_token[row, : len(values)] = rewards.new_tensor(values)
    per_token *= response_mask
    return per_token, per_token


def _whole(algorithm: Any) -> Any:
    whole = algorithm._get_root() if hasattr(algorithm, "_get_root") else {}
    return whole if "algorithm" in whole else {"algorithm": {"adv_estimator": ESTIMATOR}}


def _never_came(errors: dict[str, str | None]) -> bool:
    return all(error and error.startswith("cancelled") for error in errors.values())
