"""The callables that go in `reward_funcs`."""

import inspect
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.trainers.adapter import TrainerAdapter
from rewardline._pipeline.trainers.compatibility import Masked, TrainerCapabilities
from rewardline._pipeline.trainers.trl import settings
from rewardline._pipeline.trainers.trl.scoring import ScoredRow, TrlScoring
from rewardline._pipeline.trainers.trl.turns import TurnAdvantages

log = logging.getLogger("rewardline")

# Kept outside the functions, which must stay picklable.
_checked: WeakKeyDictionary[TrlScoring, WeakSet[Any]] = WeakKeyDictionary()
_warned: WeakSet[TrlScoring] = WeakSet()


@dataclass(frozen=True)
class _Share:
    """What one function hands over: a component of some rubrics or, with none, the whole."""

    name: str = "rewardline"
    weight: float = 1.0
    component: str | None = None
    rubrics: list[str] = field(default_factory=list)

    def of(self, outcome: ScoredRow) -> float | None:
        if self.component is None:
            return outcome.value
        return outcome.components[self.component] if outcome.rubric in self.rubrics else None


class RewardFunction:
    """`run` names the run that it records, and `weight` is its entry in `reward_weights`."""

    def __init__(self, scoring: TrlScoring, share: _Share, shares: Sequence[_Share]) -> None:
        self.__name__, self.weight, self.run = share.name, share.weight, scoring.adapter.run
        self._scoring, self._share, self._shares = scoring, share, shares

    def __repr__(self) -> str:
        return f"RewardFunction({self.__name__!r})"

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], **given: Any
    ) -> list[float | None]:
        trainer = settings.trainer_of(given)
        settings.require_turns_carried(trainer, self._scoring.adapter.rubrics)
        weight = 1.0
        if settings.is_async_call(given):
            settings.require_plain_sum(self._scoring.adapter.output, self._scoring.adapter.rubrics)
            weight = self.weight  # that trainer has no `reward_weights`
        elif trainer is None and "completion_ids" in given:
            self._warn_unchecked()
        masks = trainer is None or self._check(trainer)
        outcomes = self._scoring.outcomes(self.__name__, trainer, prompts, completions, given)
        if not masks and (
            lost := next((each for each in outcomes if each.value is None and each.error), None)
        ):
            raise Masked(f"a rollout has no reward, and TRL would count that as 0: {lost.error}")
        if isinstance(trainer, TurnAdvantages) and self._scoring.adapter.output == "advantage":
            trainer._rewardline_advantages = [
                (each.value or 0.0) if each.turn_advantages is None else each.turn_advantages
                for each in outcomes
            ]
        return [None if value is None else weight * value for value in map(self._share.of, outcomes)]

    def close(self) -> None:
        """Disconnect, together with the functions made with this one. Ending the process does the same."""
        self._scoring.adapter.close()

    def _warn_unchecked(self) -> None:
        if self._scoring not in _warned:
            _warned.add(self._scoring)
            log.warning(
                "this trainer passed no `log_metric`, so its settings are not checked. It must weigh %s, and "
                "leave out a rollout that is None: of TRL's trainers, only those for GRPO and RLOO do",
                ", ".join(f"`{share.name}` by {share.weight:g}" for share in self._shares),
            )

    def _check(self, trainer: Any) -> bool:
        """Whether this trainer leaves a None out, where it might take it for 0."""
        adapter = self._scoring.adapter
        ours = {
            at: each._share
            for at, each in enumerate(map(_unwrapped, trainer.reward_funcs))
            if isinstance(each, RewardFunction) and each._scoring is self._scoring
        }
        masks = len(trainer.reward_funcs) == len(self._shares) or settings.normalises_each(trainer)
        checked = _checked.setdefault(self._scoring, WeakSet())
        if trainer in checked:
            return masks
        if self._share.component is not None:
            if absent := [share.name for share in self._shares if share not in ours.values()]:
                raise ConfigError(
                    f"reward_funcs: lacks `{absent[0]}`; pass all of reward_functions(), as they are or "
                    "under functools.wraps"
                )
            settings.hand_over_weights(trainer, {at: share.weight for at, share in ours.items()})
        if adapter.output == "advantage":
            settings.require_advantages_unchanged(trainer)
        else:
            if not masks:
                settings.require_no_masks(adapter.rubrics)
            settings.match_estimator(trainer, adapter.rubrics)
        checked.add(trainer)
        return masks


def total(config: ConfigSource | None, run: str | None, **options: Any) -> RewardFunction:
    trainer = TrainerCapabilities(
        "TRL",
        holds="batch",
        masks=True,
        for_gdpo='use reward_functions(), or output="advantage"',
        turns="advantages",
        package="trl",
    )
    with _opened(trainer, config, run, options) as adapter:
        if adapter.output == "advantage":
            settings.require_centred(adapter.rubrics)
        return RewardFunction(TrlScoring(adapter), _Share(), [_Share()])


def by_component(config: ConfigSource | None, run: str | None, **options: Any) -> list[RewardFunction]:
    trainer = TrainerCapabilities(
        "TRL",
        holds="batch",
        masks=True,
        takes="components",
        for_advantages='use reward_function(output="advantage")',
        for_turns='use reward_function(output="advantage")',
        package="trl",
    )
    with _opened(trainer, config, run, options | {"output": "reward"}) as adapter:
        uses_gdpo = {rubric.advantage.estimator == "gdpo": name for name, rubric in adapter.rubrics.items()}
        if len(uses_gdpo) > 1:
            raise ConfigError(
                f"the rubric '{uses_gdpo[True]}' uses gdpo and '{uses_gdpo[False]}' does not, and TRL has "
                'one estimator for all; use reward_function(output="advantage")'
            )
        scoring, shares = TrlScoring(adapter), _shares_of(adapter.rubrics)
        return [RewardFunction(scoring, share, shares) for share in shares]


@contextmanager
def _opened(
    trainer: TrainerCapabilities, config: ConfigSource | None, run: str | None, options: Mapping[str, Any]
) -> Iterator[TrainerAdapter]:
    # Only the main process submits, and another node could not join its embedded stack.
    adapter = TrainerAdapter(trainer, config, run, connect=os.environ.get("RANK", "0") == "0", **options)
    try:
        yield adapter
    except BaseException:
        adapter.close()
        raise


def _shares_of(rubrics: Mapping[str, Rubric]) -> list[_Share]:
    """A function has one weight, so a component that rubrics weigh differently gets one for each."""
    weights: dict[str, dict[str, float]] = defaultdict(dict)
    for name, rubric in rubrics.items():
        for component, weight in rubric.weights.items():
            weights[component][name] = weight
    shares = []
    for component, by_rubric in weights.items():
        if len(distinct := set(by_rubric.values())) == 1:
            shares.append(_Share(component, distinct.pop(), component, list(by_rubric)))
        else:
            shares += [_Share(f"{name}/{component}", w, component, [name]) for name, w in by_rubric.items()]
    return shares


def _unwrapped(function: Callable[..., Any]) -> Any:
    function = inspect.unwrap(function)
    return _unwrapped(function.func) if isinstance(function, partial) else function
