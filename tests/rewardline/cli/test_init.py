import json

import pytest

from ops.harness.deployment import Deployment


@pytest.fixture
def empty(tmp_path):
    with Deployment(tmp_path, {}) as deployment:
        for path in tmp_path.iterdir():
            path.unlink()
        yield deployment


@pytest.mark.parametrize(
    ("template", "rewards"),
    [("code", [[1, 0, 0], [1, 0]]), ("agent", [[1, 0.8, 0], [1, -0.2]])],
)
@pytest.mark.thorough
def test_a_template_scores_with_the_command_that_init_suggests(empty, template, rewards):
    command = empty.call("init", template).stdout.split("  rewardline ")[1].partition("#")[0]
    done = empty.call(*command.split())
    assert done.returncode == 0, done.stderr
    assert [json.loads(line)["rewards"] for line in done.stdout.splitlines()] == rewards


@pytest.mark.parametrize(("template", "calls"), [("math", 0), ("code", 0), ("agent", 0), ("judge", 48)])
def test_a_template_is_valid_and_has_no_traps(empty, template, calls):
    assert empty.call("init", template).returncode == 0
    done = empty.call("score", "groups.jsonl", "--config", "rewards.yaml", "--dry-run", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["calls"], report["warnings"], done.stderr) == (0, calls, [], "")


@pytest.mark.parametrize("name", ["rewards.yaml", "groups.jsonl", "rewards.py"])
def test_it_writes_nothing_if_any_of_its_files_exists(empty, name):
    (empty.folder / name).write_text("mine")
    done = empty.call("init", "agent")
    assert done.returncode == 2 and f"already has {name}" in done.stderr
    assert {path.name: path.read_text() for path in empty.folder.iterdir()} == {name: "mine"}


def test_it_does_not_write_through_a_dangling_link(empty):
    (empty.folder / "rewards.yaml").symlink_to("elsewhere")
    assert empty.call("init").returncode == 2
    assert [path.name for path in empty.folder.iterdir()] == ["rewards.yaml"]


def test_an_unknown_template_gets_the_list(empty):
    assert "choose from maths, code, judge, agent" in empty.call("init", "chat").stderr
