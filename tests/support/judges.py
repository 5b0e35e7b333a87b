"""The judge worker's scorers in this process, without a queue or a database."""

import asyncio
from contextlib import contextmanager

from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._workers.judge.backend import JudgeBackend
from rewardline._workers.runtime.interface import Job


class MemoryVerdicts:
    def __init__(self):
        self.kept = []

    def find(self, requests, fingerprints):
        return {
            each.request: each
            for each in self.kept
            if each.request in requests and each.fingerprint in fingerprints
        }

    def keep(self, verdict, then=None):
        self.kept.append(verdict)
        if then:
            then()

    def charge(self, run, tokens, cost):
        pass


def judge(endpoints, **keys):
    return {"type": "judge", "endpoints": endpoints, "prompt": "{{ completion }}", "scale": [0, 10], **keys}


def judge_config(endpoints, **components):
    endpoints = {name: {"model": "m", **keys} for name, keys in endpoints.items()}
    components = components or {"quality": judge(list(endpoints))}
    return load_config({"endpoints": endpoints, "rubrics": {"default": {"components": components}}})


@contextmanager
def judge_worker(config):
    """Gives a function from a judge and completions to their pending outcomes."""
    backend, verdicts = JudgeBackend(config, None), MemoryVerdicts()

    def start(component, *completions):
        scorer = backend.scorer("quality", Judge(**component), verdicts)
        return scorer.start([Job([Rollout(index, "Q", text)]) for index, text in enumerate(completions)])

    yield start
    endpoint_pool = backend._endpoint_pool
    asyncio.run_coroutine_threadsafe(endpoint_pool._http_client.close(), endpoint_pool.loop).result()
