"""A plan's way into the store, and its results."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from rewardline._pipeline.analysis.replay.planning import Member, ReplayPlan, pages, spans
from rewardline._pipeline.client.polling import Poller
from rewardline._pipeline.rollouts.results import GroupResult
from rewardline._pipeline.rollouts.types import Backlog
from rewardline._pipeline.store.admin.replay import copy_groups, copy_members
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.pacing import Pace
from rewardline._pipeline.store.fleet.heartbeats import live_workers
from rewardline._pipeline.store.queries.replay import advantages_of
from rewardline._pipeline.store.queue import aggregate, poll
from rewardline._pipeline.store.queue.batches import BatchState, create_batches, new_batch_id, set_state
from rewardline._pipeline.store.queue.outcomes import GroupOutcome
from rewardline._pipeline.store.queue.work import advance, lock_groups
from rewardline._pipeline.store.rows.rubrics import save_rubric
from rewardline._pipeline.store.rows.turns import load_turns

T = TypeVar("T")

# Smaller advantages are rounding error.
ZERO = 1e-9


@dataclass
class Signs:
    """How the advantages compare with those of the original run."""

    count: int = 0
    flipped: int = 0
    lost: int = 0
    gained: int = 0

    def add(self, before: list[float], after: list[float]) -> None:
        self.count += len(before)
        for old, new in zip(before, after, strict=True):
            if abs(old) <= ZERO:
                self.gained += abs(new) > ZERO
            elif abs(new) <= ZERO:
                self.lost += 1
            else:
                self.flipped += (old > 0) != (new > 0)


class Replay:
    """Groups that need no new score are aggregated here, so only rescoring needs workers."""

    def __init__(self, database: Database, plan: ReplayPlan, run: str) -> None:
        self.signs, self.turn_signs, self.stored = Signs(), Signs(), 0
        self._database, self._plan, self._run = database, plan, run
        self._write: Callable[[], AbstractContextManager[Connection]] = database.write
        self._groups = plan.groups()
        self._last = {batch[-1].id for batch in plan.batches}
        self._send: Callable[[list[Backlog]], None] = lambda _: None
        self._setup: str | None = None
        self._batch_ids: dict[str, str] = {}
        self._group_ids: dict[int, int] = {}
        self._member_ids: dict[int, int] = {}

    def recompute(self) -> Iterator[GroupResult]:
        """Store a plan that needs no new score. It yields what `results` would, as it goes."""
        for span in self._begin(None, rescoring=False):
            for page in span:
                outcomes = self._store(page, partial(self._aggregate, len(span) == 1))
            current = [member for page in span for member in page if member.current]
            if len(span) > 1:
                yield from self._read(current)
            else:
                by_id = {each.member.id: each for each in outcomes}
                yield from self._compared(
                    current, [by_id[self._member_ids[each.id]].result() for each in current]
                )

    def queue(self, send: Callable[[list[Backlog]], None], setup: str | None) -> None:
        """Store the plan for workers to score and aggregate."""
        self._send = send
        for span in self._begin(setup, rescoring=True):
            for page in span:
                send(self._store(page, self._advance))

    def wait(self, check_health: Callable[[], None]) -> None:
        def final(batch_id: str) -> bool | None:
            check_health()
            with self._database.read() as connection:
                return poll.is_final(connection, batch_id) or None

        for batch_id in self._batch_ids.values():
            Poller(f"batch {batch_id}", None).until(partial(final, batch_id))

    def results(self) -> Iterator[GroupResult]:
        """Of the groups that the views show, batch by batch. Fills `signs` and `turn_signs`."""
        return self._read(member for batch in self._plan.batches for member in batch if member.current)

    def _begin(self, setup: str | None, rescoring: bool) -> Iterator[list[list[Member]]]:
        self._setup = setup
        with self._database.write() as connection:
            for change in self._plan.changes:
                save_rubric(connection, self._run, change.rubric, setup)
            shared = rescoring or bool(live_workers(connection))
        if shared:
            self._write = Pace(self._database).write
        return spans(self._plan.batches, shared)

    def _store(self, page: list[Member], then: Callable[[Connection, list[Member]], T]) -> T:
        # In the order of their ids, which decides what supersedes what.
        newest = max(member.group_id for member in page)
        upto = bisect_right(self._groups, newest, key=lambda member: member.group_id)
        due = self._groups[len(self._group_ids) : upto]
        *earlier, last = [due] if len(due) <= len(page) else pages(due)
        for groups in earlier:
            with self._write() as connection:
                backlog = self._copy(connection, groups)
            self._send(backlog)
        with self._write() as connection:
            backlog = self._copy(connection, last)
            self._enrol(connection, page)
            done = then(connection, page)
        self._send(backlog)
        self.stored += len(page)
        return done

    def _aggregate(self, whole: bool, connection: Connection, page: list[Member]) -> list[GroupOutcome]:
        ready = aggregate.take(connection, [self._member_ids[member.id] for member in page])
        outcomes = aggregate.aggregate(connection, ready, set(self._ending(page)) if whole else ())
        aggregate.finish(connection, self._ending(page))
        return outcomes

    def _advance(self, connection: Connection, page: list[Member]) -> list[Backlog]:
        return advance(connection, lock_groups(connection, [self._group_ids[each.group_id] for each in page]))

    def _read(self, members: Iterable[Member]) -> Iterator[GroupResult]:
        for page in pages(members):
            with self._database.read() as connection:
                found = poll.group_results(connection, [self._member_ids[member.id] for member in page])
            yield from self._compared(page, found)

    def _compared(self, page: list[Member], found: list[GroupResult]) -> Iterator[GroupResult]:
        with self._database.read() as connection:
            before = advantages_of(connection, [member.id for member in page])
            by_turn = [member.id for member in page if member.change.rubric.advantage.turns]
            turns_before = load_turns(connection, by_turn)
        for (member_id, old), result in zip(before.items(), found, strict=True):
            if old:  # unless it has just been pruned
                self.signs.add(old, result.advantages or [])
                for position, after in enumerate(result.turn_advantages or []):
                    # Without turn advantages, each turn was trained on its rollout's.
                    stored, whole = turns_before.get((member_id, position)), old[position]
                    self.turn_signs.add(stored.advantages(whole) if stored else [whole] * len(after), after)
            yield result

    def _copy(self, connection: Connection, groups: list[Member]) -> list[Backlog]:
        if not groups:
            return []
        changes = {member.group_id: member.change for member in groups}
        copies, backlog = copy_groups(connection, self._run, self._setup, changes)
        self._group_ids |= copies
        return backlog

    def _enrol(self, connection: Connection, page: list[Member]) -> None:
        self._open_batches(connection, page)
        places = {(self._batch_ids[member.batch_id], member.ordinal): member for member in page}
        copies = {place: self._group_ids[member.group_id] for place, member in places.items()}
        inserted = copy_members(connection, copies)
        self._member_ids |= {places[batch_id, ordinal].id: new for batch_id, ordinal, new in inserted}
        set_state(connection, self._ending(page), BatchState.FILLED)

    def _ending(self, page: list[Member]) -> list[str]:
        """The new batches whose last member is in this page."""
        return [self._batch_ids[member.batch_id] for member in page if member.id in self._last]

    def _open_batches(self, connection: Connection, page: list[Member]) -> None:
        old = dict.fromkeys(member.batch_id for member in page)
        begun = [self._batch_ids[each] for each in old if each in self._batch_ids]
        set_state(connection, begun, BatchState.FILLING)
        if new := {each: new_batch_id() for each in old if each not in self._batch_ids}:
            create_batches(connection, dict.fromkeys(new.values(), self._run), BatchState.FILLING)
            self._batch_ids |= new
