"""What needs none of the three trainers. tests/trainers calls the adapters from their real code."""

import asyncio
import sys
from argparse import Namespace
from types import SimpleNamespace

import pytest

from pipeline.handover import RewardsDown, areal, roll
from pipeline.handover.slime.scoring import scoring
from pipeline.handover.tokens import prompt_of
from pipeline.views import opens_reasoning
from rewardline import ConfigError, InputError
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
            built.popitem()[1].handover.close()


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
            roll.Row(
                [0, *prompt.encode()], [*text.encode(), 1, 0], 2, {"ground_truth": "4", "image": object()}
            )
            for text in scripted.SCRIPT[prompt]
        ]
        return asyncio.run(worker.score(TOKENIZER, rows, {"global_step": 1}))

    pipeline = Namespace(rollout_batch_size=1, num_return_sequences_in_group=4)
    worker = roll.Scoring(pipeline, Namespace(world_size=2), looped=True)
    assert call("mixed").values == [1.5, 0.5, 1.5, 0]
    assert list(map(str, call("shaky").values)) == ["nan"] * 4
    with pytest.raises(RewardsDown, match="the checker is down"):
        call("shaky")
    worker.handover.close()


def test_areals_episodes_meet_in_one_group():
    async def group():
        meeting = areal.Meeting(areal.scoring(rollouts_in_a_step=4, output="advantage"), 0, 0, "train")
        seats = [(meeting.join(), text) for text in scripted.SCRIPT["shaky"]]
        await asyncio.gather(*(meeting.score(at, {"answer": "4"}, "?", text, 1) for at, text in seats[::-1]))
        return meeting.scored.values

    assert asyncio.run(group()) == pytest.approx([2 / 3, 0, -1 / 3, -1 / 3])


def test_reasoning_that_the_template_opens_stays_open():
    row = {"messages": '[{"role": "user", "content": "2+2?"}]'}
    assert opens_reasoning(prompt_of(row, "<|user|>2+2?<|assistant|><think>\n"))
    assert prompt_of(row, "<|user|>2+2?<|assistant|>") == [{"role": "user", "content": "2+2?"}]
