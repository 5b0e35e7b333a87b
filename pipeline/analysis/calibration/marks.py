"""The groups of a run that hold marked rollouts, as they were submitted."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.queries.judged import placed_rollouts
from rewardline._pipeline.store.queries.marks import marked_rollouts
from rewardline._pipeline.store.rows.rollouts import load_groups

MARK = "rewardline.mark"
"""The key of a rollout's `extra` that holds its mark."""


def marked_groups(database: Database, run: str, rubrics: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Each with its place. A group keeps its rubric's name if that is one of `rubrics`."""
    by_group = defaultdict(list)
    with database.read() as connection:
        for row in marked_rollouts(connection, run):
            by_group[row.group_id].append(row)
    for group_id, rows in by_group.items():
        with database.read() as connection:
            placed = placed_rollouts(connection, group_id)
            rollouts = load_groups(connection, [group_id])[group_id]
        if not (placed and rollouts):  # pruned since
            continue
        marks, first = {row.id: row.mark for row in rows}, rollouts[0]
        prompts, lengths = [each.prompt for each in rollouts], [each.length for each in rollouts]
        given = {name for each in rollouts for name in each.given}
        group = {
            **(
                {"prompt": first.prompt}
                if prompts.count(first.prompt) == len(prompts)
                else {"prompts": prompts}
            ),
            "id": rows[0].name,
            "step": first.step,
            "split": first.split,
            "rubric": placed[0].rubric if placed[0].rubric in rubrics else None,
            "reference": first.reference,
            "metadata": first.metadata,
            "completions": [each.completion for each in rollouts],
            "lengths": None if None in lengths else lengths,
            "extras": [{**each.extra, MARK: marks.get(each.id)} for each in rollouts],
            "scores": {name: [each.given.get(name) for each in rollouts] for name in given},
        }
        yield f"run {run}, step {first.step}, group {rows[0].name}", group
