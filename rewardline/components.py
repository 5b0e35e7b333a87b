"""For packages that add a component type. See docs/contributing.md."""

from rewardline._pipeline.components.base import Rule

__all__ = ["Rule"]
