"""What the commands share: options, and output in which users' text stays text."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table

# Escape sequences in a rollout must not reach the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

STEP = click.IntRange(0, 2**31 - 1)

config_option = click.option(
    "--config",
    "config_path",
    type=Path,
    required=True,
    metavar="FILE",
    help="The YAML configuration, or recipe:NAME.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    return console


out, err = _console(stderr=False), _console(stderr=True)


class LogToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(shown(f"{record.levelname.lower()}: {record.getMessage()}"), soft_wrap=True)


def shown(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return (
            np.format_float_positional(value, 4, fractional=False, trim="-")
            if 1e-7 < abs(value) < 1e9
            else f"{value:.4g}"
        )
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(value))


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    rows = list(rows)
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        numeric = any(isinstance(row[index], int | float) for row in rows)
        drawn.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*map(shown, row))
    return drawn


def say(text: str, style: str | None = None) -> None:
    out.print(shown(text), style=style, soft_wrap=True)


def one_line(text: str, width: int, keep_end: bool = False) -> str:
    """A completion's answer is at its end."""
    line, width = shown(" ".join(text.split())), max(width, 8)
    if cell_len(line) <= width:
        return line
    if keep_end:
        return "..." + set_cell_size(line[::-1], width - 3)[::-1]
    return set_cell_size(line, width - 3) + "..."
