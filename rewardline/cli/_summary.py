"""The table that ends the main job."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.results import GroupResult
from rewardline.cli._terminal import err, shown, table


@dataclass
class Tally:
    values: list[float] = field(default_factory=list)
    without_value: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, group: str, values: Sequence[float | None], errors: Sequence[str | None]) -> None:
        for position, (value, error) in enumerate(zip(values, errors, strict=True)):
            if error:
                kind = error.partition(":")[0]
                self.failures[kind] += 1
                self.examples.setdefault(kind, f"{error} (group {group}, position {position})")
            elif value is None:
                self.without_value += 1
            else:
                self.values.append(value)

    def row(self) -> list[Any]:
        values = np.array(self.values)
        spread = (
            [values.mean(), (values - values[0]).std(), values.min(), values.max()]
            if self.values
            else [None] * 4
        )
        failures = ", ".join(f"{count} {kind}" for kind, count in self.failures.most_common())
        return [len(self.values), self.without_value, *spread, failures or None]


def print_summary(run: str, results: Sequence[GroupResult]) -> None:
    components: dict[str, Tally] = defaultdict(Tally)
    reward = Tally()
    for result in results:
        reward.add(result.id, result.rewards, result.errors)
        for name, component in result.components.items():
            components[name].add(result.id, component.scores, component.errors)
    tallies = {**components, "(reward)": reward}
    columns = ["component", "scored", "skipped", "mean", "std", "min", "max", "failures"]
    err.print(table(columns, ([name, *tally.row()] for name, tally in tallies.items())))
    for name, tally in tallies.items():
        for example in tally.examples.values():
            err.print(shown(f"{name}: {example}"), soft_wrap=True)
    mask = [flag for result in results for flag in result.mask]
    statuses = ", ".join(
        f"{n} {status}" for status, n in Counter(result.status for result in results).items()
    )
    totals = f"run {run}: {len(results)} groups ({statuses}), {len(mask)} rollouts, {mask.count(0)} masked"
    err.print(shown(totals), soft_wrap=True)
