"""The fork servers of one runner. Each has a scratch folder that the others cannot see."""

from functools import cached_property

from rewardline._workers.code.sandbox.fork_server import ForkServer
from rewardline._workers.code.sandbox.walls import Walls


class ForkServers:
    def __init__(self, walls: Walls, root: str) -> None:
        self.walls, self.root = walls, root

    @cached_property
    def solutions(self) -> ForkServer:
        return ForkServer(self.walls, "python", "solution", self.root)

    @cached_property
    def tests(self) -> ForkServer:
        return ForkServer(self.walls, "python", "asserts", self.root)

    @cached_property
    def checker_programs(self) -> ForkServer:
        return ForkServer(self.walls, "python", "solution", self.root)

    @cached_property
    def binaries(self) -> ForkServer:
        return ForkServer(self.walls, "binary", "", self.root)

    @cached_property
    def compilers(self) -> ForkServer:
        return ForkServer(self.walls, "compiler", "", self.root)
