"""Scores samples while slime generates, and brings a step's groups into one batch at its end."""

import asyncio
import logging
import math
import sys
from collections.abc import Sequence
from typing import Any

from pipeline.errors import ConfigError, InputError
from pipeline.handover import rollouts_of
from pipeline.handover.per_process import PerProcess
from pipeline.handover.slime.samples import by_group, group_fields, rollout_fields, split_of
from pipeline.handover.slime.settings import HOOK, HOOK_FLAG, Settings
from pipeline.handover.terms import why_masked
from pipeline.handover.whole_groups import filled_rewards
from pipeline.results import RolloutResult

log = logging.getLogger("rewardline")


class Scoring:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.handover = settings, settings.handover()
        self._unlogged: dict[str, int | None] = {}  # the step of each split's summary

    async def one(self, args: Any, sample: Any, in_group: bool = True) -> Any:
        step, split, size = _current_step(), split_of(sample), self._settings.size
        self._begin(args, step, split)
        place: dict[str, Any] = {}
        if in_group and split == "train" and sample.index is not None:
            place = {"group": sample.group_index, "size": size, "position": sample.index % size}
        fields = rollout_fields(self.handover, sample)
        one = await self.handover.score(**fields, **place, step=step, split=split, wait_for_group=False)
        if place:
            sample.rewardline_place = self._place(step, place["position"], size)
        return self._reward(sample, one, filled_rewards([one])[0])

    async def many(self, args: Any, samples: Sequence[Any]) -> list[Any]:
        # Under --group-rm a list is a group. Otherwise it holds the samples that one episode fanned out into.
        if not samples or len(by_group(samples)) > 1 or not (self._settings.group_rm or _siblings(samples)):
            return await asyncio.gather(*(self.one(args, sample, in_group=False) for sample in samples))
        step, split = _current_step(), split_of(samples[0])
        self._begin(args, step, split)
        group = group_fields(self.handover, samples)
        [rollouts] = await self.handover.score_groups_async([group], step=step, split=split)
        for position, sample in enumerate(samples):
            sample.rewardline_place = self._place(step, position, len(samples))
        return list(map(self._reward, samples, rollouts, filled_rewards(rollouts)))

    def _reward(self, sample: Any, one: RolloutResult, filled: float) -> Any:
        """slime aborts on None. Its evaluation has no mask, so there a failure is NaN and not a score."""
        reward, validating = filled, split_of(sample) != "train"
        if one.reward is None and validating:
            log.warning("an evaluation sample has no reward, so slime's mean is NaN: %s", why_masked(one))
            reward = math.nan
        elif one.reward is None:
            self.handover.value(one)  # raises Masked unless the hook will leave this sample out
            sample.remove_sample = True
        keys = [self._settings.reward_key, self._settings.eval_reward_key if validating else None]
        scores = {name: math.nan if score is None else score for name, score in one.scores.items()}
        return dict.fromkeys(filter(None, keys), reward) | scores if any(keys) else reward

    def post_process(self, args: Any, samples: Sequence[Any]) -> tuple[list[float], list[float]]:
        if not self._settings.hooked:
            raise ConfigError(f"post_process should be given to slime as `{HOOK_FLAG} {HOOK}`")
        step, client, groups = _current_step() or 0, self.handover.client, by_group(samples)
        if None in groups:
            raise InputError("a sample has no `group_index`, so its siblings are unknown")
        anew = []
        for places in groups.values():
            places.sort(key=lambda place: samples[place].index or 0)
            members = [samples[place] for place in places]
            # Not on record as it stands: begun in an earlier step, fanned out, or thinned by a filter.
            if any(
                getattr(sample, "rewardline_place", None) != self._place(step, position, len(members))
                for position, sample in enumerate(members)
            ):
                anew.append(group_fields(self.handover, members))
        if anew:
            client.submit(anew, step=step).wait()
        rewards, values = [0.0] * len(samples), [0.0] * len(samples)
        results = client.collect([str(index) for index in groups], step=step).wait()
        for places, rollouts in zip(groups.values(), map(rollouts_of, results), strict=True):
            for place, one, reward in zip(places, rollouts, filled_rewards(rollouts), strict=True):
                rewards[place], values[place] = reward, self.handover.value(one) or 0.0
                if one.reward is None:
                    samples[place].remove_sample = True
        self._log(args)
        return rewards, values

    def _place(self, step: int | None, position: int, size: int) -> list[Any]:
        return [self.handover.run, step or 0, position, size]

    def _begin(self, args: Any, step: int | None, split: str) -> None:
        """slime does not say when a step's last call is over, so a call of another one logs it."""
        if self._unlogged.get(split, step) != step:
            self._log(args)
        self._unlogged[split] = step

    def _log(self, args: Any) -> None:
        while self._unlogged:
            split, step = self._unlogged.popitem()
            scope = "rollout" if split == "train" else "eval"
            summary = self.handover.summary(split, f"{scope}/rewardline/")
            log.info("%s %s: %s", scope, step, summary)
            if vars(args).get("use_wandb") or vars(args).get("use_tensorboard"):
                from slime.observability import logging_utils, metric_utils

                summary[f"{scope}/step"] = metric_utils.compute_rollout_step(args, step or 0)
                logging_utils.log(args, summary, step_key=f"{scope}/step")


def _siblings(samples: Sequence[Any]) -> bool:
    return len({sample.index for sample in samples}) == len(samples) > 1


def _current_step() -> int | None:
    """slime passes the step to neither function, but keeps it for its sample hooks."""
    return getattr(sys.modules.get("slime.rollout.sample_hooks"), "_current_rollout_id", None)


scoring = PerProcess(Scoring)
