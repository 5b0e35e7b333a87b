"""What users get back."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["done", "partial", "failed"]


@dataclass(frozen=True, kw_only=True)
class ComponentResult:
    """One component over a group. A null score with a null error did not apply."""

    scores: list[float | None]
    advantages: list[float]
    errors: list[str | None]
    turn_scores: list[list[float | None] | None] | None = None
    """Under `scope: turn`, each rollout's scores by turn, or None where it failed or was not asked."""
    details: list[Any] | None = None
    """From a client with `details=True`: what the scorer said besides each score, or None."""


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """One group's rewards and advantages, in the order of its completions."""

    id: str
    step: int
    status: Status
    rewards: list[float | None]
    advantages: list[float] | None
    """None while batch-wide scaling waits for the other groups."""
    mask: list[int]
    components: dict[str, ComponentResult]
    errors: list[str | None]
    """Failures of the rubric's `reward` expression. A component's failures are under `components`."""
    turn_advantages: list[list[float]] | None = None
    """With `advantage.turns`, each rollout's advantages by turn. None while `advantages` is."""

    def to_dict(self) -> dict[str, Any]:
        """The line that the `score` command writes."""
        line = _copied(self) | {"components": {name: _copied(each) for name, each in self.components.items()}}
        if not any(self.errors):
            del line["errors"]
        return line


def _copied(result: ComponentResult | GroupResult) -> dict[str, Any]:
    """As `asdict`, which spends most of its time on copying each number."""
    line = {key: value[:] if isinstance(value, list) else value for key, value in vars(result).items()}
    by_turn = "turn_advantages" if isinstance(result, GroupResult) else "turn_scores"
    if (lists := line.pop(by_turn)) is not None:
        line[by_turn] = [each and each[:] for each in lists]
    if line.get("details", ()) is None:  # older clients refuse the key
        del line["details"]
    return line


@dataclass(frozen=True, kw_only=True)
class RolloutResult:
    """One rollout. `scores` and `errors` have a key for every component."""

    reward: float | None
    """None if the rollout is masked."""
    scores: dict[str, float | None]
    errors: dict[str, str | None]
    error: str | None = None
    """The failure of the rubric's `reward` expression."""
    advantage: float | None = None
    """Filled under `wait_for_group=True`."""
    turn_scores: dict[str, list[float | None] | None] = field(default_factory=dict)
    """It has a key for every component with `scope: turn`."""
    turn_advantages: list[float] | None = None
    """Filled under `wait_for_group=True`, if the rubric has `advantage.turns`."""
    details: dict[str, Any] | None = None
    """From a client with `details=True`. It has a key for every component."""

    def to_dict(self) -> dict[str, Any]:
        """As the gateway sends it. Keys for turns appear only if used, since older clients refuse them."""
        line = dict(vars(self))
        if not self.turn_scores:
            del line["turn_scores"]
        for key in ("turn_advantages", "details"):
            if line[key] is None:
                del line[key]
        return line


def first_error(one: RolloutResult) -> str | None:
    return next((f"{name}: {error}" for name, error in one.errors.items() if error), one.error)


def rollouts_of(group: GroupResult) -> list[RolloutResult]:
    """A group's result, one rollout at a time."""
    return [
        RolloutResult(
            reward=reward,
            scores={name: each.scores[at] for name, each in group.components.items()},
            errors={name: each.errors[at] for name, each in group.components.items()},
            error=group.errors[at],
            advantage=group.advantages[at] if group.advantages else None,
            turn_scores={
                name: each.turn_scores[at] for name, each in group.components.items() if each.turn_scores
            },
            turn_advantages=group.turn_advantages[at] if group.turn_advantages else None,
            details={name: each.details[at] for name, each in group.components.items() if each.details}
            or None,
        )
        for at, reward in enumerate(group.rewards)
    ]
