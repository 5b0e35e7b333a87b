"""Puts a program through its tests, and writes the evidence."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from rewardline._pipeline.common.json_values import sanitize_text, shortened
from rewardline._workers.code.formats.suites import UnreadableTests
from rewardline._workers.code.sandbox.confined import Stopped
from rewardline._workers.code.sessions.base import Miss, ProgramSession

_SHOWN = 400
_FEWEST_TO_SHUFFLE = 5
_QUICK_SHARE_OF_LIMIT = 0.01


@dataclass(frozen=True)
class Grading:
    score: float
    detail: str


def failed_outright(miss: Miss) -> Grading:
    return Grading(0.0, _written(miss.reason, miss))


def _written(headline: str, miss: Miss | None, *more: str) -> str:
    evidence = miss.evidence if miss else {}
    lines = [
        f"{name}: {shortened(text.strip(), 1000 if name == 'stderr' else _SHOWN)}"
        for name, text in evidence.items()
        if text.strip()
    ]
    return sanitize_text("\n".join([shortened(headline, _SHOWN), *lines, *more]))


class Examination:
    """Tests share a process while they pass, since a new one costs more than most tests do.

    A test that fails there is tried in a new process. If it then passes, the program keeps state, and the
    verdict is that of a new process for every test: it does not get the better of two tries at each.

    Pairs of input and output must gain nothing from sharing. They are shuffled, so that counting them tells
    a program nothing, and a slow one is run alone, so that a cache or a warm interpreter buys no time.
    """

    def __init__(
        self, new_session: Callable[[], ProgramSession], gives_share: bool, cpu_limit: float, program: str
    ) -> None:
        self._new_session, self._gives_share = new_session, gives_share
        self._cpu_limit, self._program = cpu_limit, program
        self._session: ProgramSession | None = None
        self._count, self._are_independent, self._cpu_seconds = 1, True, 0.0

    def grade(self) -> Grading:
        try:
            grading = self._go_through(each_alone=False) or self._go_through(each_alone=True)
            assert grading
            return grading
        except Miss as miss:
            return failed_outright(miss)
        finally:
            self._end_session()

    def _go_through(self, each_alone: bool) -> Grading | None:
        """None if a test's result depends on those before it."""
        self._end_session()
        session, self._cpu_seconds = self._current(), 0.0
        passed = skipped = 0
        first: tuple[int, Miss] | None = None
        waiting = list(reversed(range(self._count)))
        each_alone |= session.has_pairs and self._count < _FEWEST_TO_SHUFFLE
        if session.has_pairs and not each_alone:
            # The seed gives a program the same reward each time, and holds a test that it cannot know.
            random.Random(ascii([self._program, session.describe(self._count - 1)])).shuffle(waiting)
            waiting.sort(key=lambda index: index == 0)  # most wrong programs fail the first
        while waiting:
            index = waiting.pop()
            is_shared = index > 0 and self._session is not None
            before = (session := self._current()).cpu_seconds
            result = self._run(session, index, each_alone)
            if isinstance(result, Miss) and is_shared and self._are_independent:
                self._end_session()
                if not isinstance(result := self._run(session := self._current(), index, True), Miss):
                    return None
            elif is_shared and session.has_pairs and not self._was_quick(before, session.cpu_seconds):
                self._end_session()
                result, each_alone = self._run(session := self._current(), index, True), True
            passed += result is True
            skipped += result is False
            if isinstance(result, Miss):
                first = first if first and first[0] < index else (index, result)
                if not self._gives_share:  # the score is 0, and only the first failure is still sought
                    waiting = sorted((each for each in waiting if each < index), reverse=True)
            if each_alone or session.has_ended or (isinstance(result, Miss) and self._are_independent):
                self._end_session()
        if not (total := self._count - skipped):
            raise UnreadableTests("the reference has no tests that run")
        if passed and not first and not each_alone:
            session.confirm_all_passed()
        self._end_session()
        cpu = f"CPU time: {self._cpu_seconds:.3f} s"
        if not first:
            return Grading(1.0, f"passed {passed} of {total} tests\n{cpu}")
        headline = f"test {first[0] + 1} of {self._count} failed: {first[1].reason}"
        if self._gives_share:
            return Grading(
                passed / total, _written(headline, first[1], f"passed {passed} of {total} tests", cpu)
            )
        return Grading(0.0, _written(headline, first[1], cpu))

    def _was_quick(self, before: float, after: float) -> bool:
        return after - before <= _QUICK_SHARE_OF_LIMIT * self._cpu_limit and after <= self._cpu_limit

    def _current(self) -> ProgramSession:
        if not self._session:
            self._session = session = self._new_session()
            try:
                session.load()
            except (Miss, Stopped) as error:
                raise self._with_evidence(error, session, {}) from None
            self._count, self._are_independent = session.count, session.are_independent
        return self._session

    def _run(self, session: ProgramSession, index: int, is_last: bool) -> bool | Miss:
        try:
            return session.run(index, is_last)
        except Miss as miss:
            return self._with_evidence(miss, session, session.describe(index))
        except Stopped as stopped:
            if session.process:
                session.process.kill()
            return self._with_evidence(stopped, session, session.describe(index))

    def _with_evidence(self, error: Miss | Stopped, session: ProgramSession, test: dict[str, str]) -> Miss:
        miss = error if isinstance(error, Miss) else Miss(str(error))
        stderr = ""
        if session.process:
            session.process.raise_if_disk_is_full()
            stderr = session.process.end_of_stderr()
        return Miss(miss.reason, {**test, **miss.evidence, "stderr": stderr})

    def _end_session(self) -> None:
        if session := self._session:
            self._session = None
            session.close()
            self._cpu_seconds += session.process.cpu_seconds() if session.process else 0
