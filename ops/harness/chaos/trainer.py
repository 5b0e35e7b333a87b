"""The submitter: two steps in flight, and a checkpoint after each, from which it resumes when killed."""

import json
import random
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from rewardline import Client, GroupResult
from rewardline._pipeline.client import submitter

GROUPS, GROUP_SIZE = 8, 6


def step_groups(run: str, step: int) -> list[dict[str, Any]]:
    """The run's name is in the prompts, so that another run finds no verdict stored."""
    draw = random.Random(step)
    return [
        {
            "id": number,
            "prompt": f"{run} {step} {number}",
            "completions": [f"{place} {draw.randrange(1000)}" for place in range(GROUP_SIZE)],
        }
        for number in range(GROUPS)
    ]


def as_json(results: Sequence[GroupResult]) -> list[Any]:
    return [
        [each.id, each.status, each.rewards, each.advantages, each.mask]
        + [[name, part.scores, part.advantages, part.errors] for name, part in each.components.items()]
        for each in results
    ]


def train(run: str, checkpoints: Path) -> None:
    submitter.ROLLOUTS_IN_A_PART = 2 * GROUP_SIZE  # so that a kill can leave half a batch behind
    first = len(list(checkpoints.glob("*.json")))
    with Client("rewards.yaml", run=run) as client:
        batch = client.submit(step_groups(run, first), step=first)
        for step in count(first):
            last = (checkpoints / "stop").exists()
            following = None if last else client.submit(step_groups(run, step + 1), step=step + 1)
            (checkpoints / "next").write_text(json.dumps(as_json(batch.wait())))
            (checkpoints / "next").rename(checkpoints / f"{step}.json")
            if following is None:
                return
            batch = following


if __name__ == "__main__":
    train(sys.argv[1], Path(sys.argv[2]))
