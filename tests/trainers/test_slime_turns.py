"""Agents under slime's RolloutManager, its split into ranks and its advantage step. Megatron is a mock."""

# ruff: noqa: F811  (fixtures are imported)

import copy
import os
import pickle
import sys
from unittest import mock

import pytest
from PIL import Image

from ops.harness.deployment import rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from rewardline import ConfigError, InputError
from rewardline._pipeline.rollouts.images import image_part
from rewardline._pipeline.trainers.slime.scoring import scoring
from tests.support import agents
from tests.support import scripted_policy as scripted
from tests.support.slime_run import HOOK, logged, manager, rollout, run, sglang  # noqa: F401

pytestmark = pytest.mark.trainers

SEEING = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}", "images": "send"}
EXPECTED = [agents.by_token(at) for at in range(4)]


@pytest.fixture(scope="module")
def deployment(rollout, deploy):
    with scripted_endpoint() as judge:
        config = agents.CONFIG | {"endpoints": {"main": {"url": judge.url, "model": "judge"}}}
        config["rubrics"] = agents.RUBRICS | {"seeing": rubric(look=SEEING)}
        with deploy("embedded", config, agents.FUNCTIONS, REWARDLINE_RULE_PROCESSES="1") as deployment:
            deployment.tokenizer, deployment.judge = (
                scripted.save_tokenizer(deployment.folder / "model"),
                judge,
            )
            yield deployment
            while scoring.built:
                scoring.built.popitem()[1].adapter.close()


@pytest.fixture(scope="module")
def loss(rollout):
    with scripted.stand_ins("megatron", "core"):
        from slime.backends.megatron_utils import loss
    return loss


@pytest.fixture
def step(rollout, manager, loss, deployment, monkeypatch):
    """A step's advantages, as a training actor has them. `change` is the agent's last word on a sample."""
    import torch
    from slime.backends.megatron_utils.cp_utils import slice_log_prob_with_cp
    from slime.utils.misc import load_function

    def step(rubric, change=None, cp=(0, 1), **flags):
        async def generate(args, sample, sampling_params):
            played(deployment.tokenizer, sample, agents.EPISODES[sample.index % 4])
            return (change and change(sample)) or sample

        monkeypatch.setitem(sys.modules, "an_agent", mock.Mock(generate=generate))
        load_function.cache_clear()
        os.environ["REWARDLINE_RUBRIC"] = rubric
        flags = {
            "custom_generate_function_path": "an_agent.generate",
            "custom_reward_post_process_path": HOOK,
            "custom_advantage_function_path": "rewardline.trainers.slime.advantages",
            "global_batch_size": 4,
            "micro_batch_size": 1,
            **dict.fromkeys(
                [
                    "use_dynamic_batch_size",
                    "balance_data",
                    "use_rollout_logprobs",
                    "use_opd",
                    "balance_by_flops",
                ],
                False,
            ),
            "kl_coef": 0,
        } | flags
        built = manager("mixed", **flags)
        del built._split_train_data_by_dp
        sizes = ["dp_size", "cp_size", "vpp_size", "microbatch_group_size_per_vp_stage"]
        built.train_parallel_config = dict.fromkeys(sizes, 1)
        with mock.patch.object(rollout.ray, "put", pickle.dumps):
            [box] = built.generate(0)
        data = pickle.loads(box.inner)
        data["total_lengths"] = [data["total_lengths"][at] for at in data["partition"]]
        loss.mpu.get_context_parallel_rank.return_value = cp[0]
        loss.mpu.get_context_parallel_world_size.return_value = cp[1]
        lengths = zip(data["total_lengths"], data["response_lengths"], strict=True)
        data["log_probs"] = [slice_log_prob_with_cp(torch.zeros(own), total, own) for total, own in lengths]
        loss.compute_advantages_and_returns(built.args, data)
        assert [each.shape for each in data["returns"]] == [each.shape for each in data["log_probs"]]
        return [each.tolist() for _, each in sorted(zip(data["partition"], data["advantages"], strict=True))]

    return step


def played(tokenizer, sample, turns):
    ids, sample.loss_mask = agents.tokens(tokenizer, turns)
    sample.tokens, sample.response, sample.response_length = [5, *ids], tokenizer.decode(ids), len(ids)
    sample.status = sample.Status.COMPLETED
    return sample


@pytest.mark.parametrize("group_rm", [False, True])
def test_each_token_is_trained_on_its_turns_advantage(step, group_rm):
    assert step("by_turn", group_rm=group_rm) == EXPECTED


def test_context_parallel_ranks_get_their_own_tokens(step):
    # The first episode's 9 tokens are cut into four parts of 3, and a rank takes parts from both ends.
    assert step("by_turn", cp=(0, 2))[0] == EXPECTED[0][:3]
    assert step("by_turn", cp=(1, 2))[0] == EXPECTED[0][3:]


def test_a_rubric_without_turn_advantages_gives_every_turn_the_rollouts(step):
    pairs = enumerate(zip(agents.ADVANTAGES, agents.EPISODES, strict=True))
    assert step("summed") == [agents.by_token(at, [value] * len(turns)) for at, (value, turns) in pairs]


def test_a_rollout_in_segments(step, deployment):
    def in_segments(sample):
        turns, sample.rollout_id = agents.EPISODES[sample.index], sample.index
        return [played(deployment.tokenizer, copy.copy(sample), own) for own in (turns[:2], turns[2:]) if own]

    assert step("by_turn", in_segments) == [[2, 0, 0, 2.5], [1, 1], *EXPECTED[1:]]


def test_an_agent_may_pay_for_each_turn(step):
    paid = [[1, 0, 3], [4, 0], [2], [1]]
    assert step("paid", lambda sample: sample.metadata.update(extra={"env": paid[sample.index]})) == EXPECTED


@pytest.mark.parametrize("group_rm", [False, True])
def test_rollouts_with_their_own_prompts_are_one_group(step, group_rm):
    def in_own_folder(sample):
        sample.prompt, sample.metadata["prompt_id"] = f"Work in /{sample.index}.", "task"

    assert step("own", in_own_folder, group_rm=group_rm) == EXPECTED


def test_a_judge_sees_the_samples_image(step, deployment):
    red = Image.new("RGB", (2, 2), "red")
    url = image_part(red)["image_url"]["url"]
    deployment.judge.answer = lambda call: chat(str(int(url in str(call.body) and "junk" in str(call.body))))
    found = step("seeing", lambda sample: setattr(sample, "multimodal_inputs", {"images": [red]}))
    assert [each[0] for each in found] == [-0.25, -0.25, 0.75, -0.25]


def test_messages_that_do_not_match_the_mask_are_refused(step):
    extra = {"completion_messages": [{"role": "assistant", "content": "1"}]}
    with pytest.raises(InputError, match=r"turns is 1.* mask is 3"):
        step("by_turn", lambda sample: sample.metadata.update(extra=extra))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"custom_advantage_function_path": None}, r"`advantage\.turns`.*--custom-advantage-function-path"),
        ({"custom_reward_post_process_path": None}, "needs our advantages"),
        ({"partial_rollout": True, "mask_offpolicy_in_partial_rollout": True}, "would hide earlier turns"),
    ],
)
def test_refusals(step, flags, message):
    with pytest.raises(ConfigError, match=message):
        step("by_turn", **flags)
