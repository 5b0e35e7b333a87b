"""The results as Markdown."""

from collections.abc import Iterable, Mapping

from ops.benchmarks.judges.measuring import Cell
from ops.benchmarks.judges.scenarios import Scenario

CLIENT_TITLES = {"rewardline": "rewardline", "qreward": "QReward 0.1.7", "litellm": "LiteLLM 1.114.2"}


def header(clients: list[str]) -> str:
    titles = ["scenario", "target", *(CLIENT_TITLES[client] for client in clients)]
    return _line(titles) + "\n" + "|---" * len(titles) + "|"


def row(scenario: Scenario, cells: Mapping[str, Cell]) -> str:
    target = f"{scenario.target_ratio}x, {scenario.target_waste:.0%} {_waste_name(scenario)}"
    return _line([scenario.title, target, *(describe(scenario, *entry) for entry in cells.items())])


def describe(scenario: Scenario, client: str, cell: Cell) -> str:
    text = f"{cell.ratio:.2f}x, {cell.waste:.1%} {_waste_name(scenario)}, lost {cell.lost:,}"
    if cell.unfinished:
        text = f"> {text} so far; stopped with {cell.unfinished:,} unfinished"
    if client == "rewardline":
        text += " (met)" if _meets_target(scenario, cell) else " (**missed**)"
    return text


def _meets_target(scenario: Scenario, cell: Cell) -> bool:
    complete = not (cell.lost or cell.unfinished)
    return complete and cell.ratio <= scenario.target_ratio and cell.waste <= scenario.target_waste


def _waste_name(scenario: Scenario) -> str:
    return "refused" if scenario.throttled else "extra calls"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
