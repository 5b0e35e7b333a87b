"""The judge worker against scripted endpoints, over real connections."""

import socket
import threading

import pytest

from ops.harness.scripted_endpoint import chat, scripted_endpoint
from ops.harness.servers import eventually
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.components.judge import Judge
from rewardline._workers.endpoints import http
from rewardline._workers.judge.backend import JudgeBackend
from tests.support.judges import judge, judge_config, judge_worker

REFUSAL = 400, {"error": {"message": "not here"}}, {}


@pytest.fixture(autouse=True)
def no_broker(monkeypatch):
    monkeypatch.delenv("REWARDLINE_BROKER_URL", raising=False)


@pytest.fixture
def main():
    with scripted_endpoint() as server:
        server.answer = lambda _: chat("Score: 9")
        yield server


def outcome(pending):
    return pending.result(20)[0]


def judged(server, **endpoint):
    with judge_worker(judge_config({"main": {"url": server.url, **endpoint}})) as start:
        return outcome(*start(judge("main"), "A"))


@pytest.mark.parametrize("finish", [None, "stop", "STOP", "eos", "end_turn", "stop_sequence"])
def test_a_whole_reply_is_read(main, finish):
    main.answer = lambda _: chat("Score: 9", finish)
    assert judged(main).score == {"score": 0.9}


@pytest.mark.parametrize(
    ("finish", "kind"),
    [
        ("content_filter: RECITATION", "rejected"),
        ("sensitive", "rejected"),
        ("model_length", "unreadable"),
        ("MAX_TOKENS", "unreadable"),
        ("tool_calls", "unreadable"),
        ("never heard of", "unreadable"),
    ],
)
def test_any_other_ending_fails_by_its_name(main, finish, kind):
    main.answer = lambda _: chat("Score: 9", finish)
    failure = judged(main).score
    assert failure.kind == kind and finish in failure.message


def test_a_healthy_judge_neither_waits_for_nor_inherits_another_endpoints_failure(main):
    with scripted_endpoint() as broken:
        release = threading.Event()
        broken.answer = lambda _: release.wait(30) and REFUSAL
        with judge_worker(judge_config({"main": {"url": main.url}, "broken": {"url": broken.url}})) as start:
            [doomed] = start(judge("broken", hedge=False), "A")
            assert eventually(lambda: broken.calls)
            assert outcome(*start(judge("main"), "A")).score == {"score": 0.9}
            release.set()
            assert outcome(doomed).score.kind == "rejected"
            assert outcome(*start(judge("broken"), "A")).score == {"score": 0.9}
            assert len(broken.calls) == len(main.calls) == 1


def test_a_reply_that_one_judge_cannot_read_fails_only_that_judge(main):
    release = threading.Event()
    main.answer = lambda _: release.wait(30) and chat("Score: 9")
    with judge_worker(judge_config({"main": {"url": main.url}})) as start:
        narrow = start(judge("main", scale=[0, 5], hedge=False), "A", "A")
        assert eventually(lambda: main.calls)
        [wide] = start(judge("main", hedge=False), "A")
        release.set()
        assert [outcome(each).score.kind for each in narrow] == ["unreadable"] * 2
        assert outcome(wide).score == {"score": 0.9}


def test_a_worker_without_the_backup_uses_the_endpoints_that_it_has(main, caplog):
    config = judge_config({"main": {"url": main.url}})
    assert not Judge(**judge(["backup", "main"])).obstacle(config.sections)
    assert Judge(**judge("backup")).obstacle(config.sections)
    with judge_worker(config) as start:
        assert outcome(*start(judge(["backup", "main"]), "A")).source == "main"
    assert "without backup" in caplog.text
    with pytest.raises(ConfigError, match="defines no 'backup'"):
        judge_config({"main": {"url": main.url}}, quality=judge(["backup", "main"]))


def test_headers_are_sent_and_their_secrets_are_never_stored(main, monkeypatch):
    monkeypatch.setenv("GATEWAY", "hush-hush")
    main.answer = lambda call: (400, {"error": {"message": f"bad {call.headers['x-auth']}"}}, {})
    failure = judged(main, headers={"X-Team": "rl", "X-Auth": "Bearer ${GATEWAY}"}).score
    sent = main.calls[0].headers
    assert (sent["x-team"], sent["x-auth"]) == ("rl", "Bearer hush-hush")
    assert sent["user-agent"].startswith("rewardline/")
    assert "bad Bearer [key]" in failure.message


@pytest.mark.parametrize(
    ("headers", "problem"),
    [
        ({"X-Api-Key": "pasted"}, "from the environment"),
        ({"X-Team": "$TEAM"}, "from the environment"),
        ({"X-Team": "a\r\nb: c"}, "one line"),
        ({"Content-Length": "1"}, "set by rewardline"),
        ({"X-Api-Key": "${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE is not set"),
    ],
)
def test_a_bad_header_is_named(main, headers, problem):
    with pytest.raises(ConfigError, match=problem):
        judged(main, headers=headers)


@pytest.mark.parametrize(
    "cached", [{"prompt_tokens_details": {"cached_tokens": 60}}, {"prompt_cache_hit_tokens": 60}]
)
@pytest.mark.parametrize(
    ("price", "cost"), [({"cached_input": 1}, 20 * 10 + 60 + 20 * 30), ({}, 80 * 10 + 20 * 30)]
)
def test_cached_input_has_its_own_price(main, cached, price, cost):
    reply = chat("Score: 9")
    reply[1]["usage"] |= cached
    main.answer = lambda _: reply
    assert judged(main, price={"input": 10, "output": 30, **price}).cost == pytest.approx(cost / 1e6)


def test_connections_are_kept_alive(main, monkeypatch):
    opened, kept_alive = [], http._socket_kept_alive

    def recording(address):
        made = kept_alive(address)
        opened.append(made.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        return made

    monkeypatch.setattr(http, "_socket_kept_alive", recording)
    judged(main)
    assert opened and all(opened)


def test_check_tries_each_judges_own_options_once(main):
    main.answer = lambda call: (
        REFUSAL
        if "response_format" in call.body
        else chat("", "length")
        if "max_tokens" in call.body
        else chat("ready")
    )
    config = judge_config(
        {"main": {"url": main.url}},
        plain=judge("main"),
        alike=judge("main", scale=[1, 5]),
        strict=judge("main", structured=True),
        odds=judge("main", logprobs=True),
        terse=judge("main", params={"max_tokens": 1}),
    )
    plain, *broken = JudgeBackend(config, None).check()
    assert plain[2] and [works for _, _, works in broken] == [False] * 3
    for (_, found, _), problem, name in zip(
        broken, ["not here", "no logprobs", "max_tokens"], ["strict", "odds", "terse"], strict=True
    ):
        assert problem in found and found.endswith(f"default.{name}")
