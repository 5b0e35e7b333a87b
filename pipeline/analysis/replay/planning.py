"""What a replay will copy and what it must score. Nothing is written here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from rewardline._pipeline.analysis.replay.changes import components_to_rescore
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.scoring.groups import why_lengths_are_needed
from rewardline._pipeline.store.admin.replay import Change
from rewardline._pipeline.store.queries.replay import (
    count_latest_groups,
    final_members,
    lacks_lengths,
    score_fingerprints,
)
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.runs import fingerprints_of

ROLLOUTS_IN_A_PAGE = 2048
PAGES_IN_A_WHOLE_BATCH = 8


class Member(NamedTuple):
    id: int
    batch_id: str
    ordinal: int
    group_id: int
    size: int
    change: Change
    current: bool
    """Whether the views show it. The others are replayed too, since they count in their batch's scaling."""


@dataclass(frozen=True)
class ReplayPlan:
    batches: list[list[Member]]
    changes: list[Change]
    unfinished: int
    """Groups that are left out, since no final batch holds them yet."""

    def groups(self) -> list[Member]:
        """Each once, oldest first."""
        each = {member.group_id: member for batch in self.batches for member in batch}
        return [each[group_id] for group_id in sorted(each)]


def pages(many: Iterable[Member]) -> Iterator[list[Member]]:
    page, size = [], 0
    for member in many:
        page.append(member)
        if (size := size + member.size) >= ROLLOUTS_IN_A_PAGE:
            yield page
            page, size = [], 0
    if page:
        yield page


def spans(batches: Iterable[list[Member]], shared: bool) -> Iterator[list[list[Member]]]:
    """The pages to write. Each list has one page of whole batches, or the pages of one batch.

    A batch that is not cut need not be read back, so a page may be longer if nobody else is writing.
    """
    most = ROLLOUTS_IN_A_PAGE * (1 if shared else PAGES_IN_A_WHOLE_BATCH)
    page: list[Member] = []
    size = 0
    for batch in batches:
        own = sum(member.size for member in batch)
        if page and size + own > ROLLOUTS_IN_A_PAGE:
            yield [page]
            page, size = [], 0
        if own > most:
            yield list(pages(batch))
        else:
            page, size = page + batch, size + own
    if page:
        yield [page]


def plan(
    connection: Connection, run: str, config: Config, rubric: str | None, changed: Collection[str]
) -> ReplayPlan:
    """Each group takes the file's rubric of the same name, or else all take `rubric`."""
    rubrics = config.sections.rubrics
    if unknown := set(changed).difference(*(each.components for each in rubrics.values())):
        raise InputError(f"--changed: {config.source} has no component '{min(unknown)}'")
    by_batch = defaultdict(list)
    for row in final_members(connection, run):
        by_batch[row.batch_id].append(tuple(row))
    shown = [rows for rows in by_batch.values() if any(row[-1] for row in rows)]
    if not shown:
        raise InputError(f"run '{run}' has no final batch yet")

    resources, changes = _Resources(connection, run, config), {}
    for name, stored in sorted({row[5:7] for rows in shown for row in rows}):
        if (new := rubrics.get(rubric or name)) is None:
            lack = f"{config.source} has no rubric '{rubric or name}', only {', '.join(rubrics)}"
            raise InputError(f"{lack}; choose one with --rubric")
        _check_lengths(connection, run, stored, new)
        old = load_rubric(connection, stored)
        known = resources.changed(stored, old) | dict.fromkeys(changed, "is named by --changed")
        changes[name, stored] = Change(rubric or name, new, components_to_rescore(old, new, known))

    planned = [[Member._make((*row[:5], changes[row[5:7]], bool(row[7]))) for row in rows] for rows in shown]
    latest = count_latest_groups(connection, run)
    current = sum(member.current for batch in planned for member in batch)
    return ReplayPlan(planned, list(changes.values()), max(0, latest - current))


def _check_lengths(connection: Connection, run: str, stored: str, new: Rubric) -> None:
    if (why := why_lengths_are_needed(new)) and lacks_lengths(connection, run, stored):
        raise InputError(f"run '{run}' has rollouts without `lengths`, which are required{why}")


class _Resources:
    """Finds the components whose names now stand for another model or function, as far as is on record."""

    def __init__(self, connection: Connection, run: str, config: Config) -> None:
        self._connection, self._run, self._sections = connection, run, config.sections
        self._before = fingerprints_of(connection, run)
        self._now = config.resource_fingerprints(Settings.from_environment().home)

    def changed(self, stored: str, old: Rubric) -> dict[str, str]:
        found = {
            name: f"uses another {key}"
            for name, component in old.components.items()
            for key in (f"{section}.{used}" for _, section, used in component.uses)
            if key in self._before and key in self._now and self._before[key] != self._now[key]
        }
        return self._by_their_scores(stored, old) | found

    def _by_their_scores(self, stored: str, old: Rubric) -> dict[str, str]:
        """Shared workers have files of their own, and any worker may have been reloaded."""
        allowed = {
            name: models for name, each in old.components.items() if (models := each.models(self._sections))
        }
        versions = {name: self._now.get(f"versions.{function}") for name, function in old.functions.items()}
        if not (allowed or versions):
            return {}
        found = {}
        for score, fingerprint in score_fingerprints(self._connection, self._run, stored):
            name, (source, _, version) = score.partition(".")[0], fingerprint.rpartition("@")
            if name in allowed and source not in allowed[name]:
                found[name] = f"was scored by the model {source}"
            # Its file may be absent here, and a checker's older scores have no version.
            elif versions.get(name) and source.endswith(old.functions[name]) and version != versions[name]:
                found[name] = f"was scored by another version of the function {old.functions[name]}"
        return found
