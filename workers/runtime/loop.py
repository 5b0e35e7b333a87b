"""Claim, score, record: the loop behind every scoring task."""

import logging
import threading
import time
from collections.abc import Callable
from itertools import count

from sqlalchemy import Connection

from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.common.counters import LEASES_EXPIRED
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import chunk_size
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.embedded.home import Home
from rewardline._pipeline.embedded.roster import StackPlace
from rewardline._pipeline.rollouts.types import Backlog, Failure
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.queue.leases import (
    BYTES_IN_A_CLAIM,
    Lane,
    bytes_of,
    claim,
    due_backlog,
    due_lanes,
    renew,
)
from rewardline._pipeline.store.rows.rubrics import UnreadableRubric, load_rubric
from rewardline._workers.runtime.celery_worker import TaskReport
from rewardline._workers.runtime.chunk import Chunk
from rewardline._workers.runtime.interface import Backend, Scorer
from rewardline._workers.runtime.quarantine import Quarantine, blame, room_for_suspects
from rewardline._workers.runtime.recorder import Recorder
from rewardline._workers.runtime.troubles import Troubles, left_for_another

log = logging.getLogger("rewardline")

MOST_BYTES_HELD = 4 * BYTES_IN_A_CLAIM
TROUBLE_SECONDS = 5
LOOK_AGAIN_SECONDS = 0.2


class ScoringLoop:
    threads = 128  # each mostly waits, on a chunk's slowest rollout

    def __init__(
        self,
        queue: str,
        name: str,
        config: Config,
        backend: Backend,
        database: Database,
        dispatcher: Dispatcher,
        place: StackPlace | None = None,
    ) -> None:
        home = Settings.from_environment().home
        self._place, self._roster = place, Home(home).roster
        self._queue, self._name, self._config, self._backend = queue, name, config, backend
        self._database, self._dispatcher = database, dispatcher
        self._fingerprints = config.resource_fingerprints(home)
        self._recorder = Recorder(database, dispatcher, name)
        self._scorers: dict[tuple[str, str], Scorer | Failure] = {}
        self._chunks: set[Chunk] = set()
        self._claiming = threading.Lock()
        self._room = threading.Event()
        self._turns = count(1)
        self._last_turn: dict[str | int, int] = {}
        self._resting_until: dict[int, float] = {}
        self._quarantine, self._troubles = Quarantine(), Troubles()
        self._stop_at: float | None = None

    def run_task(self, on_started: Callable[[], None]) -> TaskReport:
        with self._claiming:
            chunk = self._claim()
            on_started()
        return self._finish(chunk) if chunk else TaskReport({"scored": 0})

    def backlog(self, connection: Connection) -> list[Backlog]:
        return due_backlog(connection, self._queue, self._due_lanes(connection))

    def heartbeat(self, connection: Connection) -> list[Backlog]:
        held = {chunk: chunk.held() for chunk in self._chunks.copy()}
        still_ours = renew(connection, self._name, [work_id for ids in held.values() for work_id in ids])
        for chunk, ids in held.items():
            chunk.cancel([work_id for work_id in ids if work_id not in still_ours])
        return []

    def trouble(self) -> str | None:
        return self._troubles.summary()

    def drain(self, seconds: float) -> None:
        self._stop_at = time.monotonic() + seconds
        self._room.set()

    def close(self) -> None:
        self._recorder.flush(timeout=2)
        self._backend.close()

    def _claim(self) -> Chunk | None:
        """Wait until some due work can start here. None if there is none."""
        while self._stop_at is None:
            with self._database.read() as connection:
                lanes = self._due_lanes(connection)
            if not lanes:
                break
            lane = self._lane_with_room(lanes)
            if lane and (chunk := self._take(lane, lanes[lane])):
                return chunk
        return None

    def _due_lanes(self, connection: Connection) -> dict[Lane, Rubric]:
        """Not those whose rubric is too new, or that are for other workers. They are left."""
        lanes = {}
        for lane in due_lanes(connection, self._queue):
            try:
                rubric = load_rubric(connection, lane.rubric_hash)
            except UnreadableRubric as error:
                self._troubles.note(str(lane.id), left_for_another(lane.run, error), TROUBLE_SECONDS)
                continue
            if self._is_ours(lane, rubric.components[lane.component]):
                lanes[lane] = rubric
        return lanes

    def _is_ours(self, lane: Lane, component: Component) -> bool:
        """A live client's work is for its own workers. Others may help if their names mean the same."""
        staffing = self._roster.staffing(lane.setup)
        if staffing and self._place:
            return self._place.worker_id in staffing["workers"]
        stated = staffing["meanings"] if staffing else lane.resource_fingerprints or {}
        names = [f"{section}.{name}" for _, section, name in component.uses]
        names += [f"versions.{component.function_used}"] if component.function_used else []
        # A judge that lacks some of its endpoints uses those that it has.
        known = [name for name in names if name in self._fingerprints] or names
        return all(name not in stated or stated[name] == self._fingerprints.get(name) for name in known)

    def _lane_with_room(self, lanes: dict[Lane, Rubric]) -> Lane | None:
        # Runs take turns. Within a run older steps go first, and a step's components take turns.
        turn = self._last_turn.get
        awake = {
            lane: lanes[lane] for lane in lanes if time.monotonic() >= self._resting_until.get(lane.id, 0)
        }
        flowing = {lane: awake[lane] for lane in awake if not lane.suspect}
        in_turn = sorted(
            (lane for lane in awake if lane.suspect or not _gives_way(lane, awake[lane], flowing)),
            key=lambda lane: (turn(lane.run, 0), lane.step, turn(lane.id, 0)),
        )
        deadline = time.monotonic() + LOOK_AGAIN_SECONDS
        while self._stop_at is None and time.monotonic() < deadline:
            self._room.clear()
            for lane in self._quarantine.admitted(in_turn, self._chunks.copy()):
                if self._room_for(lane, lanes[lane]):
                    return lane
            self._room.wait(LOOK_AGAIN_SECONDS)
        return None

    def _room_for(self, lane: Lane, rubric: Rubric) -> int:
        chunks = self._chunks.copy()
        most = room_for_suspects(lane, chunks) if lane.suspect else chunk_size(self._queue)
        scorer = self._scorer(lane, rubric)
        if isinstance(scorer, Failure) or lane.runs_alone:
            return most
        same = (lane.rubric_hash, lane.component)
        alike = [chunk for chunk in chunks if (chunk.lane.rubric_hash, chunk.lane.component) == same]
        if alike and sum(chunk.bytes_held for chunk in chunks) >= MOST_BYTES_HELD:
            return 0
        return min(most, scorer.room(sum(chunk.unscored for chunk in alike)))

    def _take(self, lane: Lane, rubric: Rubric) -> Chunk | None:
        most = max(1, self._room_for(lane, rubric))
        with self._database.write() as connection:
            leases = claim(connection, lane, self._name, most)
            size = bytes_of(connection, leases)
        self._last_turn[lane.run] = self._last_turn[lane.id] = next(self._turns)
        if not leases:
            time.sleep(0.005)  # another worker's claim has yet to commit
            return None
        if expired := sum(lease.expiries > 0 for lease in leases):
            LEASES_EXPIRED.add(self._queue, amount=expired)
        chunk = Chunk(lane, rubric, leases, size, self._recorder, self._room.set)
        # If either raises, nothing renews the leases, and the work is claimed again.
        if failure := blame(leases[0]):
            chunk.fail(self._database, failure)
        else:
            chunk.start(self._database, self._scorer(lane, rubric))
        self._chunks.add(chunk)
        if chunk.awaits_funds:
            self._resting_until[lane.id] = time.monotonic() + LOOK_AGAIN_SECONDS
        elif len(leases) == most or size >= BYTES_IN_A_CLAIM:
            self._ask_for_more(chunk)
        return chunk

    def _ask_for_more(self, chunk: Chunk) -> None:
        """Tasks often take less than they were sent for, so they may run out before the work does."""
        if self._dispatcher.is_empty(self._place.inbox if self._place else self._queue):
            lane, leases = chunk.lane, chunk.leases
            self._dispatcher.send(
                [Backlog(self._queue, lane.run, leases[-1].step, lane.component, len(leases))]
            )

    def _scorer(self, lane: Lane, rubric: Rubric) -> Scorer | Failure:
        key = (lane.rubric_hash, lane.component)
        if key not in self._scorers:
            component = rubric.components[lane.component]
            if obstacle := component.obstacle(self._config.sections):
                self._scorers[key] = Failure("invalid", f"in the worker's {self._config.source}, {obstacle}")
            else:
                try:
                    self._scorers[key] = self._backend.scorer(lane.component, component, self._recorder)
                except StoreUnavailable:
                    raise
                except Exception as error:
                    log.exception("could not prepare %s", lane.component)
                    return Failure.of(error)
        return self._scorers[key]

    def _finish(self, chunk: Chunk) -> TaskReport:
        while not chunk.recorded.wait(LOOK_AGAIN_SECONDS):
            if self._stop_at is not None and time.monotonic() > self._stop_at:
                chunk.cancel(chunk.held())
                chunk.recorded.wait(1)
                break
        self._quarantine.finished(chunk)
        self._chunks.discard(chunk)
        self._room.set()
        if chunk.broke:
            self.drain(0)
            raise chunk.broke
        if chunk.awaits_funds:
            self._ask_for_more(chunk)
        if chunk.postponed:
            reason = f"{chunk.postponed.reason}; the work waits, and is tried again until `give_up_after`"
            self._troubles.note("postponed", reason, chunk.postponed.seconds + TROUBLE_SECONDS, logged=False)
        return TaskReport(chunk.report(), chunk.postponed)


def _gives_way(lane: Lane, rubric: Rubric, others: dict[Lane, Rubric]) -> bool:
    """Whether all its endpoints are wanted by an older step of its run, whose scorer may just be full."""
    ours = _endpoints(lane, rubric)
    older = (each for each in others if each.run == lane.run and each.step < lane.step)
    return bool(ours) and any(ours <= _endpoints(each, others[each]) for each in older)


def _endpoints(lane: Lane, rubric: Rubric) -> set[str]:
    return {name for _, section, name in rubric.components[lane.component].uses if section == "endpoints"}
