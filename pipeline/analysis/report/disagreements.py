"""Where a judge and a rule disagree, with the rollouts and the judge's words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from sqlalchemy import Connection

from rewardline._pipeline.analysis.evaluation.loading import Run
from rewardline._pipeline.analysis.report.roles import Roles
from rewardline._pipeline.common.json_values import shortened
from rewardline._pipeline.store.queries.evaluation import rollout_texts, score_details

EXAMPLES = 4
LONGEST_TEXT = 6000


@dataclass(frozen=True)
class Disagreement:
    opinion: str
    rule: str
    middle: float
    wrong: int
    wrong_but_liked: int
    right: int
    right_but_disliked: int
    pairs: int
    """Of a right and a wrong rollout in one group."""
    pairs_reversed: int
    liked: list[dict[str, Any]]
    disliked: list[dict[str, Any]]


def disagreements(connection: Connection, run: Run, roles: Roles) -> Iterator[Disagreement]:
    for opinion, rule in ((opinion, rule) for opinion in roles.opinions for rule in roles.rules):
        both = pd.DataFrame({"score": roles.values[opinion], "rule": roles.values[rule]}).dropna()
        both = both[::-1]  # among equals, the latest are the examples
        if both.empty:
            continue
        middle = 0.5 if both["score"].between(0, 1).all() else both["score"].median()
        both = both.assign(
            liking=(both["score"] - middle) * roles.signs[opinion],
            right=both["rule"] > 0.5,
            group=run.rollouts["group"],
        )
        liked = both[~both["right"] & (both["liking"] > 0)].sort_values(
            "liking", ascending=False, kind="stable"
        )
        disliked = both[both["right"] & (both["liking"] < 0)].sort_values("liking", kind="stable")
        right = int(both["right"].sum())
        yield Disagreement(
            opinion,
            rule,
            middle,
            len(both) - right,
            len(liked),
            right,
            len(disliked),
            *_reversed_pairs(both),
            _examples(connection, liked, opinion, rule),
            _examples(connection, disliked, opinion, rule),
        )


def _reversed_pairs(both: pd.DataFrame) -> tuple[int, int]:
    # Where scores are equal the right ones come last, so that a tie does not count.
    ordered = both.sort_values(["group", "liking", "right"])
    right_below = ordered.groupby("group")["right"].cumsum()
    counts = both.groupby("group")["right"].agg(["sum", "size"])
    return int((counts["sum"] * (counts["size"] - counts["sum"])).sum()), int(
        right_below[~ordered["right"]].sum()
    )


def _examples(connection: Connection, found: pd.DataFrame, opinion: str, rule: str) -> list[dict[str, Any]]:
    examples = []
    for rollout_id, row in found.drop_duplicates("group").head(EXAMPLES).iterrows():
        if stored := rollout_texts(connection, rollout_id):  # unless it has just been pruned
            details = score_details(connection, rollout_id)
            fields = stored | {"words": details.get(opinion), "found": details.get(rule)}
            examples.append(
                {key: _shortened(value) for key, value in fields.items()} | {"score": row["score"]}
            )
    return examples


def _shortened(value: Any) -> Any:
    return shortened(value, LONGEST_TEXT) if isinstance(value, str) else value
