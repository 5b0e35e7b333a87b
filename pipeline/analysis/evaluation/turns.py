"""Evaluation's table of turns. They are summed as they are read, since a run may have many millions."""

from collections import Counter, defaultdict

import pandas as pd
from sqlalchemy import Connection

from rewardline._pipeline.analysis.evaluation.loading import Run
from rewardline._pipeline.store.queries.evaluation import rollout_advantages
from rewardline._pipeline.store.rows.turns import load_turns

GROUPS_IN_A_PAGE = 64
_MEANS = ("reward", "discounted_return", "abs_advantage", "flat_rate")


def turn_table(connection: Connection, run: Run, cell_of_group: pd.Series) -> pd.DataFrame:
    """Means over the turns of unmasked rollouts, by cell and by ranges of turns that double in size."""
    cell_of_member = dict(zip(run.groups["member"], cell_of_group.loc[run.groups.index], strict=True))
    members = list(cell_of_member)
    sums: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for start in range(0, len(members), GROUPS_IN_A_PAGE):
        page = members[start : start + GROUPS_IN_A_PAGE]
        of_rollouts = rollout_advantages(connection, page)
        for place, stored in load_turns(connection, page).items():
            if (whole := of_rollouts.get(place)) is None:
                continue
            for index, (turn, advantage) in enumerate(
                zip(stored.turns, stored.advantages(whole), strict=True)
            ):
                if turn.reward is not None:
                    values = turn.reward, turn.discounted_return, abs(advantage), not turn.credit
                    total = sums[cell_of_member[place[0]], index.bit_length()]
                    total.update(dict(zip(_MEANS, values, strict=True)), turns=1)
    rows = [
        [cell, 2**size // 2 + 1, 2**size, total["turns"], *(total[name] / total["turns"] for name in _MEANS)]
        for (cell, size), total in sorted(sums.items())
    ]
    return pd.DataFrame(rows, columns=["cell", "first_turn", "last_turn", "turns", *_MEANS]).set_index("cell")
