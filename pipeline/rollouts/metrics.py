"""Results as figures for a logger. A client's batches and the trainers' adapters use the same names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from rewardline._pipeline.rollouts.results import GroupResult, RolloutResult, first_error, rollouts_of


def figures_of(one: RolloutResult) -> Iterator[tuple[str, float]]:
    """What a rollout adds to each mean. A missing score adds nothing, since it is not a 0."""
    if one.reward is not None:
        yield "reward", one.reward
    yield "masked_rate", one.reward is None
    yield "failure_rate", first_error(one) is not None
    for name, score in one.scores.items():
        if score is not None:
            yield f"{name}/mean", score
        yield f"{name}/failure_rate", one.errors[name] is not None


def is_flat(group: GroupResult) -> bool:
    """Whether it gives the policy no gradient."""
    return not (any(group.advantages or []) or any(map(any, group.turn_advantages or [])))


def batch_metrics(groups: Sequence[GroupResult], prefix: str) -> dict[str, float]:
    """Of final results. A mean of nothing is left out."""
    values: dict[str, list[float]] = defaultdict(list)
    for group in groups:
        for one in rollouts_of(group):
            for key, value in figures_of(one):
                values[key].append(value)
        if len(rewards := [each for each in group.rewards if each is not None]) > 1:
            values["reward_std"].append(stdev(rewards))
        values["flat_group_rate"].append(is_flat(group))
    counts = {"groups": len(groups), "rollouts": sum(len(group.mask) for group in groups)}
    figures = {**counts, **{key: fmean(each) for key, each in values.items()}}
    return {prefix + key: value for key, value in figures.items()}
