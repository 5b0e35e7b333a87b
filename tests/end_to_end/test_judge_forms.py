"""Groups, checklists, samples, providers and budgets, against an endpoint that the test scripts."""

import itertools
import json
import math
import re
import uuid

import pytest
from pytest import approx

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import BLANK_LINES_FOR_EVER, chat, scripted_endpoint

LISTED = "{% for each in completions %}<{{ loop.index }}>{{ each }}{% endfor %}"


def judge(endpoint="main", prompt="{{ completion }}", **keys):
    keys = {"scale": [0, 10], "hedge": False} | keys
    return rubric(q={"type": "judge", "endpoints": endpoint, "prompt": prompt, **keys})


@pytest.fixture(scope="module")
def server():
    with scripted_endpoint() as server:
        yield server


@pytest.fixture(scope="module")
def config(server):
    main = {"url": server.url, "model": "judge", "price": {"input": 1000, "output": 6000}}
    checklist = {"prompt": "{{ criterion.ask }} {{ completion }}", "for_each": "metadata.criteria"}
    return {
        "endpoints": {
            "main": main,
            "claude": main | {"provider": "anthropic", "api_key_env": "JUDGE_KEY"},
            "paced": main | {"requests_per_second": 20},
            "other": main | {"model": "other", "weight": 3},
            "hasty": main | {"timeout": 0.3},
        },
        "rubrics": {
            "default": judge(),
            "group": judge(prompt=LISTED, scope="group"),
            "checklist": judge(**checklist, verdict="yes_no", scale=[0, 1]),
            "paced": judge("paced"),
            "pair": judge(["main", "other"]),
            "chain": rubric(
                first=judge()["components"]["q"],
                second=judge(
                    prompt="{{ criterion }} {{ completion }}", for_each="[1, 2, 3, 4]", when="first > 0"
                )["components"]["q"],
            ),
            "samples": judge(samples=3),
            "logprobs": judge(logprobs=True),
            "claude": judge("claude", system="Be fair.", structured=True, outputs={"right": 1, "clear": 0.5}),
            "hasty": judge("hasty", give_up_after=0.5),
        },
    }


@pytest.fixture(scope="module")
def deployment(deploy, config):
    with deploy("embedded", config, JUDGE_KEY="sk-for-this-test") as deployment:
        deployment.client()
        yield deployment


@pytest.fixture
def client(deployment, server):
    server.calls.clear()
    return deployment.client()


def stored(deployment, client, columns):
    query = f"SELECT {columns} FROM component_scores WHERE run = :run ORDER BY position, component"
    return deployment.sql(query, run=client.run)


def test_a_group_is_judged_in_one_call_in_a_seeded_shuffled_order(client, server, deployment):
    server.answer = lambda call: chat(str([int(mark) for mark in re.findall(r">(\d+)", call.text)]))
    marks = [1, 2, 3, 4, 5, 6, 7, 8]
    [result] = client.submit([group(*map(str, marks))], rubric="group").wait()
    assert result.rewards == [mark / 10 for mark in marks]
    [call] = server.calls
    shown = [int(mark) for mark in re.findall(r">(\d+)", call.text)]
    assert shown != marks and sorted(shown) == marks
    rows = stored(deployment, client, "detail, tokens, cost")
    assert [json.loads(detail)[0]["shown_as"] for detail, _, _ in rows] == [
        shown.index(mark) + 1 for mark in marks
    ]
    assert (sum(row[1] for row in rows), sum(row[2] for row in rows)) == (100, approx(0.2))

    [again] = client.submit([group(*map(str, reversed(marks)))], rubric="group").wait()
    assert again.rewards == result.rewards[::-1] and len(server.calls) == 1


def test_too_few_scores_for_a_group_fail_all_of_it(client, server):
    server.answer = lambda call: chat("[1, 2]")
    [result] = client.submit([group("a", "b", "c")], rubric="group").wait()
    assert result.components["q"].errors == ["unreadable: no verdict: 2 scores for 3 rollouts"] * 3


def test_a_checklist_is_a_weighted_mean_with_every_verdict_stored(client, server, deployment):
    server.answer = lambda call: chat(call.text.split()[0])
    criteria = [{"ask": "Yes", "weight": 3}, {"ask": "No"}, {"ask": "yes.", "weight": -1}]
    groups = [group("c", criteria=each) for each in (criteria, [], [*criteria, {"ask": "Hm"}], "one")]
    scored, empty, unread, malformed = client.submit(groups, rubric="checklist").wait()
    assert (scored.rewards, empty.rewards, empty.status) == ([(3 - 1) / 4], [None], "done")
    assert unread.components["q"].errors[0].startswith("unreadable: ")
    assert malformed.components["q"].errors[0].startswith("invalid: for_each: ")
    assert len(server.calls) == 3 + 4
    [(detail,)] = deployment.sql("SELECT detail FROM component_scores WHERE group_id = :id", id=scored.id)
    assert [(each["criterion"], each["reply"]) for each in json.loads(detail)] == [
        (each, each["ask"]) for each in criteria
    ]


def test_samples_are_averaged_and_each_is_bought_once(client, server):
    marks = itertools.count(1)
    server.answer = lambda call: chat(f"Score: {next(marks)}")
    assert [client.score("p", "sampled", rubric="samples").reward for _ in range(2)] == approx([0.2, 0.2])
    assert len(server.calls) == 3


def test_the_expected_score_is_stored_with_its_odds(client, server):
    top = [{"token": "8", "logprob": math.log(0.75)}, {"token": "4", "logprob": math.log(0.25)}]
    server.answer = lambda call: chat("8", logprobs={"content": [{**top[0], "top_logprobs": top}]})
    assert [client.score("p", "odds", rubric="logprobs").reward for _ in range(2)] == approx([0.7, 0.7])
    assert [call.body["logprobs"] for call in server.calls] == [True]


def test_anthropics_api_gives_structured_criteria(client, server, deployment):
    content = [
        {"type": "thinking", "thinking": '{"right": 0}'},
        {"type": "text", "text": '{"right": 10, "clear": 4}'},
    ]
    usage = {"input_tokens": 30, "cache_read_input_tokens": 10, "output_tokens": 10}
    server.answer = lambda call: (200, {"content": content, "stop_reason": "end_turn", "usage": usage}, {})
    assert client.score("p", "c", rubric="claude").reward == 1.2
    [call] = server.calls
    assert (call.path, call.headers["x-api-key"], call.body["system"]) == (
        "/v1/messages",
        "sk-for-this-test",
        "Be fair.",
    )
    assert call.body["max_tokens"] > 0 and call.headers["anthropic-version"]
    assert call.body["output_config"]["format"]["schema"]["required"] == ["reasons", "right", "clear"]
    assert stored(deployment, client, "sum(tokens), sum(cost)") == [(50, approx(0.1))]
    [(group_id,)] = deployment.sql("SELECT group_id FROM rollout_rewards WHERE run = :run", run=client.run)
    shown = json.loads(deployment.call("show", group_id, "--json").stdout)
    assert shown["rollouts"][0]["components"][0]["endpoint"] == "claude"


@pytest.mark.parametrize(
    ("answer", "error", "calls"),
    [
        (chat("Score: 1", "length"), "unreadable: .* cut off", 4),
        (chat(None, "content_filter"), "rejected: .* filter", 1),
    ],
)
def test_a_200_without_a_whole_verdict_is_no_score(client, server, answer, error, calls):
    server.answer = lambda call: answer
    assert re.match(error, client.score("p", str(uuid.uuid4())).errors["q"])
    assert len(server.calls) == calls


def test_blank_lines_do_not_extend_the_deadline(client, server):
    server.answer = lambda call: (200, BLANK_LINES_FOR_EVER, {})
    assert "no reply within 0.3 s" in client.score("p", "trickle", rubric="hasty").errors["q"]


def test_a_long_retry_after_is_obeyed_through_the_queue(client, server):
    server.answer = lambda call: (
        chat("Score: 5") if len(server.calls) > 1 else (503, {}, {"retry-after": "3.5"})
    )
    assert client.score("p", "patience").reward == 0.5
    first, second = server.calls
    assert second.at >= first.at + 3.5


def test_a_request_that_always_fails_while_others_succeed_fails_alone(client, server, deployment):
    server.answer = lambda call: (500, {}, {}) if call.text == "poison" else chat("Score: 5")
    batch = client.submit([group("poison")])
    deployment.sql("UPDATE work SET postponements = 5")
    while not (results := batch.poll()):
        assert client.score("p", str(uuid.uuid4())).reward == 0.5
    assert "keeps failing while others succeed" in results[0].components["q"].errors[0]


@pytest.mark.parametrize("budget", [{"tokens": 5000}, {"cost": 10}])
def test_a_budget_stops_between_groups_and_can_be_raised(deployment, config, server, budget):
    server.answer = lambda call: chat("Score: 5")
    server.calls.clear()
    groups = [group(*(str(uuid.uuid4()) for _ in range(4))) for _ in range(40)]
    client = deployment.client(config=config | {"budget": budget})
    results = client.submit(groups).wait()
    assert [each.status for each in results] == ["done"] * 13 + [
        "failed"
    ] * 27  # 50 calls reach into the 13th
    assert results[-1].components["q"].errors == [f"budget: run '{client.run}' has spent its budget"] * 4
    [run] = json.loads(deployment.call("status", client.run, "--json").stdout)["runs"]
    assert (run["judge_tokens"], run["judge_cost"]) == (5200, approx(10.4))

    richer = deployment.client(
        client.run, config | {"budget": {key: 10 * limit for key, limit in budget.items()}}
    )
    assert all(each.status == "done" for each in richer.submit(groups).wait())
    assert len(server.calls) == 160


def test_a_budget_allows_for_gated_work_and_for_rollouts_yet_to_come(deployment, config, server):
    server.answer = lambda call: chat("Score: 5")
    limited = config | {"budget": {"tokens": 5000}}
    groups = [group(str(uuid.uuid4()), str(uuid.uuid4())) for _ in range(40)]
    results = deployment.client(config=limited).submit(groups, rubric="chain").wait()
    assert sorted(each.status for each in results) == ["done"] * 5 + ["failed"] * 35

    server.calls.clear()
    client = deployment.client(config=config | {"budget": {"tokens": 900}})
    for position, name in itertools.product(range(3), range(5)):
        client.score("p", str(uuid.uuid4()), group=name, size=3, position=position)
    assert len(server.calls) == 9


def test_a_request_that_a_firewall_blocks_does_not_condemn_the_endpoint(client, server):
    server.answer = lambda call: (403, "Request blocked", {}) if call.text == "blocked" else chat("Score: 5")
    [result] = client.submit(
        [group("blocked", *(str(uuid.uuid4()) for _ in range(40)))], rubric="paced"
    ).wait()
    assert result.mask == [0] + [1] * 40
    assert result.components["q"].errors[0].startswith("rejected: ")


@pytest.mark.parametrize(
    "broken", [chat("Score: 5"), (400, {"error": "unsupported_value"}, {}), chat("!!!!")]
)
def test_a_burst_reaches_both_endpoints_and_a_broken_one_loses_nothing(client, server, broken):
    server.answer = lambda call: broken if call.body["model"] == "other" else chat("Score: 5")
    [result] = client.submit([group(*(str(uuid.uuid4()) for _ in range(32)))], rubric="pair").wait()
    assert result.rewards == [0.5] * 32
    first_calls = {call.text: call.body["model"] for call in reversed(server.calls)}
    assert 20 <= list(first_calls.values()).count("other") <= 28


def test_identical_questions_share_a_failure(client, server):
    server.answer = lambda call: chat("Hm.")
    [result] = client.submit([group(*[str(uuid.uuid4())] * 8)]).wait()
    assert (result.status, len(server.calls)) == ("failed", 4)
