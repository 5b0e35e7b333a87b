"""The table that ends the main job, from running sums."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardline._pipeline.rollouts.results import GroupResult
from rewardline.cli._terminal import err, shown, table


@dataclass
class Tally:
    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0
    least: float = math.inf
    most: float = -math.inf
    without_value: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, group: str, values: Sequence[float | None], errors: Sequence[str | None]) -> None:
        if any(errors):
            for position, error in enumerate(errors):
                if error:
                    kind = error.partition(":")[0]
                    self.failures[kind] += 1
                    self.examples.setdefault(kind, f"{error} (group {group}, position {position})")
            values = [value for value, error in zip(values, errors, strict=True) if not error]
        self.without_value += values.count(None)
        if known := [value for value in values if value is not None]:
            self._add_values(known)

    def row(self) -> list[Any]:
        std = math.sqrt(self.squared_deviations / max(1, self.count - 1))
        # Rounding leaves a trace of 1e-17 where the mean is 0.
        mean = 0.0 if abs(self.mean) < std * 1e-12 else self.mean
        spread = [mean, std if self.count > 1 else None, self.least, self.most] if self.count else [None] * 4
        failures = ", ".join(f"{count} {kind}" for kind, count in self.failures.most_common())
        return [self.count, self.without_value, *spread, failures or None]

    def _add_values(self, values: list[float]) -> None:
        """Chan's update, in which a large mean does not swallow a small spread."""
        least, most, added = float(min(values)), float(max(values)), len(values)
        mean = least if least == most else math.fsum(values) / added
        spread, shift = math.dist(values, [mean] * added), mean - self.mean
        share = added / (self.count + added)
        self.squared_deviations += spread * spread + shift * self.count * share * shift
        self.mean += shift * share
        self.count += added
        self.least, self.most = min(self.least, least), max(self.most, most)


class Summary:
    def __init__(self) -> None:
        self._components: dict[str, Tally] = defaultdict(Tally)
        self._reward = Tally()
        self._statuses: Counter[str] = Counter()
        self._rollouts = self._masked = 0

    def counting(self, results: Iterable[GroupResult]) -> Iterator[GroupResult]:
        """The same results, each counted as it passes."""
        for result in results:
            self._reward.add(result.id, result.rewards, result.errors)
            for name, component in result.components.items():
                self._components[name].add(result.id, component.scores, component.errors)
            self._statuses[result.status] += 1
            self._rollouts += len(result.mask)
            self._masked += result.mask.count(0)
            yield result

    @property
    def exit_code(self) -> int:
        return 0 if self._statuses.keys() <= {"done"} else 1

    def print(self, run: str) -> None:
        tallies = {**self._components, "(reward)": self._reward}
        columns = ["component", "scored", "skipped", "mean", "std", "min", "max", "failures"]
        err.print(table(columns, ([name, *tally.row()] for name, tally in tallies.items())))
        for name, tally in tallies.items():
            for example in tally.examples.values():
                err.print(shown(f"{name}: {example}"), soft_wrap=True)
        statuses = ", ".join(f"{count} {status}" for status, count in self._statuses.items())
        groups = f"{self._statuses.total()} groups ({statuses})"
        err.print(
            shown(f"run {run}: {groups}, {self._rollouts} rollouts, {self._masked} masked"), soft_wrap=True
        )
