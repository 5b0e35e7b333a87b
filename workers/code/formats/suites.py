"""Tests, once they have been read."""

from dataclasses import dataclass, field
from typing import Any


class UnreadableTests(Exception):
    """The tests' fault, so no program is given a score."""


@dataclass(frozen=True)
class StdioSuite:
    inputs: list[str]
    outputs: list[str]
    checker_program: str = ""


@dataclass(frozen=True)
class CallSuite:
    entry: str
    inputs: list[list[Any]]
    outputs: list[Any]
    is_apps: bool
    """Then integer keys have become text, and every result may be wrapped in a list."""


@dataclass(frozen=True)
class AssertSuite:
    source: str
    setup_lines: int = 0
    """How many of its first lines prepare for the tests."""
    prompt: str = ""
    """The code that a base model continues."""
    preamble: str = ""
    """That code made whole. Both processes run it first."""
    entry: str = ""
    """What `check` is given."""
    solution_names: list[str] = field(default_factory=list)
    library_names: dict[str, str] = field(default_factory=dict)
    """Names that the tests use without importing them, each with its `module` or `module:name`."""
    is_pytest: bool = False
    may_leave_state: bool = False
    """In their process, or its folder."""
    evaluates: bool = False
    """They may run what the solution returns as code."""


@dataclass(frozen=True)
class CppAssertSuite:
    source: str
    prompt: str


Suite = StdioSuite | CallSuite | AssertSuite | CppAssertSuite
