"""Groups whose rollouts each have a prompt of their own, on both databases."""

import json

import pytest

from rewardline import Group, InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.functions import UserFunction
from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._pipeline.scoring.groups import check_group
from rewardline._pipeline.store.queue import singles
from rewardline._pipeline.store.rows.rollouts import load_groups
from rewardline.cli._inspect import show
from tests.support.operated_store import FUNCTION, checked

OWN = Rubric(components={"a": FUNCTION}, own_prompts=True)
SHARED = Rubric(components={"a": FUNCTION})
CHAT = [{"role": "system", "content": "in /b"}, {"role": "user", "content": "fix it"}]


def one(prompt, position, task="task", **fields):
    single = checked("g", str(position), prompt=prompt, prompts=[prompt], prompt_id=task, **fields)
    return singles.RolloutSubmission("run", single, OWN, 3, position, True)


def send(store, *submissions):
    return store.do(singles.add_rollouts, submissions)[0]


def prompts_by_group(store):
    groups = store.do(load_groups, [id for (id,) in store.sql('SELECT id FROM "groups"')])
    return [[rollout.prompt for rollout in groups[id]] for id in sorted(groups)]


@pytest.mark.parametrize("together", [True, False])
def test_each_rollout_keeps_its_prompt_in_one_group(store, together):
    sent = [one(CHAT, 1), one("in /a", 0), one("", 2)]
    for part in [sent] if together else [[each] for each in sent]:
        send(store, *part)
    store.work()
    assert prompts_by_group(store) == [["in /a", CHAT, ""]]
    assert store.shown("prompt, reward") == [("in /a", 0), ("system: in /b\n\nuser: fix it", 1), ("", 2)]
    assert store.sql("SELECT position FROM rollout_inputs WHERE prompt_messages IS NOT NULL") == [(1,)]
    shown = json.loads(store.command(show, "g", "--json").stdout)["rollouts"]
    assert [each["prompt_messages"] for each in shown] == [None, CHAT, None]
    assert "prompt: in /a" in store.command(show, "g").stdout


def test_another_task_is_a_resumed_step_and_another_reference_is_a_slip(store):
    send(store, one("in /a", 0))
    [refused] = send(store, one("in /b", 1, reference="other"))
    assert "reference: differs" in str(refused)
    send(store, one("in /c", 1, task="another", reference="other"))
    assert prompts_by_group(store) == [["in /a"], ["in /c"]]


def test_a_resumed_step_with_the_same_task_leaves_the_old_siblings_behind(store):
    first = send(store, one("in /a", 0), one("in /b", 1), one("in /c", 2))
    assert send(store, one("in /b", 1)) == [first[1]]
    send(store, one("in /d", 0))
    assert prompts_by_group(store) == [["in /a", "in /b", "in /c"], ["in /d", "in /b"]]


def test_a_whole_group_gives_prompts_only_by_the_rubrics_choice():
    def check(rubric, **fields):
        return check_group(Group(completions=["1", "2"], **fields), {}, {"default": rubric})

    group = check(OWN, prompts=["a", CHAT])
    assert (group.prompt, group.prompts) == ("a", ["a", CHAT])
    assert check_group(group.as_given(), {}, {"default": OWN}) == group
    assert check(OWN, prompt="a").prompts is None
    column = check(SHARED, prompt="a", prompts=["x"])
    assert (column.prompts, column.metadata) == (None, {"prompts": ["x"]})
    with pytest.raises(InputError, match="set `own_prompts: true`"):
        check(SHARED, prompts=["a", "b"])
    for fields in ({"prompts": ["a"]}, {"prompts": []}, {"prompt": "a", "prompts": ["a"]}):
        with pytest.raises(InputError, match=r"prompts: has \d entries for 2 completions"):
            check(OWN, **fields)


def test_a_groups_one_reference_cannot_come_from_the_prompt():
    with pytest.raises(ValueError, match="a group has no one `prompt`"):
        Rubric(components={"a": FUNCTION | {"scope": "group", "reference": "prompt"}}, own_prompts=True)


def test_a_function_of_a_group_is_never_shown_one_rollouts_prompt_as_everyones():
    def scores(function, *prompts):
        rule = UserFunction(function).as_rule("full", DEFAULT_MARKS, "group")
        return [each.score for each in rule.call([Rollout(0, prompt, "c") for prompt in prompts])]

    assert scores(lambda prompts: list(map(len, prompts)), "a", "bb") == [1, 2]
    assert scores(lambda prompt: [len(prompt)] * 2, "a", "a") == [1, 1]
    assert "take `prompts`" in scores(lambda prompt="": [0, 0], "a", "bb")[0].message
