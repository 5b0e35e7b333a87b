"""`type: http` against scripted services, over real connections."""

import asyncio
import itertools
import json
import time
from contextlib import ExitStack

import pytest

from ops.harness.scripted_endpoint import scripted_endpoint
from rewardline import ConfigError
from rewardline._pipeline.components.http import Http
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._workers.judge.backend import JudgeBackend
from rewardline._workers.runtime.interface import Job
from tests.support.judges import MemoryVerdicts, judge


def config_of(endpoints, component=None, **sections):
    component = component or {"type": "http", "endpoints": list(endpoints)}
    return load_config(
        {"endpoints": endpoints, "rubrics": {"default": {"components": {"a": component}}}, **sections}
    )


class Services:
    def __init__(self, stack):
        self.one, self.two = (stack.enter_context(scripted_endpoint()) for _ in range(2))
        self.one.answer = self.two.answer = lambda _: (200, 1, {})
        endpoints = {"one": {"url": self.one.url + "/verify?x=1"}, "two": {"url": self.two.url}}
        endpoints["narrow"] = {"url": self.one.url, "max_concurrency": 1, "params": {"seconds": 3}}
        self.backend, self._verdicts, self._ids = (
            JudgeBackend(config_of(endpoints), None),
            MemoryVerdicts(),
            itertools.count(),
        )

    def score(self, *rollouts, endpoints="one", **keys):
        scorer = self.backend.scorer("a", Http(type="http", endpoints=endpoints, **keys), self._verdicts)
        jobs = [
            Job([Rollout(next(self._ids), **{"prompt": "Q", "completion": "A", **each})])
            for each in rollouts or [{}]
        ]
        return [pending.result(30)[0] for pending in scorer.start(jobs)]


@pytest.fixture
def services(monkeypatch):
    monkeypatch.delenv("REWARDLINE_BROKER_URL", raising=False)
    with ExitStack() as stack:
        yield (made := Services(stack))
        pool = made.backend._endpoint_pool
        asyncio.run_coroutine_threadsafe(pool._http_client.close(), pool.loop).result()


def test_the_body_goes_to_the_whole_address(services):
    [outcome] = services.score({"reference": "4", "metadata": {"m": 1}, "extra": {"e": 2}})
    [call] = services.one.calls
    messages = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    assert call.body == {
        "prompt": "Q",
        "completion": "A",
        "messages": messages,
        "reference": "4",
        "metadata": {"m": 1},
        "extra": {"e": 2},
    }
    assert (call.path, outcome.score, outcome.source) == ("/v1/verify?x=1", {"score": 1}, "one")


@pytest.mark.parametrize(
    ("answer", "keys", "score"),
    [
        (0.5, {}, {"score": 0.5}),
        ({"reward": True}, {}, {"score": 1}),
        ({"score": 0, "reward": 1, "error": "AssertionError"}, {}, {"score": 0}),
        ({"x": 1, "y": -2}, {"outputs": {"x": 1, "y": 1}}, {"x": 1, "y": -2}),
        (
            {"reward": 3, "reward_components": {"x": 2}},
            {"outputs": {"x": 1}, "protocol": "nemo_gym"},
            {"x": 2},
        ),
        ({"score": 3, "reward": 1}, {"protocol": "nemo_gym"}, {"score": 1}),
    ],
)
def test_answers(services, answer, keys, score):
    services.one.answer = lambda _: (200, answer, {})
    [outcome] = services.score(**keys)
    assert outcome.score == score and json.loads(outcome.detail) in (answer, {"score": answer})


@pytest.mark.parametrize(
    ("status", "answer", "keys", "kind"),
    [
        (200, None, {}, "unreadable"),
        (200, "1", {}, "unreadable"),
        (200, {"score": float("nan")}, {}, "unreadable"),
        (200, {"error": "no sandbox"}, {}, "unreadable"),
        (200, {"x": 1}, {"outputs": {"x": 1, "y": 1}}, "unreadable"),
        (200, {"reward": 0, "mask_sample": True}, {"protocol": "nemo_gym", "cache": True}, "rejected"),
        (422, {"detail": [{"input": "What is my credit balance?"}]}, {}, "rejected"),
    ],
)
def test_a_failure_is_never_a_score_nor_kept(services, status, answer, keys, kind):
    services.one.answer = lambda _: (status, answer, {})
    assert services.score(**keys)[0].score.kind == kind
    services.one.answer = lambda _: (200, {"reward": 1, "x": 1, "y": 1}, {})
    assert set(services.score(**keys)[0].score.values()) == {1}


def test_it_retries_and_fails_over(services):
    answers = iter([(503, {}, {}), (429, {}, {"retry-after": "0"}), (200, 2, {})])
    services.one.answer = lambda _: next(answers)
    assert services.score()[0].score == {"score": 2}
    services.one.answer = lambda _: (500, {}, {})
    assert {each.source for each in services.score(*[{}] * 4, endpoints=["one", "two"])} == {"two"}


def test_it_keeps_to_the_limits(services):
    active, seen = [], []

    def answer(call):
        active.append(call)
        time.sleep(0.02)
        seen.append((len(active), call.body["seconds"]))
        active.pop()
        return 200, 1, {}

    services.one.answer = answer
    services.score(*[{}] * 5, endpoints="narrow")
    assert seen == [(1, 3)] * 5


def test_an_answer_is_reused_only_if_asked_and_never_for_another_reference_or_service(services):
    services.score({}, {})
    assert len(services.one.calls) == 2
    for reference in ("4", "4", "5"):
        services.score({"reference": reference}, cache=True)
    services.score({"reference": "4"}, cache=True, endpoints="two")
    assert (len(services.one.calls), len(services.two.calls)) == (4, 1)


def test_gym_gets_a_row_without_reasoning_or_earlier_rewards(services):
    services.one.answer = lambda call: (200, call.body | {"reward": 1}, {})
    rollout = {"completion": "<think>B?</think>A", "reference": "A", "metadata": {"reward": 0, "options": []}}
    [outcome] = services.score(rollout, protocol="nemo_gym")
    row = services.one.calls[0].body
    assert row.keys() == {"responses_create_params", "response", "expected_answer", "options"}
    assert (row["response"]["output"][0]["content"][0]["text"], outcome.detail) == ("A", '{"reward":1}')


def test_check_tries_each_service(services):
    services.two.answer = lambda _: (404, {}, {})
    assert {key: works for key, _, works in services.backend.check()} == {
        "endpoints.one": True,
        "endpoints.two": False,
        "endpoints.narrow": True,
    }


def test_only_a_service_goes_without_a_model_or_a_price():
    endpoints = {"one": {"url": "http://127.0.0.1:1/verify"}}
    assert config_of(endpoints, budget={"cost": 1})
    with pytest.raises(ConfigError, match=r"endpoints\.one\.model is required"):
        config_of(endpoints, judge("one"))
