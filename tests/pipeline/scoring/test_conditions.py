import pytest

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout
from rewardline._pipeline.scoring.conditions import stopped_by_gate

TIMEOUT = Failure("timeout", "slow")


@pytest.mark.parametrize(
    ("when", "a", "outcome"),
    [
        ("a > 0", 1.0, None),
        ("a > 0", 0.0, Outcome(None)),
        ("a == 0", None, Outcome(None)),
        ("not a", None, Outcome(None)),
        ("a > 0", TIMEOUT, Outcome(Failure("timeout", "needs a: slow"))),
        ("a", TIMEOUT, Outcome(Failure("timeout", "needs a: slow"))),
        ("split == 'test' and a > 0", TIMEOUT, Outcome(None)),
        ("metadata.hard", 1.0, Outcome(Failure("invalid", "when: 'dict object' has no attribute 'hard'"))),
        ("metadata.get('hard', true)", 1.0, None),
    ],
)
def test_a_gate_passes_skips_or_fails(when, a, outcome):
    rubric = Rubric(components={"a": {"type": "given"}, "b": {"type": "given", "when": when}})
    assert stopped_by_gate(rubric, "b", Rollout(0, "p", "c"), {"a": a}) == outcome
