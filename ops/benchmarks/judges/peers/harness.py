"""What both drivers share: read the job, warm up, wait for the start, and record each verdict."""

import asyncio
import json
import os
import re
import signal
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

JOB_FILE = "job.json"
VERDICTS_FILE = "verdicts.jsonl"  # its creation says that the driver is ready
START_SIGNAL = signal.SIGUSR1
MODEL = "simulated-judge"
RETRIES = 100  # so many that only the time limit ends a peer's trying

Judge = Callable[[list[dict[str, str]]], Awaitable[float]]


@dataclass(frozen=True, kw_only=True)
class Job:
    """One process's share of the questions and of the limits. A limit of 0 is not stated."""

    urls: list[str]
    questions: list[tuple[int, str]]
    in_flight: int
    requests_per_second: float
    tokens_per_minute: float
    mean_tokens: float
    throttled: bool
    stalls: bool


class UnreadableReply(Exception):
    pass


def read_score(reply: str | None) -> float:
    if found := re.search(r"Score: (\d+)", reply or ""):
        return float(found[1])
    raise UnreadableReply(reply)


def drive(make_judge: Callable[[Job], Judge]) -> NoReturn:
    asyncio.run(_drive(make_judge, Job(**json.loads(Path(JOB_FILE).read_text()))))


async def _drive(make_judge: Callable[[Job], Judge], job: Job) -> NoReturn:
    judge, waiting, start = make_judge(job), iter(job.questions), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(START_SIGNAL, start.set)
    for _ in range(2 * len(job.urls)):
        await judge([{"role": "user", "content": "Warm up. quality=1"}])

    with open(VERDICTS_FILE, "w", buffering=1) as verdicts:

        async def ask_in_turn() -> None:
            for number, text in waiting:
                try:
                    score = await judge([{"role": "user", "content": text}])
                except Exception:
                    traceback.print_exc()
                    score = None
                print(json.dumps([number, score]), file=verdicts)

        await start.wait()
        await asyncio.gather(*(ask_in_turn() for _ in range(job.in_flight)))
    os._exit(0)  # during a slow shutdown, the late reply to an abandoned call would count as the last
