"""What every trainer's adapter shares. An adapter keeps one `TrainerAdapter` for the life of its process.

    trainer = TrainerCapabilities("TRL", holds="batch", masks=True)
    adapter = TrainerAdapter(trainer, config, run, output=output)

    # A call that holds whole groups:
    groups = [{"id": ..., "prompt": ..., "completions": [...], **adapter.fields(row, "solution")}, ...]
    for group, rollouts in zip(groups, adapter.score_groups(groups, step=step)):
        numbers = [adapter.value(one) for one in rollouts]  # None where masked

    # A call that holds one rollout:
    one = await adapter.score(prompt, completion, group=..., size=..., position=..., step=step,
                              **adapter.fields(row, "label"))

    logger.log(adapter.summary())

`compatibility` has the refusals and routing, `versions` the trainers' versions, and `monitoring` the guard
and the summary. For agents, `turn_masks` spreads advantages over tokens, `transcripts` reads turns from
tokens, and `media` carries images.
"""

from rewardline._pipeline.common.errors import RewardsDown
from rewardline._pipeline.rollouts.results import rollouts_of
from rewardline._pipeline.trainers.adapter import TrainerAdapter
from rewardline._pipeline.trainers.compatibility import (
    Masked,
    Output,
    TrainerCapabilities,
    component_values,
)

__all__ = [
    "Masked",
    "Output",
    "RewardsDown",
    "TrainerAdapter",
    "TrainerCapabilities",
    "component_values",
    "rollouts_of",
]
