"""Shares child processes among rules, so that slow ones cannot starve quick ones.

Quick rules together have `size` processes, and so have slow rules. Within each class they take turns,
and a rule with no call running never waits for one.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from rewardline._pipeline.components.base import BuiltInRule
from rewardline._workers.rules.forks import Forker
from rewardline._workers.rules.process import Call, Child
from rewardline._workers.rules.protocol import SLOW_SECONDS, Prepared, RuleSpec
from rewardline._workers.runtime.interface import ScoreFuture

TRIP_SECONDS = 0.02
ASYNC_CALLS_IN_A_CHILD = 64
MOST_THREADS = 256


class RuleQueue:
    """One rule's waiting calls, and how long they take."""

    def __init__(self, rule: RuleSpec, is_async: bool = False) -> None:
        self.rule, self.is_async = rule, is_async
        # A function may be slow, and then other workers should get their share of the first step too.
        self.usual_seconds = 0.001 if isinstance(rule.component, BuiltInRule) else SLOW_SECONDS
        self.waiting: deque[Call] = deque()
        self.started_at: dict[Child, float] = {}

    def is_slow(self) -> bool:
        oldest = min(self.started_at.values(), default=math.inf)
        return max(self.usual_seconds, time.monotonic() - oldest) > SLOW_SECONDS

    def note_speed(self, pending: ScoreFuture) -> None:
        if not pending.cancelled() and (latency := pending.result()[0].latency):
            self.usual_seconds += (latency - self.usual_seconds) / 4

    def next_trip(self, processes: int) -> list[Call]:
        """Quick calls travel together, since a trip to a child would cost more than they do."""
        quick = min(int(TRIP_SECONDS / self.usual_seconds), math.ceil(len(self.waiting) / processes))
        most = ASYNC_CALLS_IN_A_CHILD if self.is_async else quick
        trip = [self.waiting.popleft()]
        while self.waiting and len(trip) < most and not (trip[0].alone or self.waiting[0].alone):
            trip.append(self.waiting.popleft())
        return trip


class Pool:
    def __init__(self, size: int, types: Collection[str] = ()) -> None:
        """Each child begins with what components of these types are slow to import."""
        self.size, self._forker = size, Forker(types)
        self._threads = ThreadPoolExecutor(MOST_THREADS, "rule")
        self._changed = threading.Condition()
        self._queues: dict[RuleQueue, None] = {}
        """Those with calls waiting or running, in the order of their turns."""
        self._idle: list[Child] = []
        self._starting = 0
        threading.Thread(target=self._watch, name="rule pool", daemon=True).start()

    def prepare(self, rule: RuleSpec) -> Prepared:
        """Never waits for a busy child."""
        with self._changed:
            child = self._idle.pop() if self._idle else Child(self._forker)
        prepared = child.prepare(rule)
        with self._changed:
            self._idle.append(child)
            self._dispatch()
        return prepared

    def submit(self, queue: RuleQueue, calls: list[Call]) -> None:
        with self._changed:
            queue.waiting += calls
            self._queues.setdefault(queue)
            self._dispatch()
            self._changed.notify()

    def _watch(self) -> None:
        """A rule turns slow with no event but the passing of time."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queues)
                self._dispatch()
            time.sleep(SLOW_SECONDS / 4)

    def _dispatch(self) -> None:
        slow = {queue: queue.is_slow() for queue in self._queues}
        room = {False: self.size, True: self.size}
        for queue in slow:
            room[slow[queue]] -= len(queue.started_at)
        while self._idle:
            due = [
                each
                for each in self._queues
                if each.waiting and (room[slow[each]] > 0 or not each.started_at)
            ]
            if not due:
                break
            queue = min(due, key=lambda each: (slow[each], len(each.started_at)))
            self._queues[queue] = self._queues.pop(queue)  # to the back
            room[slow[queue]] -= 1
            child = max(reversed(self._idle), key=lambda each: queue.rule.source.target in each.imported)
            self._idle.remove(child)
            queue.started_at[child] = time.monotonic()
            self._threads.submit(self._run, child, queue, queue.next_trip(self.size))
        waiting = {kind: sum(len(each.waiting) for each in slow if slow[each] == kind) for kind in room}
        wanted = sum(max(0, min(room[kind], waiting[kind])) for kind in room)
        wanted = max(wanted, sum(not each.started_at for each in slow))
        spare = any(slow.values())  # so that a quick rule need not wait for a process to start
        for _ in range(wanted + spare - len(self._idle) - self._starting):
            self._start(Child(self._forker))

    def _start(self, child: Child) -> None:
        def start() -> None:
            child.prepare(None)
            with self._changed:
                self._starting -= 1
                self._idle.insert(0, child)
                self._dispatch()

        self._starting += 1
        self._threads.submit(start)

    def _run(self, child: Child, queue: RuleQueue, calls: list[Call]) -> None:
        handed_back = child.run(queue.rule, calls)
        with self._changed:
            del queue.started_at[child]
            queue.waiting.extendleft(reversed(handed_back))
            if not (queue.waiting or queue.started_at):
                del self._queues[queue]
            if child.is_running:
                self._idle.append(child)
            self._dispatch()
