"""Claim, score, record: the loop behind every scoring task."""

import threading
import time
from collections.abc import Callable
from itertools import count

from sqlalchemy import Connection

from pipeline.config.rubric import Rubric
from pipeline.config.schema import Config
from pipeline.counters import LEASES_EXPIRED
from pipeline.dispatch import Dispatcher
from pipeline.settings import Settings
from pipeline.store.database import Database
from pipeline.store.leases import SUSPECT_AFTER_EXPIRIES, Lane, claim, due_backlog, due_lanes, renew
from pipeline.store.rubrics import load_rubric
from pipeline.vocabulary import Backlog, Failure, chunk_size
from workers.chunk import Chunk
from workers.recorder import Recorder
from workers.scorer import Backend, Scorer
from workers.service import Report

# Work whose leases keep expiring runs first among a few, then alone, and only then is blamed.
FEW_SUSPECTS = 8
CULPRIT_AFTER_EXPIRIES = SUSPECT_AFTER_EXPIRIES + 3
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
    ) -> None:
        self._queue, self._name, self._config, self._backend = queue, name, config, backend
        self._database, self._dispatcher = database, dispatcher
        self._meanings = config.meanings(Settings.from_environment().home)
        self._recorder = Recorder(database, dispatcher, name)
        self._scorers: dict[tuple[str, str], Scorer | Failure] = {}
        self._chunks: set[Chunk] = set()
        self._claiming = threading.Lock()
        self._room = threading.Event()
        self._turns = count(1)
        self._last_turn: dict[str | int, int] = {}
        self._resting_until: dict[int, float] = {}
        self._postponement = "", 0.0
        self._stop_at: float | None = None

    def run_task(self, on_started: Callable[[], None]) -> Report:
        with self._claiming:
            chunk = self._claim()
            on_started()
            if chunk and chunk.lane.suspect:
                return self._finish(chunk)
        return self._finish(chunk) if chunk else Report({"scored": 0})

    def backlog(self, connection: Connection) -> list[Backlog]:
        return due_backlog(connection, self._queue, self._due_lanes(connection))

    def keep_up(self, connection: Connection) -> list[Backlog]:
        held = {chunk: chunk.held() for chunk in self._chunks.copy()}
        still_ours = renew(connection, self._name, [work_id for ids in held.values() for work_id in ids])
        for chunk, ids in held.items():
            chunk.cancel([work_id for work_id in ids if work_id not in still_ours])
        return []

    def trouble(self) -> str | None:
        reason, until = self._postponement
        return reason if time.monotonic() < until else None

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
        """Not those whose names meant another function or model: they wait for workers with their file."""
        lanes = {}
        for lane in due_lanes(connection, self._queue):
            rubric, meant = load_rubric(connection, lane.rubric_hash), lane.meanings or {}
            names = (f"{section}.{name}" for _, section, name in rubric.components[lane.component].uses)
            if all(name not in meant or meant[name] == self._meanings.get(name) for name in names):
                lanes[lane] = rubric
        return lanes

    def _lane_with_room(self, lanes: dict[Lane, Rubric]) -> Lane | None:
        # Runs take turns. Within a run older steps go first, and a step's components take turns.
        turn = self._last_turn.get
        in_turn = sorted(
            lanes, key=lambda lane: (not lane.suspect, turn(lane.run, 0), lane.step, turn(lane.id, 0))
        )
        awake = {lane: lanes[lane] for lane in lanes if not self._rests(lane)}
        in_turn = [lane for lane in in_turn if lane.suspect or not _gives_way(lane, lanes[lane], awake)]
        deadline = time.monotonic() + LOOK_AGAIN_SECONDS
        while self._stop_at is None and time.monotonic() < deadline:
            self._room.clear()
            for lane in in_turn[:1] if in_turn[0].suspect else in_turn:
                if self._room_for(lane, lanes[lane]):
                    return lane
            self._room.wait(LOOK_AGAIN_SECONDS)
        return None

    def _rests(self, lane: Lane) -> bool:
        return time.monotonic() < self._resting_until.get(lane.id, 0)

    def _room_for(self, lane: Lane, rubric: Rubric) -> int:
        chunks = self._chunks.copy()
        if self._rests(lane):
            return 0
        if lane.suspect:
            return 0 if chunks else FEW_SUSPECTS if lane.expiries == SUSPECT_AFTER_EXPIRIES else 1
        scorer = self._scorer(lane, rubric)
        same = (lane.rubric_hash, lane.component)
        held = sum(
            chunk.unscored for chunk in chunks if (chunk.lane.rubric_hash, chunk.lane.component) == same
        )
        most = chunk_size(self._queue)
        return most if isinstance(scorer, Failure) else min(most, scorer.room(held))

    def _take(self, lane: Lane, rubric: Rubric) -> Chunk | None:
        most = max(1, self._room_for(lane, rubric))
        with self._database.write() as connection:
            leases = claim(connection, lane, self._name, most)
        self._last_turn[lane.run] = self._last_turn[lane.id] = next(self._turns)
        if not leases:
            time.sleep(0.005)  # another worker's claim has yet to commit
            return None
        if expired := sum(lease.expiries > 0 for lease in leases):
            LEASES_EXPIRED.add(self._queue, amount=expired)
        chunk = Chunk(lane, rubric, leases, self._recorder, self._room.set)
        culprit = Failure("crash", f"its worker died or froze {lane.expiries} times while scoring it")
        scorer = culprit if lane.expiries >= CULPRIT_AFTER_EXPIRIES else self._scorer(lane, rubric)
        # If this raises, nothing renews the leases, and the work is claimed again.
        chunk.start(self._database, scorer)
        self._chunks.add(chunk)
        if chunk.awaits_funds:
            self._resting_until[lane.id] = time.monotonic() + LOOK_AGAIN_SECONDS
        elif len(leases) == most:
            self._ask_for_more(chunk)
        return chunk

    def _ask_for_more(self, chunk: Chunk) -> None:
        """Tasks often take less than they were sent for, so they may run out before the work does."""
        if self._dispatcher.is_empty(self._queue):
            lane, leases = chunk.lane, chunk.leases
            self._dispatcher.send(
                [Backlog(self._queue, lane.run, leases[-1].step, lane.component, len(leases))]
            )

    def _scorer(self, lane: Lane, rubric: Rubric) -> Scorer | Failure:
        key = (lane.rubric_hash, lane.component)
        if key not in self._scorers:
            component = rubric.components[lane.component]
            if undefined := next(self._config.sections.undefined(component), None):
                self._scorers[key] = Failure(
                    "invalid", f"in the worker's {self._config.source}, {undefined[1]}"
                )
            else:
                self._scorers[key] = self._backend.scorer(lane.component, component, self._recorder)
        return self._scorers[key]

    def _finish(self, chunk: Chunk) -> Report:
        while not chunk.recorded.wait(LOOK_AGAIN_SECONDS):
            if self._stop_at is not None and time.monotonic() > self._stop_at:
                chunk.cancel(chunk.held())
                chunk.recorded.wait(1)
                break
        self._chunks.discard(chunk)
        self._room.set()
        if chunk.awaits_funds:
            self._ask_for_more(chunk)
        if chunk.postponed:
            self._postponement = chunk.postponed.reason, time.monotonic() + chunk.postponed.seconds + 5
        return Report(chunk.report(), chunk.postponed)


def _gives_way(lane: Lane, rubric: Rubric, others: dict[Lane, Rubric]) -> bool:
    """Whether all its endpoints are wanted by an older step of its run, whose scorer may just be full."""
    ours = _endpoints(lane, rubric)
    older = (each for each in others if each.run == lane.run and each.step < lane.step)
    return bool(ours) and any(ours <= _endpoints(each, others[each]) for each in older)


def _endpoints(lane: Lane, rubric: Rubric) -> set[str]:
    return {name for _, section, name in rubric.components[lane.component].uses if section == "endpoints"}
