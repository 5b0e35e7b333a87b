"""Which of a stored rubric's scores still hold under another rubric."""

from collections.abc import Collection, Mapping
from graphlib import TopologicalSorter

from rewardline._pipeline.components.base import Component
from rewardline._pipeline.config.rubric import Rubric

# These decide how a score counts, or how long it is waited for, but not what it is.
_NO_PART_OF_A_SCORE = {"weight", "outputs", "on_failure", "timeout", "give_up_after", "hedge", "cache"}


def components_to_rescore(old: Rubric, new: Rubric, known: Mapping[str, str]) -> dict[str, str]:
    """`known` has the reasons for changes that the rubrics do not show."""
    rescored: dict[str, str] = {}
    for name in TopologicalSorter(new.needs).static_order():
        if name not in old.components:
            rescored[name] = "is new"
        elif keys := _differences(old.components[name], new.components[name]):
            rescored[name] = f"has another {', '.join(f'`{key}`' for key in keys)}"
        elif name in known:
            rescored[name] = known[name]
        elif needed := [need for need in new.needs[name] if need in rescored]:
            rescored[name] = f"{'is gated on' if needed[0] in new.gated_on[name] else 'needs'} `{needed[0]}`"
    return rescored


def _differences(old: Component, new: Component) -> Collection[str]:
    if old.type != new.type:
        return ["type"]
    before, after = (each.model_dump(mode="json", exclude=_NO_PART_OF_A_SCORE) for each in (old, new))
    keys = [key for key in after | before if before.get(key) != after.get(key)]
    # Not even fewer will do: a judge is asked for just these, and one bad output fails them all.
    return keys if old.weights("").keys() == new.weights("").keys() else [*keys, "outputs"]
