"""Results over time: the guard against training on nothing, and the figures for a trainer's logger."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardline._pipeline.common.errors import RewardsDown
from rewardline._pipeline.rollouts.metrics import figures_of
from rewardline._pipeline.rollouts.results import RolloutResult, first_error
from rewardline._pipeline.trainers.compatibility import why_masked

log = logging.getLogger("rewardline")

NOTICE_EVERY_SECONDS = 600
STEPS_RUNNING = 3
ROLLOUTS_IN_A_STEP = 256
# A gated component may be tried once a step, and three failures are then no outage.
FEWEST_TRIES = 32


class _Locked:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


@dataclass
class _Streak:
    """The failures since the last success, leaving out that success's step."""

    good_step: int | None = None
    steps: set[int] = field(default_factory=set)
    failures: int = 0
    error: str = ""


class FailureGuard(_Locked):
    """Raises RewardsDown once, for three steps running, every rollout has had a failure or been masked, or
    one component has failed at every try. A failure that `on_failure` turns into a number counts too."""

    def __init__(self, rollouts_in_a_step: int = ROLLOUTS_IN_A_STEP) -> None:
        super().__init__()
        self._most_without_steps = STEPS_RUNNING * rollouts_in_a_step
        self._streaks: dict[str | None, _Streak] = defaultdict(_Streak)  # None: rollouts as a whole

    def see(self, results: Sequence[RolloutResult], step: int | None, whole_step: bool) -> None:
        """Unless `whole_step`, a step counts as over only when another one begins."""
        with self._lock:
            failed = set[str | None]()
            for one in results:
                tried: dict[str | None, str | None] = {
                    name: error for name, error in one.errors.items() if error or one.scores[name] is not None
                }
                tried[None] = why_masked(one) if one.reward is None else first_error(one)
                for name, error in tried.items():
                    self._note(name, error, step)
                    if error:
                        failed.add(name)
            for name in sorted(failed, key=lambda name: name or ""):
                streak = self._streaks[name]
                if step is None:
                    over, span = streak.failures >= self._most_without_steps, f"{streak.failures} times"
                else:
                    over = len(streak.steps) >= STEPS_RUNNING + (not whole_step)
                    span = f"for {STEPS_RUNNING} steps"
                if over and (name is None or streak.failures >= FEWEST_TRIES):
                    what = f"`{name}` has failed" if name else "every rollout has failed"
                    raise RewardsDown(f"{what} {span} running, lately with {streak.error}")

    def _note(self, name: str | None, error: str | None, step: int | None) -> None:
        streak = self._streaks[name]
        if error is None:
            self._streaks[name] = _Streak(good_step=step)
        elif step is None or step != streak.good_step:
            streak.steps.update([] if step is None else [step])
            streak.failures += 1
            streak.error = error


class Notices:
    """Logs each kind of failure now and then, since `on_failure` may hide it behind a plausible number."""

    def __init__(self) -> None:
        self._due: dict[tuple[str, str], float] = {}

    def see(self, results: Sequence[RolloutResult]) -> None:
        for name, error in (pair for one in results for pair in one.errors.items()):
            if error and self._due.get(key := (name, error.partition(":")[0]), 0) < time.time():
                self._due[key] = time.time() + NOTICE_EVERY_SECONDS
                log.warning("`%s` has failed on a rollout, so its `on_failure` applies: %s", name, error)


class RunningMeans(_Locked):
    """Means over the results seen since they were last taken."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: Counter[str] = Counter()

    def see(self, results: Sequence[RolloutResult], waited: float) -> None:
        with self._lock:
            self._add("wait_seconds", waited)
            for one in results:
                for key, value in figures_of(one):
                    self._add(key, value)

    def take(self, prefix: str) -> dict[str, float]:
        with self._lock:
            means = {prefix + key: self._sums[key] / count for key, count in self._counts.items()}
            self._sums.clear()
            self._counts.clear()
        return means

    def _add(self, key: str, value: float) -> None:
        self._sums[key] += value
        self._counts[key] += 1
