"""What needs none of the three trainers. tests/trainers calls the adapters from their real code."""

import asyncio
import sys
from argparse import Namespace
from types import SimpleNamespace
from unittest import mock

import pytest

from rewardline import ConfigError, InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.text import reasoning_opened_by
from rewardline._pipeline.trainers import RewardsDown
from rewardline._pipeline.trainers.areal import scoring as areal
from rewardline._pipeline.trainers.roll import scoring as roll
from rewardline._pipeline.trainers.slime.samples import rollout_fields
from rewardline._pipeline.trainers.slime.scoring import scoring
from rewardline._pipeline.trainers.tokens import prompt_of
from rewardline.trainers import slime
from tests.support import scripted_policy as scripted

HOOKED = {"custom_reward_post_process_path": "rewardline.trainers.slime.post_process"}
TOKENIZER = SimpleNamespace(pad_token_id=0, eos_token_id=1, decode=lambda ids, **_: bytes(ids).decode())


@pytest.fixture(scope="module")
def deployment(deploy):
    with deploy("embedded", scripted.CONFIG, scripted.FUNCTIONS) as deployment:
        deployment.client()
        yield deployment


@pytest.fixture(autouse=True)
def run(deployment, request):
    with scripted.variables(deployment, request.node.name[:100]) as run:
        yield run
    for built in (scoring.built, areal.scoring.built):
        while built:
            built.popitem()[1].adapter.close()


def samples(prompt, group=0, **fields):
    shared = {"prompt": prompt, "label": "4", "metadata": {}, "group_index": group, "remove_sample": False}
    return [
        SimpleNamespace(**shared | fields, response=text + scripted.END, index=4 * group + at)
        for at, text in enumerate(scripted.SCRIPT[prompt])
    ]


def rewards(args, calls):
    async def together():
        return await asyncio.gather(*(slime.reward(args, each) for each in calls))

    return asyncio.run(together())


@pytest.mark.parametrize("group_rm", [False, True])
def test_slime_gets_advantages_and_the_mask_from_one_scoring(deployment, run, group_rm):
    args = Namespace(n_samples_per_prompt=4, group_rm=group_rm, **HOOKED)
    mixed, shaky = samples("mixed"), samples("shaky", group=1)
    rewards(args, [mixed, shaky] if group_rm else mixed + shaky)
    raw, advantages = slime.post_process(args, shaky + mixed[::-1])
    assert raw == pytest.approx([1.5, 2.5 / 3, 0.5, 0.5, 0, 1.5, 0.5, 1.5])
    assert advantages == pytest.approx([2 / 3, 0, -1 / 3, -1 / 3, -0.875, 0.625, -0.375, 0.625])
    assert [each.remove_sample for each in shaky] == [False, True, False, False]
    assert deployment.sql("SELECT count(*) FROM groups WHERE run = :run", run=run) == [(2,)]
    assert "slime" not in sys.modules


def test_slimes_fanned_out_samples_are_compared_within_their_group():
    args, group = Namespace(n_samples_per_prompt=2, **HOOKED), samples("mixed")
    for sample in group:
        sample.index //= 2
    assert rewards(args, [group[:2], group[2:], []]) == [[1.5, 0.5], [1.5, 0], []]
    assert slime.post_process(args, group)[1] == [0.625, -0.375, 0.625, -0.875]


def split(index, *responses):
    shared = {"prompt": "?", "label": "4", "metadata": {}, "group_index": 0, "remove_sample": False}
    return [
        SimpleNamespace(**shared, index=index, rollout_id=index, response=text, response_length=10)
        for text in responses
    ]


@pytest.mark.parametrize("called", ["by episode", "by group", "never"])
def test_a_rollout_that_slime_splits_counts_once_in_the_baseline(deployment, run, called):
    args = Namespace(n_samples_per_prompt=3, group_rm=called == "by group", **HOOKED)
    wrong, right, lost = split(0, "4", "boom", "so", "5"), split(1, "4"), split(2, "4", "boom")
    every = wrong + right + lost
    if called == "by episode":
        assert rewards(args, [wrong, right, lost]) == [[0.5] * 4, [1.5], [0] * 2]
    elif called == "by group":
        assert rewards(args, [every]) == [[0.5] * 4 + [1.5] + [1] * 2]
    raw, advantages = slime.post_process(args, every)
    assert (raw, advantages) == ([0.5] * 4 + [1.5] + [1] * 2, [-0.5] * 4 + [0.5] + [0] * 2)
    assert [each.remove_sample for each in every] == [False] * 5 + [True] * 2
    stored = "SELECT completion, length FROM rollout_rewards WHERE run = :run ORDER BY position"
    assert deployment.sql(stored, run=run) == [("5", 40), ("4", 10), ("boom", 20)]


def test_a_scorer_sees_the_earlier_segments():
    plain = Rubric.model_validate({"components": {"correct": {"type": "match"}}})
    adapter = SimpleNamespace(fields=lambda *_: {"rubric": "plain"}, rubrics={"plain": plain})
    assert rollout_fields(adapter, split(0, "a", "b", "c"), "")["extra"] == {"earlier_segments": ["a", "b"]}


@pytest.mark.parametrize("home", ["slime.utils", "slime.observability"])
def test_slimes_logger_is_found_in_either_place(monkeypatch, home):
    utilities = mock.Mock()
    monkeypatch.setitem(sys.modules, "slime", SimpleNamespace(__version__="0.3.1"))
    monkeypatch.setitem(sys.modules, home, utilities)
    args = Namespace(use_wandb=True, group_rm=True, **HOOKED)
    rewards(args, [group := samples("mixed")])
    slime.post_process(args, group)
    assert utilities.logging_utils.log.call_args.args[1]["rollout/rewardline/reward"] == 0.875


def test_what_belongs_to_one_of_slimes_samples_goes_in_extra(monkeypatch):
    monkeypatch.setenv("REWARDLINE_RUBRIC", "turns")
    args, group = Namespace(group_rm=True, reward_key="score"), samples("flat")[:2]
    for turns, sample in enumerate(group):
        sample.metadata = {"level": 3, "extra": {"turns": turns}}
    assert rewards(args, [group]) == [[{"score": 0, "turns": 0}, {"score": 3, "turns": 3}]]
    group[1].metadata["level"] = 4
    with pytest.raises(InputError, match=r"metadata: differs .* `metadata\[.extra.\]`"):
        rewards(args, [group])


@pytest.mark.parametrize(
    ("variables", "flags", "cause"),
    [
        ({}, {}, "has no mask"),
        ({}, HOOKED | {"custom_convert_samples_to_train_data_path": "own.convert"}, "has no mask"),
        ({"RUBRIC": "gdpo"}, {}, "would become GRPO"),
        ({"RUBRIC": "neutral"}, HOOKED, "--group-rm"),
        ({"OUTPUT": "advantage"}, {}, "only through"),
        ({"OUTPUT": "reward"}, HOOKED, "would train on raw rewards"),
        ({}, HOOKED | {"advantage_estimator": "ppo"}, "would take our advantages for rewards"),
        ({}, HOOKED | {"normalize_advantages": True}, "would rescale"),
        ({}, HOOKED | {"reward_key": "exact"}, "is a component"),
    ],
)
def test_slime_refuses_a_change_of_meaning(monkeypatch, variables, flags, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"REWARDLINE_{name}", value)
    with pytest.raises(ConfigError, match=cause):
        rewards(Namespace(**flags), samples("mixed")[:1])


def test_roll_drops_masked_groups_until_three_steps_are_lost():
    def call(prompt):
        rows = [
            roll.RollRow(
                [0, *prompt.encode()], [*text.encode(), 1, 0], 2, {"ground_truth": "4", "image": object()}
            )
            for text in scripted.SCRIPT[prompt]
        ]
        return asyncio.run(worker.score(TOKENIZER, rows, {"global_step": 1}))

    pipeline = Namespace(rollout_batch_size=1, num_return_sequences_in_group=4)
    worker = roll.RollScoring(pipeline, Namespace(world_size=2), looped=True)
    assert call("mixed").values == [1.5, 0.5, 1.5, 0]
    assert list(map(str, call("shaky").values)) == ["nan"] * 4
    with pytest.raises(RewardsDown, match="the checker is down"):
        call("shaky")
    worker.adapter.close()


def areal_group(rows, numbered):
    meetings = areal.GroupBarriers(areal.scoring(rollouts_in_a_step=4, output="advantage"))

    async def episode(at, row):
        context = SimpleNamespace(task_id=0, is_eval=False, **{"sample_idx": at} if numbered else {})
        async with meetings.attend(context, row, 0) as (meeting, position):
            await asyncio.sleep(0.001 * (4 - at))
            await meeting.score(
                position, row, {"prompt": "?", "completion": scripted.SCRIPT["shaky"][at], "length": 1}
            )
        return meeting.scored.values[position]

    async def group():
        return await asyncio.gather(*(episode(at, row) for at, row in enumerate(rows)))

    return asyncio.run(group())


@pytest.mark.parametrize("numbered", [False, True])
def test_areals_episodes_meet_in_one_group(numbered):
    assert areal_group([{"answer": "4"}] * 4, numbered) == pytest.approx([2 / 3, 0, -1 / 3, -1 / 3])


def test_areals_episodes_that_cannot_meet_are_not_taken_for_groups_of_one():
    with pytest.raises(ConfigError, match="episode 1 of an AReaL group came without its siblings"):
        areal_group([{"answer": "4"} for _ in range(4)], numbered=True)


def test_reasoning_that_the_template_opens_stays_open():
    row = {"messages": '[{"role": "user", "content": "2+2?"}]'}
    assert reasoning_opened_by(prompt_of(row, "<|user|>2+2?<|assistant|><think>\n")) == "<think>"
    assert prompt_of(row, "<|user|>2+2?<|assistant|>") == [{"role": "user", "content": "2+2?"}]
