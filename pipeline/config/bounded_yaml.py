"""YAML within limits. An alias counts as all that it stands for, so a few lines cannot mean gigabytes."""

from typing import Any, NamedTuple

import yaml

from rewardline._pipeline.common.json_values import DEEPEST_NESTING

LARGEST_CONFIG = 16 * 2**20
MOST_VALUES = 50_000


class Refused(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class _Extent(NamedTuple):
    values: int
    characters: int
    levels: int


class BoundedLoader(yaml.SafeLoader):
    """Stops at the line that passes a limit, before anything is expanded."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._values = self._characters = self._depth = self._deepest = 0
        self._anchored: dict[str, _Extent] = {}

    def check_printable(self, data: str) -> None:
        """PyYAML's own error has no line. It is given the whole text at once."""
        if found := self.NON_PRINTABLE.search(data):
            line = data.count("\n", 0, found.start()) + 1
            raise Refused(line, f"holds the control character U+{ord(found[0]):04X}; save it as UTF-8 text")

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if event.anchor not in self._anchored:
                raise Refused(line, f"the alias *{event.anchor} is inside its own anchor")
            self._count(line, self._anchored[event.anchor])
            return node
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(line, _Extent(1, len(getattr(event, "value", "")), 1))
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._anchored[event.anchor] = _Extent(
                self._values - values, self._characters - characters, self._deepest - self._depth
            )
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, line: int, extent: _Extent) -> None:
        self._values += extent.values
        self._characters += extent.characters
        self._deepest = max(self._deepest, self._depth + extent.levels)
        if self._deepest > DEEPEST_NESTING:
            raise Refused(line, f"is nested more than {DEEPEST_NESTING} deep")
        if self._values > MOST_VALUES:
            raise Refused(line, f"with aliases expanded, has more than {MOST_VALUES} keys and values")
        if self._characters > LARGEST_CONFIG:
            raise Refused(line, f"with aliases expanded, has more than {LARGEST_CONFIG >> 20} MiB of text")
