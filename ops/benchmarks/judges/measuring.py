"""One cell: one client in one scenario, measured from the endpoints' side."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from ops.benchmarks.judges.questions import Ask, Question
from ops.benchmarks.judges.scenarios import CALL_SECONDS, Scenario
from ops.harness.servers import judge_sim

ReadyClient = Callable[[Scenario, list[str], list[Question]], AbstractContextManager[Ask]]
REQUEST_WINDOW_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class Cell:
    ratio: float
    """Time over the ideal; a lower bound if any verdict is unfinished."""
    waste: float
    """The share of calls refused if the endpoint is throttled, else of extra calls."""
    lost: int
    """Verdicts that failed or were wrong."""
    unfinished: int


def measure(client: ReadyClient, scenario: Scenario, questions: list[Question], time_limit: float) -> Cell:
    with ExitStack() as stack:
        sims = [stack.enter_context(judge_sim()) for _ in scenario.endpoints]
        ask = stack.enter_context(client(scenario, [sim.url for sim in sims], questions))
        # Faults begin after the warm-up, once its calls have left the endpoint's window.
        time.sleep(REQUEST_WINDOW_SECONDS)
        for sim, options in zip(sims, scenario.endpoints, strict=True):
            sim.set(latency=CALL_SECONDS, **options)
            sim.reset()
        deadline = time.time() + time_limit
        verdicts = ask(time_limit)
        stats = [sim.stats() for sim in sims]

    totals = sum(map(Counter, stats), Counter[str]())
    unfinished, finished = len(questions) - len(verdicts), max(len(verdicts), 1)
    began = min(each.get("first_call", deadline) for each in stats)
    ended = deadline if unfinished else max(each.get("last_reply", began) for each in stats)
    tokens_needed = max(totals["tokens"], 1) * len(questions) / finished
    refused, extra = totals["429"] / max(totals["calls"], 1), totals["calls"] / finished - 1
    return Cell(
        ratio=(ended - began) / scenario.ideal_seconds(len(questions), tokens_needed),
        waste=refused if scenario.throttled else extra,
        lost=sum(
            verdict is None or not math.isclose(verdict, questions[number].quality)
            for number, verdict in verdicts.items()
        ),
        unfinished=unfinished,
    )
