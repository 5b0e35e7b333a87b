"""Scores samples while slime generates, and brings a step's groups into one batch at its end."""

import asyncio
import logging
import math
import sys
from collections.abc import Sequence
from typing import Any

from rewardline._pipeline.common.errors import ConfigError, InputError
from rewardline._pipeline.rollouts.results import RolloutResult
from rewardline._pipeline.trainers import rollouts_of
from rewardline._pipeline.trainers.compatibility import why_masked
from rewardline._pipeline.trainers.per_process import PerProcess
from rewardline._pipeline.trainers.slime.samples import (
    Segments,
    by_group,
    by_rollout,
    group_fields,
    rollout_fields,
    split_of,
)
from rewardline._pipeline.trainers.slime.settings import HOOK, HOOK_FLAG, SlimeSettings
from rewardline._pipeline.trainers.slime.turns import with_turns
from rewardline._pipeline.trainers.whole_groups import filled_rewards

log = logging.getLogger("rewardline")


class SlimeScoring:
    def __init__(self, settings: SlimeSettings) -> None:
        self._settings, self.adapter = settings, settings.adapter()
        self._unlogged: dict[str, int | None] = {}  # the step of each split's summary

    async def one(self, args: Any, segments: Segments, in_group: bool = True) -> Any:
        sample, size = segments[-1], self._settings.size
        step, split = _current_step(), split_of(sample)
        self._begin(args, step, split)
        place: dict[str, Any] = {}
        if in_group and split == "train" and sample.index is not None:
            place = {"group": sample.group_index, "size": size, "position": sample.index % size}
        fields = rollout_fields(self.adapter, segments, self._settings.checkpoint)
        one = await self.adapter.score(**fields, **place, step=step, split=split, wait_for_group=False)
        if place:
            sample.rewardline_place = self._place(step, place["position"], size, segments)
        return self._reward(segments, one, filled_rewards([one])[0])

    async def many(self, args: Any, samples: Sequence[Any]) -> list[Any]:
        # Under --group-rm a list is a group. Otherwise it holds the samples that one episode fanned out into.
        rollouts = by_rollout(samples)
        if len(by_group(samples)) == 1 and (self._settings.group_rm or _siblings(rollouts)):
            rewards = await self._group(args, rollouts)
        else:
            whole = len(rollouts) == 1 and getattr(samples[0], "rollout_id", None) is not None
            rewards = await asyncio.gather(*(self.one(args, each, in_group=whole) for each in rollouts))
        return _for_each(samples, rollouts, rewards)

    async def _group(self, args: Any, rollouts: Sequence[Segments]) -> list[Any]:
        step, split = _current_step(), split_of(rollouts[0][0])
        self._begin(args, step, split)
        group = group_fields(self.adapter, rollouts, self._settings.checkpoint)
        [results] = await self.adapter.score_groups_async([group], step=step, split=split)
        for position, segments in enumerate(rollouts):
            segments[-1].rewardline_place = self._place(step, position, len(rollouts), segments)
        return list(map(self._reward, rollouts, results, filled_rewards(results)))

    def _reward(self, segments: Segments, one: RolloutResult, filled: float) -> Any:
        """slime aborts on None. Its evaluation has no mask, so there a failure is NaN and not a score."""
        reward, validating = filled, split_of(segments[0]) != "train"
        if one.reward is None and validating:
            log.warning("an evaluation sample has no reward, so slime's mean is NaN: %s", why_masked(one))
            reward = math.nan
        elif one.reward is None:
            self.adapter.value(one)  # raises Masked unless the hook will leave this sample out
            _remove(segments)
        keys = [self._settings.reward_key, self._settings.eval_reward_key if validating else None]
        scores = {name: math.nan if score is None else score for name, score in one.scores.items()}
        return dict.fromkeys(filter(None, keys), reward) | scores if any(keys) else reward

    def post_process(self, args: Any, samples: Sequence[Any]) -> tuple[list[float], list[float]]:
        if not self._settings.hooked:
            raise ConfigError(f"post_process should be given to slime as `{HOOK_FLAG} {HOOK}`")
        step, client, groups = _current_step() or 0, self.adapter.client, by_group(samples)
        if None in groups:
            raise InputError("a sample has no `group_index`, so its siblings are unknown")
        anew = []
        for members in groups.values():
            members.sort(key=lambda segments: segments[-1].index or 0)
            # Not on record as it stands: begun in an earlier step, fanned out, or thinned by a filter.
            if any(
                getattr(each[-1], "rewardline_place", None) != self._place(step, position, len(members), each)
                for position, each in enumerate(members)
            ):
                anew.append(group_fields(self.adapter, members, self._settings.checkpoint))
        if anew:
            client.submit(anew, step=step).wait()
        rollouts, rewards, values = [], [], dict[int, float]()
        collected = client.collect([str(index) for index in groups], step=step).wait()
        for members, results in zip(groups.values(), map(rollouts_of, collected), strict=True):
            rollouts += members
            rewards += filled_rewards(results)
            for segments, one in zip(members, results, strict=True):
                value = self.adapter.value(one) or 0.0
                own: Sequence[float] = [value] * len(segments)
                if self._settings.spreads_turns:
                    own = with_turns(value, None if one.reward is None else one.turn_advantages, segments)
                values.update(zip(map(id, segments), own, strict=True))
                if one.reward is None:
                    _remove(segments)
        self._log(args)
        return _for_each(samples, rollouts, rewards), [values[id(sample)] for sample in samples]

    def _place(self, step: int | None, position: int, size: int, segments: Segments) -> list[Any]:
        return [self.adapter.run, step or 0, position, size, len(segments)]

    def _begin(self, args: Any, step: int | None, split: str) -> None:
        """slime does not say when a step's last call is over, so a call of another one logs it."""
        if self._unlogged.get(split, step) != step:
            self._log(args)
        self._unlogged[split] = step

    def _log(self, args: Any) -> None:
        while self._unlogged:
            split, step = self._unlogged.popitem()
            scope = "rollout" if split == "train" else "eval"
            summary = self.adapter.summary(split, f"{scope}/rewardline/")
            log.info("%s %s: %s", scope, step, summary)
            if vars(args).get("use_wandb") or vars(args).get("use_tensorboard"):
                try:
                    from slime.observability import logging_utils, metric_utils
                except ImportError:  # the tag v0.3.1; later commits moved them, and state the same version
                    from slime.utils import logging_utils, metric_utils

                summary[f"{scope}/step"] = metric_utils.compute_rollout_step(args, step or 0)
                logging_utils.log(args, summary, step_key=f"{scope}/step")


def _siblings(rollouts: Sequence[Segments]) -> bool:
    return len({segments[-1].index for segments in rollouts}) == len(rollouts) > 1


def _for_each(samples: Sequence[Any], rollouts: Sequence[Segments], values: Sequence[Any]) -> list[Any]:
    """Each sample has its rollout's whole value: slime's loss is already a mean over a rollout's samples."""
    found = {id(each): value for segments, value in zip(rollouts, values, strict=True) for each in segments}
    return [found[id(sample)] for sample in samples]


def _remove(segments: Segments) -> None:
    for sample in segments:
        sample.remove_sample = True


def _current_step() -> int | None:
    """slime passes the step to neither function, but keeps it for its sample hooks."""
    return getattr(sys.modules.get("slime.rollout.sample_hooks"), "_current_rollout_id", None)


scoring = PerProcess(SlimeScoring)
