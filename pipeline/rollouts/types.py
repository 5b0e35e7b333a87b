"""The records that pass between the store, the workers and the aggregator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from rewardline._pipeline.common.errors import first_line

Message = dict[str, Any]
Content = str | list[Message]
View = Literal["answer", "full", "transcript"]
FailureKind = Literal[
    "timeout", "crash", "invalid", "unreadable", "rejected", "unavailable", "budget", "cancelled"
]

# Squares of larger scores overflow in the advantage maths.
LARGEST_SCORE = 1e100


@dataclass(frozen=True, slots=True)
class Failure:
    """Why there is no score. It is never a number until a rubric says so."""

    kind: FailureKind
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    @classmethod
    def of(cls, error: BaseException) -> Self:
        return cls("crash", f"{type(error).__name__}: {first_line(error)}")


NEVER_ARRIVED = Failure("cancelled", "the rollout never arrived")

Score = float | Failure | None
"""One component's result for one rollout. None means that the component does not apply."""
TurnScores = list[float | None]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a scorer found for one rollout, and the evidence. A mapping fills a component's `outputs`.

    Under `scope: turn`, a list with an entry for each turn stands in the place of a number.
    """

    score: Score | Sequence[Score] | Mapping[str, Any]
    detail: str | None = None
    fingerprint: str | None = None
    tokens: int | None = None
    cost: float | None = None
    latency: float | None = None
    source: str | None = None
    """The endpoint that gave the verdict."""


@dataclass(frozen=True, slots=True)
class Rollout:
    """One completion, with what a scorer may know of its group."""

    id: int
    prompt: Content
    completion: Content
    reference: Any = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    extra: Mapping[str, Any] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)
    length: int | None = None
    step: int = 0
    split: str = "train"
    scores: Mapping[str, float | None] | None = None
    """Of the components that its scorer `needs`."""


MADE_UP_ROLLOUT = Rollout(0, "What is 2 + 2?", "The answer is 4.", reference="4", length=6)
"""What `check` tries a scorer on."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """A judge's or reward model's answer, kept so that it is not requested again."""

    request: str
    fingerprint: str
    reply: str
    source: str
    tokens: int | None = None
    cost: float | None = None
    latency: float | None = None
    odds: dict[str, float] | None = None
    """From logprobs: the probability of each verdict that it could have given."""


@dataclass(frozen=True, slots=True)
class Backlog:
    """Work that has become due, as tasks describe it to an operator."""

    queue: str
    run: str
    step: int
    component: str | None
    count: int
