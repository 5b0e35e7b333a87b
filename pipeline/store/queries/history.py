"""Prompts' recent results in training, from which rollouts are allocated."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, FromClause, bindparam, case, exists, func, select

from rewardline._pipeline.store.db.dialects import Record, in_ids
from rewardline._pipeline.store.db.tables import groups, lanes, rollouts, scores
from rewardline._pipeline.store.queries.failures import superseded
from rewardline._pipeline.store.rows.contents import whole
from rewardline._pipeline.store.rows.rubrics import load_rubric


def _is_result(group: FromClause) -> list[ColumnElement[bool]]:
    return [
        rollouts.c.group_id == group.c.id,
        rollouts.c.position.is_not(None),
        scores.c.rollout_id == rollouts.c.id,
        scores.c.component == bindparam("success"),
        scores.c.score.is_not(None),
    ]


_in_training = groups.c.run == bindparam("run"), groups.c.split == "train"
_newest_first = groups.c.step.desc(), groups.c.id.desc()
_so_far = func.sum(groups.c.size).over(partition_by=groups.c.prompt_id, order_by=_newest_first)
_recent = (
    select(groups.c.id, groups.c.prompt_id, groups.c.step, (_so_far - groups.c.size).label("newer"))
    .where(*_in_training, groups.c.prompt_id.in_(bindparam("prompt_ids", expanding=True)))
    .where(~superseded, exists().where(*_is_result(groups)))
    .subquery()
)
_other_than_0_or_1 = func.max(case((scores.c.score.not_in([0, 1]), scores.c.score)))
_RESULTS = (
    select(
        _recent.c.prompt_id,
        func.max(_recent.c.id),
        func.sum(scores.c.score),
        func.count(),
        _other_than_0_or_1,
    )
    .where(_recent.c.newer < bindparam("most"), *_is_result(_recent))
    .group_by(_recent.c.prompt_id, _recent.c.step)
    .order_by(_recent.c.prompt_id, _recent.c.step.desc())
)
_LATEST = (
    select(groups.c.prompt_id)
    .where(*_in_training)
    .order_by(groups.c.step.desc(), groups.c.name.desc())
    .limit(bindparam("most"))
)
_PROMPTS = select(groups.c.prompt_id, whole("prompt"), whole("prompt_messages")).where(in_ids(groups.c.id))


def recent_results(
    connection: Connection, run: str, success: str, prompt_ids: Sequence[str], most: int
) -> Sequence[Record]:
    """A row for each step of each prompt, newest first, back to where the prompt has `most` rollouts.

    It has the prompt's id, a group's id, the sum and the count of the scores `success`, and one of those
    that is neither 0 nor 1, if any is.
    """
    values = {"run": run, "success": success, "prompt_ids": prompt_ids, "most": most}
    return connection.execute(_RESULTS, values).all()


def latest_prompt_ids(connection: Connection, run: str, most: int) -> Sequence[str]:
    """Of the run's last `most` groups, newest first."""
    return connection.scalars(_LATEST, {"run": run, "most": most}).all()


def prompts_of(connection: Connection, group_ids: Collection[int]) -> Sequence[Record]:
    """Each group's prompt: its id, text and messages."""
    return connection.execute(_PROMPTS, {"ids": group_ids}).all()


def score_names(connection: Connection, runs: Sequence[str]) -> set[str]:
    """Of all the rubrics that these runs have used."""
    hashes = connection.scalars(select(lanes.c.rubric_hash).where(lanes.c.run.in_(runs)).distinct()).all()
    return {name for each in hashes for name in load_rubric(connection, each).weights}
