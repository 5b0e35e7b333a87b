"""For each kind of failure, its commonest message and a group that has it."""

import shlex
from collections import Counter
from dataclasses import dataclass

from sqlalchemy import Connection

from rewardline._pipeline.analysis.evaluation.loading import REWARD, Run
from rewardline._pipeline.store.queries.evaluation import reward_errors, score_errors

ROLLOUTS_IN_A_PAGE = 4096
LONGEST_MESSAGE = 500


@dataclass(frozen=True)
class Example:
    message: str
    count: int
    position: int
    command: str


def failure_examples(connection: Connection, run: Run) -> dict[tuple[str, str, str], Example]:
    """By split, component and kind. The example is the latest rollout with that message."""
    failed = run.scores.dropna(subset="kind")
    failed = failed.assign(split=run.groups["split"].loc[failed["group"]].to_numpy())
    examples = {}
    for key, found in failed.groupby(["split", "component", "kind"], observed=True):
        messages = _messages(connection, key[1], sorted(found["rollout"].tolist(), reverse=True))
        [(message, count)] = Counter(messages.values()).most_common(1)
        rollout = next(each for each, said in messages.items() if said == message)
        group = run.groups.loc[run.rollouts["group"].loc[rollout]]
        names = [run.name, group["name"]]
        names = ["--", *names] if any(name.startswith("-") for name in names) else names
        command = ["rewardline", "show", f"--step={group['step']}", f"--split={group['split']}", *names]
        message = message.removeprefix(f"{key[2]}: ")
        shown = message if len(message) <= LONGEST_MESSAGE else f"{message[:LONGEST_MESSAGE]} [...]"
        examples[key] = Example(shown, count, run.rollouts["position"].loc[rollout], shlex.join(command))
    return examples


def _messages(connection: Connection, component: str, ids: list[int]) -> dict[int, str]:
    messages = dict.fromkeys(ids, "")  # some may just have been pruned
    for start in range(0, len(ids), ROLLOUTS_IN_A_PAGE):
        page = ids[start : start + ROLLOUTS_IN_A_PAGE]
        if component == REWARD:
            messages |= reward_errors(connection, page)
        else:
            messages |= score_errors(connection, page, component)
    return messages
