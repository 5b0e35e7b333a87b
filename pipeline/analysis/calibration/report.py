"""From scored and labelled groups to what `calibrate` prints."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rewardline._pipeline.analysis.calibration.agreement import Judged, agreement, differences, p_value
from rewardline._pipeline.common.json_values import shortened
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import GroupResult, first_error, rollouts_of
from rewardline._pipeline.rollouts.text import generated_text
from rewardline._pipeline.scoring.groups import CheckedGroup

FIGURES = ("accuracy", "kappa", "auc", "pair_accuracy", "length_bias")
WORST_CASES = 5
LONGEST_EXCERPT = 300
SURE_BELOW = 0.05
_REWARD = "(reward)"


class Calibration:
    """A failure is never a score, so it is counted apart and is neither an accept nor a reject."""

    def __init__(self, rubrics: Mapping[str, Rubric], threshold: float) -> None:
        self._rubrics, self._threshold = rubrics, threshold
        self._cases: list[dict[str, Any]] = []
        self._rows: list[tuple[int, bool, int | None, int]] = []
        self._scores: dict[str, dict[int, float | None]] = defaultdict(dict)
        self._errors: dict[str, list[str]] = defaultdict(list)
        self._roles: dict[str, str] = {}
        self._groups = 0

    def add(
        self, group: CheckedGroup, result: GroupResult, labels: Sequence[bool | None], places: Sequence[str]
    ) -> None:
        self._groups += 1
        self._roles |= {name: self._rubrics[group.rubric].source_of(name).role for name in result.components}
        for position, (one, label) in enumerate(zip(rollouts_of(result), labels, strict=True)):
            if label is None:
                continue
            errors = one.errors | {_REWARD: first_error(one) if one.reward is None else None}
            for name, score in (one.scores | {_REWARD: one.reward}).items():
                self._scores[name][len(self._rows)] = score
                self._errors[name] += filter(None, [errors[name]])
            text = generated_text(group.completions[position])
            self._rows.append(
                (self._groups, label, group.lengths[position] if group.lengths else None, len(text))
            )
            where = {"group": result.id, "step": group.step, "split": group.split, "position": position}
            self._cases.append(
                where
                | {"place": places[position], "label": label, "completion": shortened(text, LONGEST_EXCERPT)}
            )

    def report(self) -> dict[str, Any]:
        rows = pd.DataFrame(self._rows, columns=["group", "label", "tokens", "characters"])
        unit = "tokens" if rows["tokens"].notna().all() else "characters"
        scores = pd.DataFrame(
            {name: pd.Series(own, dtype=float) for name, own in self._scores.items()}, rows.index
        )
        components = {name: self._component(name, rows, scores[name].dropna(), unit) for name in scores}
        return {
            "threshold": self._threshold,
            "groups": self._groups,
            "labelled": len(rows),
            "right": int(rows["label"].sum()),
            "length_unit": unit,
            "reward": components.pop(_REWARD),
            "components": components,
            "comparisons": [
                self._comparison(rows, both) for pair in self._rivals() if len(both := scores[pair].dropna())
            ],
        }

    def _judged(self, rows: pd.DataFrame, scores: pd.Series) -> Judged:
        own = rows.loc[scores.index]
        return Judged(
            own["label"].to_numpy(), scores.to_numpy(), pd.factorize(own["group"])[0], self._threshold
        )

    def _component(self, name: str, rows: pd.DataFrame, scores: pd.Series, unit: str) -> dict[str, Any]:
        errors, estimates = self._errors[name], dict.fromkeys(FIGURES, (None, None))
        misjudged = scores[(scores >= self._threshold) != rows["label"][scores.index]]
        found = (
            agreement(self._judged(rows, scores), rows[unit][scores.index].to_numpy())
            if len(scores)
            else estimates
        )
        furthest = np.argsort(-np.abs(misjudged.to_numpy() - self._threshold), kind="stable")[:WORST_CASES]
        return {
            **{key: value for key, (value, _) in found.items()},
            "false_accepts": int((misjudged >= self._threshold).sum()),
            "false_rejects": int((misjudged < self._threshold).sum()),
            "intervals": {key: interval for key, (_, interval) in found.items()},
            "scored": len(scores),
            "failed": len(errors),
            "skipped": len(self._scores[name]) - len(scores) - len(errors),
            "error": next(iter(errors), None),
            "worst": [self._cases[row] | {"score": score} for row, score in misjudged.iloc[furthest].items()],
        }

    def _rivals(self) -> list[list[str]]:
        """Judges and reward models or, without two of those, all that do not only shape the reward."""
        for roles in ("opinion",), ("opinion", "correctness", "by_values"):
            names = [name for name, role in self._roles.items() if role in roles]
            if pairs := [[one, other] for one, other in combinations(names, 2) if _are_rivals(one, other)]:
                return pairs
        return []

    def _comparison(self, rows: pd.DataFrame, both: pd.DataFrame) -> dict[str, Any]:
        """The more accurate comes first."""
        judged = {name: self._judged(rows, both[name]) for name in both}
        names = sorted(judged, key=lambda name: -judged[name].agrees.sum())
        first, second = (judged[name] for name in names)
        found, chance = differences(first, second), p_value(first, second)
        return {
            "first": names[0],
            "second": names[1],
            "rollouts": len(both),
            "better": names[0] if first.agrees.sum() > second.agrees.sum() else None,
            "p_value": chance,
            "sure": chance < SURE_BELOW,
            "only_first_right": int((first.agrees & ~second.agrees).sum()),
            "only_second_right": int((second.agrees & ~first.agrees).sum()),
            "differences": {key: value for key, (value, _) in found.items()},
            "intervals": {key: interval for key, (_, interval) in found.items()},
        }


def _are_rivals(one: str, other: str) -> bool:
    """Outputs under different names answer different questions."""
    outputs = [name.partition(".")[2] for name in (one, other)]
    return not all(outputs) or outputs[0] == outputs[1]
