"""What an adapter keeps for the life of its process, where the trainer gives it no object to keep it in."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Kept = TypeVar("Kept")


class PerProcess(Generic[Kept]):
    """Builds once for each set of arguments and REWARDLINE_ variables. The arguments need not be hashable."""

    def __init__(self, build: Callable[..., Kept]) -> None:
        self._build, self._lock = build, threading.Lock()
        self.built: dict[str, Kept] = {}

    def __call__(self, **arguments: Any) -> Kept:
        variables = {name: os.environ[name] for name in os.environ if name.startswith("REWARDLINE_")}
        key = repr([sorted(arguments.items()), sorted(variables.items())])
        with self._lock:
            if key not in self.built:
                self.built[key] = self._build(**arguments)
            return self.built[key]
