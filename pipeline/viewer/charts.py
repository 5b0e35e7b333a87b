"""Where a curve's lines, ticks and points go. `pages/parts.html` draws them as SVG."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

WIDTH, HEIGHT = 440, 170
LEFT, RIGHT, TOP, BOTTOM = 46, 428, 12, 146
MOST_POINTS = 120
MOST_LINES = 6


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    value: float
    steps: str
    """One step, or a range where there are too many for a point each."""


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    link: dict[str, Any]
    """Where a point leads, but for its split and steps: `path`, and the parameters."""
    lines: dict[str, list[Point]]
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, float]]
    band: float
    """The room between two points."""
    changes: list[tuple[float, str]]


def chart(
    title: str,
    by_step: pd.Series,
    link: dict[str, Any],
    unit: str = "",
    changes: Mapping[int, str] | None = None,
) -> Chart | None:
    """`by_step` has the index (split, step). A value with a unit is drawn from 0."""
    values = {key: value for key, value in by_step.items() if math.isfinite(value)}
    if not (steps := {step for _, step in values}):
        return None
    first, last = min(steps), max(steps)
    width = math.ceil((last - first + 1) / MOST_POINTS) if len(steps) > MOST_POINTS else 1
    together: dict[tuple[str, int], dict[int, float]] = defaultdict(dict)
    for (split, step), value in values.items():
        together[split, (step - first) // width][step] = value
    points = [(split, min(own), max(own), fmean(own.values())) for (split, _), own in together.items()]
    low, high = min(point[-1] for point in points), max(point[-1] for point in points)
    y_ticks = _ticks(min(low, 0) if unit else low, high)
    x, y = _scale(first, last, LEFT + 8, RIGHT - 8), _scale(y_ticks[0], y_ticks[-1], BOTTOM, TOP)
    lines: dict[str, list[Point]] = {}
    for split, start, end, value in points:
        named = str(start) if start == end else f"{start}-{end}"
        lines.setdefault(split, []).append(Point(x((start + end) / 2), y(value), value, named))
    whole = [int(tick) for tick in _ticks(first, last, 6) if first <= tick <= last and tick == int(tick)]
    return Chart(
        title,
        unit,
        link,
        dict(sorted(lines.items(), key=lambda each: each[0] != "train")[:MOST_LINES]),
        [(x(tick), tick) for tick in whole or [first]],
        [(y(tick), tick) for tick in y_ticks],
        min(40, round((RIGHT - LEFT) / max(map(len, lines.values())), 1)),
        [
            (x(step), f"step {step}: {what}")
            for step, what in (changes or {}).items()
            if first <= step <= last
        ],
    )


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(
        start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1
    )


def _ticks(low: float, high: float, about: int = 4) -> list[float]:
    """Round numbers that take in both ends."""
    if high - low <= 1e-9 * max(1, abs(high)):
        low, high = min(0, low), max(0, high) if abs(high) > 1e-9 else 1
    rough = (high - low) / about
    power = 10 ** math.floor(math.log10(rough))
    gap = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
    return [at * gap for at in range(math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9) + 1)]
