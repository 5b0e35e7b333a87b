"""Pairs, turns, images and long transcripts, through real workers and an endpoint that the test scripts."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from tests.support.images import as_base64, color_of, encoded, openai_part, picture, text, user

PAIR = {"scope": "pair", "prompt": "A={{ first }} B={{ second }}"}
TURN = {"scope": "turn", "prompt": "{{ history }}\nNow: {{ turn }}"}
TOO_LONG = 400, {"error": {"message": "This model's maximum context length is 512 tokens."}}, {}


def judge(**keys):
    return rubric(
        q={"type": "judge", "endpoints": "main", "prompt": "{{ completion }}", "hedge": False} | keys
    )


def turns(*texts, result="ok"):
    pairs = [[{"role": "assistant", "content": each}, {"role": "tool", "content": result}] for each in texts]
    return [message for pair in pairs for message in pair][:-1]


@pytest.fixture(scope="module")
def server():
    with scripted_endpoint() as server:
        yield server


@pytest.fixture(scope="module")
def deployment(deploy, server):
    main = {"url": server.url, "model": "judge"}
    rubrics = {
        "default": judge(images="send", prompt="{{ prompt }} {{ completion }}"),
        "claude": judge(images="send", endpoints="claude"),
        "ring": judge(**PAIR),
        "all": judge(**PAIR, pairs="all", structured=True),
        "criteria": judge(**PAIR, outputs={"right": 1, "clear": 1}),
        "group": judge(scope="group", prompt="{{ completions | join(' ') }}", samples=4),
        "turns": judge(**TURN, scale=[0, 10]),
        "whole": judge(view="transcript"),
        "fitted": judge(view="transcript", max_prompt_tokens=400),
    }
    endpoints = {"main": main, "claude": main | {"provider": "anthropic", "model": "claude"}}
    with deploy("embedded", {"endpoints": endpoints, "rubrics": rubrics}) as deployment:
        deployment.client()
        yield deployment


@pytest.fixture
def client(deployment, server):
    server.calls.clear()
    return deployment.client()


def details(deployment, client):
    query = "SELECT detail FROM component_scores WHERE run = :run ORDER BY position"
    return [json.loads(detail) for (detail,) in deployment.sql(query, run=client.run)]


def larger_wins(call):
    first, second = re.match(r"A=(\d) B=(\d)", call.text).groups()
    return "A" if first > second else "B" if first < second else "tie"


@pytest.mark.parametrize("name", ["ring", "all"])
def test_a_judge_that_always_prefers_the_first_of_a_pair_decides_nothing(client, server, name):
    server.answer = lambda call: chat("It is plainly better.\nVerdict: A")
    groups = [group(*(f"answer {at} of {size}" for at in range(size))) for size in (2, 3, 5)]
    results = client.submit(groups, rubric=name).wait()
    assert [each.rewards for each in results] == [[0.5] * size for size in (2, 3, 5)]
    assert {advantage for each in results for advantage in each.advantages} == {0}
    assert len(server.calls) == 2 * (1 + 3 + (5 if name == "ring" else 10))


def test_nor_does_one_that_prefers_the_first_of_a_group(client, server):
    server.answer = lambda call: chat("[1, 0]")
    results = client.submit([group(f"a{at}", f"b{at}") for at in range(10)], rubric="group").wait()
    assert [each.rewards for each in results] == [[0.5, 0.5]] * 10


def test_a_rollout_scores_its_share_of_wins(client, server, deployment):
    server.answer = lambda call: chat(json.dumps({"reasons": "Size.", "verdict": larger_wins(call)}))
    [result] = client.submit([group("3", "1", "2", "2")], rubric="all").wait()
    assert result.rewards == [1, 0, 0.5, 0.5]
    assert server.calls[0].body["response_format"]["json_schema"]["schema"]["properties"]["verdict"][
        "enum"
    ] == ["A", "B", "tie"]
    lost = {(each["against"], each["shown_as"], each["score"]) for each in details(deployment, client)[1]}
    assert lost == {(rival, place, 0) for rival in (0, 2, 3) for place in (1, 2)}


def test_a_pair_can_have_several_criteria(client, server):
    server.answer = lambda call: chat(json.dumps({"right": larger_wins(call), "clear": "A"}))
    [result] = client.submit([group("5", "4")], rubric="criteria").wait()
    assert result.rewards == [1.5, 0.5]


def test_a_refused_pair_fails_only_its_two_rollouts(client, server):
    server.answer = lambda call: TOO_LONG if call.text.startswith("A=6 B=7") else chat('{"verdict": "tie"}')
    [result] = client.submit([group("6", "7", "8", "9")], rubric="all").wait()
    assert result.rewards == [None, None, 0.5, 0.5]


def test_each_turn_is_judged_and_paid_for_once(client, server, deployment):
    server.answer = lambda call: chat(f"Score: {call.text.rpartition('Now: ')[2]}")
    [result] = client.submit([group(turns("2", "5"), turns("2", "5", "10"), "1")], rubric="turns").wait()
    assert result.components["q"].turn_scores == [[0.2, 0.5], [0.2, 0.5, 1], [0.1]]
    assert result.rewards == [0.7, 1.7, 0.1] and len(server.calls) == 4
    assert details(deployment, client)[0][1] == {"turn": 2, "score": 0.5, "reply": "Score: 5"}
    error = client.score("What is 2 + 2?", turns("2", "what?", "3"), rubric="turns").errors["q"]
    assert error.startswith("unreadable: turn 2: ") and len(server.calls) == 4 + 4 + 1


def test_a_refusal_for_length_names_the_key_that_mends_it(client, server, deployment):
    server.answer = lambda call: TOO_LONG if len(call.text) > 2048 else chat("Score: 1")
    long = turns(*map(str, range(50)), result="x" * 200)
    assert "set the judge's `max_prompt_tokens` below" in client.score("p", long, rubric="whole").errors["q"]
    client = deployment.client()
    assert client.score("p", long, rubric="fitted").reward == 1
    [[entry]] = details(deployment, client)
    assert f"[{entry['left_out']['turns']} turns left out]" in server.calls[-1].text


def by_color(call):
    [shown] = [part for part in call.text if part["type"] == "image_url"]
    return chat(f"Score: {int(color_of(shown) == (255, 0, 0))}")


def test_rollouts_that_differ_only_in_an_image_are_judged_apart(client, server):
    server.answer = by_color
    drawn = [
        turns("draw", "Done.", result=[{"type": "image", "image": picture(each)}]) for each in ("red", "blue")
    ]
    [result] = client.submit([group(*drawn, drawn[0])]).wait()
    assert result.rewards == [1, 0, 1] and len(server.calls) == 2


def test_one_rollout_takes_images_beside_its_prompt(client, server):
    server.answer = by_color
    results = [client.score("Is <image> red?", "So.", images=[picture(each)]) for each in ("red", "blue")]
    assert [each.reward for each in results] == [1, 0]


def test_check_finds_a_model_that_takes_no_images(deployment, server):
    blind = 400, {"error": {"message": "judge is not a multimodal model"}}, {}
    reply = chat("ready")[1] | {"content": [text("ready")]}
    server.answer = lambda call: (200, reply, {}) if isinstance(call.text, str) else blind
    done = deployment.call("check", "--config", deployment.config)
    assert done.returncode and "not a multimodal model" in done.stdout + done.stderr


def test_anthropic_gets_images_in_its_own_form(client, server):
    server.answer = lambda call: (200, {"content": [text("Score: 1")], "stop_reason": "end_turn"}, {})
    address = server.url + "/red.png"
    prompt = user(openai_part(), {"type": "image_url", "image_url": {"url": address}})
    assert client.score(prompt, "Red.", rubric="claude").reward == 1
    [call] = server.calls
    assert [part["source"] for part in call.text if part["type"] == "image"] == [
        {"type": "base64", "media_type": "image/png", "data": as_base64()},
        {"type": "url", "url": address},
    ]


@pytest.mark.parametrize(
    ("column", "row", "flags"),
    [
        ("images", {"completions": ["It is."]}, []),
        ("photo", {"completion": "Yes."}, ["--column", "images=photo"]),
    ],
)
def test_images_come_from_parquet(deployment, server, tmp_path, column, row, flags):
    server.answer = by_color
    rows = [
        row | {"prompt": "Is <image> red?", column: [{"bytes": encoded(each), "path": None}]}
        for each in ("red", "blue")
    ]
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "rows.parquet")
    done = deployment.call("score", path, "--config", deployment.config, *flags)
    assert [json.loads(line)["rewards"] for line in done.stdout.splitlines()] == [[1], [0]], done.stderr
