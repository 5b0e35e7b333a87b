"""Out of the store and in again, and a replay that scores, with real workers."""

import json

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint

JUDGE = {
    "type": "judge",
    "endpoints": ["judge"],
    "prompt": "{{ completion }}",
    "scale": [0, 10],
    "hedge": False,
}
SHAPE = {"type": "format", "pattern": "^[0-4]"}
GROUPS = [group("4", "5", "9", id="a"), group("1", "2", "8", id="b")]


def test_a_replay_buys_only_what_is_new_and_an_export_scores_alike(deploy):
    with scripted_endpoint() as judge:
        judge.answer = lambda call: chat(f"Score: {call.text[0]}")
        added = JUDGE | {"prompt": "{{ completion }}?", "when": "shape > 0"}
        rubrics = {
            "default": rubric(shape=SHAPE, quality=JUDGE),
            "more": rubric("gdpo", shape=SHAPE, quality=JUDGE | {"weight": 2}, added=added),
        }
        config = {"endpoints": {"judge": {"url": judge.url, "model": "m"}}, "rubrics": rubrics}
        with deploy("embedded", config) as deployment:
            client = deployment.client("first")
            first = [result.to_dict() for result in client.submit(GROUPS).wait()]

            def results(*arguments):
                done = deployment.call(*arguments, "--config", "rewards.yaml")
                assert done.returncode == 0, done.stderr
                return [json.loads(line) for line in done.stdout.splitlines()]

            assert results("replay", "first") == first and len(judge.calls) == 6
            refused = deployment.call("replay", "first", "--rubric", "more", "--config", "rewards.yaml")
            assert refused.returncode == 2 and "up to 3 calls" in refused.stderr and len(judge.calls) == 6
            rescored = results("replay", "first", "--rubric", "more", "--rescore")
            assert sorted(call.text for call in judge.calls[6:]) == ["1?", "2?", "4?"]
            fresh = deployment.client("fresh").submit(GROUPS, rubric="more").wait()
            assert rescored == [result.to_dict() for result in fresh]

            assert deployment.call("export", "first", "--out", "first.parquet").returncode == 0
            lines = [{"lines": [1, 2, 3]}, {"lines": [4, 5, 6]}]
            assert results("score", "first.parquet") == [a | b for a, b in zip(first, lines, strict=True)]
