"""Rubrics under their content hash, and the lanes that their components open in a run."""

from functools import lru_cache

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, select

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.validation import cause, dotted
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.db.dialects import upsert
from rewardline._pipeline.store.db.tables import lanes, rubrics, runs

_LANE = select(lanes.c.id).where(lanes.c.id == bindparam("id"))
_by_hash: dict[str, Rubric] = {}
_problems: dict[str, str] = {}


class UnreadableRubric(RewardlineError):
    """A newer client has stored keys that this version does not know."""


@lru_cache(4096)
def lane_id(run: str, rubric_hash: str, component: str, setup: str | None) -> int:
    return int(content_hash([run, rubric_hash, component, *filter(None, [setup])])[:15], 16)


def save_rubric(connection: Connection, run: str, rubric: Rubric, setup: str | None = None) -> None:
    _by_hash.setdefault(rubric.hash, rubric)
    rows = [
        {
            "id": lane_id(run, rubric.hash, name, setup),
            "queue": component.queue,
            "run": run,
            "rubric_hash": rubric.hash,
            "component": name,
            "setup": setup,
        }
        for name, component in rubric.components.items()
    ]
    if connection.scalar(_LANE, {"id": rows[0]["id"]}) is None:
        spec = {"hash": rubric.hash, "spec": rubric.model_dump(mode="json")}
        connection.execute(upsert(connection.dialect.name, rubrics).on_conflict_do_nothing(), spec)
        connection.execute(upsert(connection.dialect.name, lanes).on_conflict_do_nothing(), rows)
        # It may have been pruned since its client began, and spending is counted on this row.
        connection.execute(upsert(connection.dialect.name, runs).on_conflict_do_nothing(), {"name": run})


def load_rubric(connection: Connection, rubric_hash: str) -> Rubric:
    if rubric_hash not in _by_hash and rubric_hash not in _problems:
        spec = connection.execute(select(rubrics.c.spec).where(rubrics.c.hash == rubric_hash)).scalar_one()
        try:
            _by_hash[rubric_hash] = Rubric.model_validate(spec)
        except ValidationError as error:
            first = error.errors()[0]
            _problems[rubric_hash] = ": ".join(filter(None, [dotted(first["loc"]), cause(first)]))
    if rubric_hash in _problems and rubric_hash not in _by_hash:
        needs = "a newer rewardline, or the package that adds its type"
        raise UnreadableRubric(f"a stored rubric needs {needs} ({_problems[rubric_hash]})")
    return _by_hash[rubric_hash]


def is_readable(connection: Connection, rubric_hash: str) -> bool:
    try:
        load_rubric(connection, rubric_hash)
    except UnreadableRubric:
        return False
    return True
