"""Scores one completion with a built-in rule, in this process."""

from rewardline._pipeline.components.registry import component_type
from rewardline._pipeline.rollouts.types import Failure, Rollout


def outcome(kind, reference, completion, prompt="q", metadata=None, **keys):
    rule = component_type(kind)(type=kind, **keys)
    return rule.outcome("rule", Rollout(0, prompt, completion, reference, metadata or {}))


def score(*arguments, **named):
    """Or the kind of its failure."""
    found = outcome(*arguments, **named).score
    return found.kind if isinstance(found, Failure) else found
