"""What every trainer's adapter shares. An adapter keeps one `TrainerAdapter` for the life of its process.

    handover = Handover(Trainer("TRL", holds="batch", masks=True), config, run, output=output)

    # A call that holds whole groups:
    groups = [{"id": ..., "prompt": ..., "completions": [...], **handover.fields(row, "solution")}, ...]
    for group, rollouts in zip(groups, handover.score_groups(groups, step=step)):
        numbers = [handover.value(one) for one in rollouts]  # None where masked

    # A call that holds one rollout:
    one = await handover.score(prompt, completion, group=..., size=..., position=..., step=step,
                               **handover.fields(row, "label"))

    logger.log(handover.summary())

`terms` has the refusals and routing, `versions` the trainers' versions, `rows` reads a dataset row, and
`watching` has the guard and summary.
"""

from rewardline._pipeline.common.errors import RewardsDown
from rewardline._pipeline.trainers.adapter import TrainerAdapter
from rewardline._pipeline.trainers.compatibility import (
    Masked,
    Output,
    TrainerCapabilities,
    component_values,
    rollouts_of,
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
