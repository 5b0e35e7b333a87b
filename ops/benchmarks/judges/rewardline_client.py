"""rewardline as deployed: worker processes on Redis and SQLite, with defaults but for stated limits."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ops.benchmarks.judges.questions import GROUP_SIZE, TOP_QUALITY, Ask, Question, Verdicts
from ops.benchmarks.judges.scenarios import Scenario
from ops.harness.deployment import Deployment, group, rubric
from ops.harness.servers import redis_server
from rewardline import GroupResult

CLOSING_SECONDS = 60


@contextmanager
def rewardline_ready(scenario: Scenario, urls: list[str], questions: list[Question]) -> Iterator[Ask]:
    texts = [question.text for question in questions]
    groups = [group(*texts[start : start + GROUP_SIZE]) for start in range(0, len(texts), GROUP_SIZE)]
    with (
        redis_server() as redis,
        tempfile.TemporaryDirectory() as folder,
        Deployment(
            folder, _config(scenario, urls), broker_url=f"{redis.url}/0", JUDGE_KEY="unchecked"
        ) as stack,
    ):
        stack.start_workers(*["judge"] * scenario.workers, "aggregator")
        client = stack.client()

        def ask(seconds: float) -> Verdicts:
            batch = client.submit(groups)
            try:
                return _verdicts(batch.wait(seconds))
            except TimeoutError:
                batch.close()
                return _verdicts(batch.wait(CLOSING_SECONDS))

        yield ask


def _config(scenario: Scenario, urls: list[str]) -> dict[str, Any]:
    shared = {"model": "simulated-judge", "api_key_env": "JUDGE_KEY", **scenario.stated}
    endpoints = {f"judge{number}": {"url": url, **shared} for number, url in enumerate(urls)}
    judge = {
        "type": "judge",
        "endpoints": list(endpoints),
        "prompt": "{{ completion }}",
        "scale": [0, TOP_QUALITY],
    }
    return {"endpoints": endpoints, "rubrics": {"default": rubric(quality=judge)}}


def _verdicts(results: list[GroupResult]) -> Verdicts:
    components = [result.components["quality"] for result in results]
    outcomes = [pair for each in components for pair in zip(each.scores, each.errors, strict=True)]
    return {
        number: None if score is None else score * TOP_QUALITY
        for number, (score, error) in enumerate(outcomes)
        if not (error or "").startswith("cancelled")
    }
