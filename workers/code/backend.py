"""The code worker."""

import logging
import os
from functools import partial

from rewardline._pipeline.components.base import Component
from rewardline._pipeline.components.code import Code
from rewardline._pipeline.config.file import Config
from rewardline._workers.code.pool import RunnerPool
from rewardline._workers.code.runner_process import RunnerProcess
from rewardline._workers.code.sandbox.scratch import ScratchRoot
from rewardline._workers.code.sandbox.walls import SandboxFault
from rewardline._workers.code.scorer import CodeScorer
from rewardline._workers.code.startup import proven_walls
from rewardline._workers.runtime.interface import Finding, Scorer, VerdictStore

log = logging.getLogger("rewardline")

VERSION = "code@1"  # raise it whenever some completion would score differently
MOST_PROCESSES_BY_DEFAULT = 8


class CodeBackend:
    def __init__(self, config: Config) -> None:
        self._config, self._scratch = config, ScratchRoot()
        self._sources = config.function_sources()
        self._cpp_problems: list[str | None] = []
        try:
            self._walls, first = proven_walls(config, self._scratch.path)
        except BaseException:
            self._scratch.close()
            raise
        cores = min(MOST_PROCESSES_BY_DEFAULT, len(os.sched_getaffinity(0)))
        self._new_runner = partial(RunnerProcess, self._walls, self._scratch.path)
        self._pool = RunnerPool(config.sections.sandbox.processes or cores, first, self._new_runner)
        try:
            self._try_components(first)
        except BaseException:
            self.close()
            raise
        if self._walls.isolation == "none":
            log.warning("`isolation: none`: programs run with this user's files and network")

    def _try_components(self, runner: RunnerProcess) -> None:
        for path, _, component in self._config.components():
            if not isinstance(component, Code):
                continue
            if component.language == "cpp" and (problem := self._cpp_problem(runner)):
                raise self._config.error([*path, "language"], problem)
            if component.checker and (problem := runner.ask("load", self._sources[component.checker])):
                raise self._config.error(["functions", component.checker], problem)

    def _cpp_problem(self, runner: RunnerProcess | None = None) -> str | None:
        if not self._walls.compiler:
            return "C++ needs g++ on the code worker's PATH"
        if not self._cpp_problems:
            try:
                trying = runner or self._new_runner()
                problem = trying.ask("compile")
            except SandboxFault as fault:
                return f"{self._walls.compiler}: {fault}"
            if not runner:
                trying.kill()
            self._cpp_problems.append(problem and f"{self._walls.compiler}: {problem}")
        return self._cpp_problems[0]

    def scorer(self, name: str, component: Component, verdicts: VerdictStore | None) -> Scorer:
        assert isinstance(component, Code)
        checker = self._sources[component.checker] if component.checker else None
        is_cpp = component.language == "cpp"
        parts = [VERSION, "c++17" if is_cpp else "python" + ".".join(map(str, self._walls.python.version))]
        if component.checker:
            parts.append(self._config.function_fingerprint(component.checker))
        return CodeScorer(
            component, self._pool, " ".join(parts), checker, self._cpp_problem() if is_cpp else None
        )

    def check(self) -> list[Finding]:
        walls = self._walls
        held = f"{walls.isolation} and seccomp keep programs from your files, the network and other processes"
        checkers = {each.checker for _, _, each in self._config.components() if isinstance(each, Code)}
        return [
            ("sandbox", "programs run, with no walls" if walls.isolation == "none" else held, True),
            *((f"functions.{name}", "loads as a checker", True) for name in sorted(filter(None, checkers))),
        ]

    def close(self) -> None:
        self._pool.close()
        self._scratch.close()


def make_backend(queue: str, config: Config, database: object) -> CodeBackend:
    return CodeBackend(config)
