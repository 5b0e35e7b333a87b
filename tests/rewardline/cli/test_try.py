"""`try` scores one group in its own process."""

import json

import pytest

from ops.harness.deployment import group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint

FUNCTIONS = """
import json

def parsed(text):
    return json.loads(text)

def number(completion):
    print("given", completion)
    if completion == "7":
        breakpoint()
    return {"score": parsed(completion), "kind": "number"}

async def doubled(completions, scores):
    return [2 * each for each in scores["n"]]
"""
CONFIG = {
    "functions": {"number": "functions.py:number", "doubled": "functions.py:doubled"},
    "rubrics": {
        "default": rubric(
            twice={
                "type": "function",
                "function": "doubled",
                "scope": "group",
                "needs": "n",
                "when": "n > 1",
            },
            n={"type": "function", "function": "number"},
        )
    },
}


@pytest.fixture
def deployment(deploy):
    with deploy("embedded", CONFIG, FUNCTIONS) as deployment:
        yield deployment


def tried(deployment, rows, *arguments, run=None, **options):
    (deployment.folder / "groups.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    return (run or deployment.call)("try", "groups.jsonl", "--config", "rewards.yaml", *arguments, **options)


def table(done):
    return [line.split() for line in done.stdout.partition("─\n")[2].splitlines()]


def test_it_shows_prints_details_and_each_step_and_starts_nothing(deployment):
    done = tried(deployment, [group("9"), group("1", "3")], "--line", 2)
    assert done.returncode == 0
    assert 'given 1\n#0  1\n    {"kind":"number"}\ngiven 3\n#1  3\n' in done.stdout
    assert "when n > 1)\n#0  does not apply\n#1  6\n" in done.stdout
    assert table(done) == [["0", "-", "1", "1", "-4"], ["1", "6", "3", "9", "4"]]
    assert not deployment.home.exists()


def test_a_crash_names_the_users_last_line(deployment):
    done = tried(deployment, [group("x", "1")])
    assert done.returncode == 1 and "(char 0) (functions.py:5)" in done.stdout
    assert "return json.loads(text)" in done.stdout and table(done)[0][-2] == "masked"


def test_any_line_of_a_group_of_rollouts_chooses_it(deployment):
    rows = [{"prompt": prompt, "completion": text} for prompt, text in ["a1", "b2", "a1", "b4"]]
    assert [row[2] for row in table(tried(deployment, rows, "--line", 4))] == ["2", "4"]
    assert "has no group on line 5" in tried(deployment, rows, "--line", 5).stderr


def test_a_breakpoint_stops_in_the_function(deployment):
    done = tried(deployment, [group("7")], run=deployment.run, input="p completion * 3\nc\n")
    assert done.returncode == 0 and "'777'" in done.stdout


@pytest.mark.thorough
def test_a_judge_is_paid_once(deploy):
    with scripted_endpoint() as endpoint:
        endpoint.answer = lambda _: chat("Fine. Score: 1")
        judge = {"type": "judge", "endpoints": ["judge"], "prompt": "{{ completion }}"}
        config = {
            "endpoints": {"judge": {"url": endpoint.url, "model": "m"}},
            "rubrics": {"default": rubric(n=judge)},
        }
        with deploy("embedded", config) as deployment:
            first, second = (tried(deployment, [group("a")], run=run) for run in (deployment.run, None))
    assert "Fine. Score: 1" in first.stdout and first.stdout == second.stdout and not first.stderr
    assert len(endpoint.calls) == 1
