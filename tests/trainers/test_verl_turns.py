"""Agents under verl's real loop, with the stand-ins of test_verl.py."""

import os
import uuid
from importlib.util import find_spec
from unittest import mock

import pytest

from ops.harness.deployment import rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from rewardline import ConfigError, RewardlineError
from rewardline._pipeline.rollouts.images import image_part
from rewardline._pipeline.trainers.verl import settings
from tests.support import agents
from tests.support.models import tiny_reward_model

pytestmark = [pytest.mark.trainers, pytest.mark.skipif(not find_spec("verl"), reason="verl is not installed")]

SEEING = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}", "images": "send"}
SAYS = [",".join(turns) for turns in agents.EPISODES]
EXPECTED = {agents.TOOL.join(agents.EPISODES[at]): agents.by_token(at) for at in (0, 1, 3)}
FILTERING = "algorithm.filter_groups.enable=true", "algorithm.filter_groups.metric=score"


@pytest.fixture(scope="module")
def deployment(deploy, tmp_path_factory):
    with scripted_endpoint() as judge:
        config = agents.CONFIG | {"endpoints": {"main": {"url": judge.url, "model": "judge"}}}
        config["rubrics"] = agents.RUBRICS | {"seeing": rubric(look=SEEING)}
        with deploy("embedded", config, agents.FUNCTIONS, REWARDLINE_RULE_PROCESSES="1") as deployment:
            deployment.client()
            deployment.judge, deployment.model = judge, tiny_reward_model(tmp_path_factory.mktemp("model"))
            yield deployment


@pytest.fixture
def fit(deployment):
    from tests.support import verl_run
    from tests.support.verl_cluster import cluster

    def fit(rubric, says, *overrides, info=None, **columns):
        config = verl_run.configured(
            f"rewardline.config={deployment.config}",
            f"+rewardline.run=run-{uuid.uuid4().hex}",
            f"+rewardline.rubric={rubric}",
            f"actor_rollout_ref.model.path={deployment.model}",
            f"actor_rollout_ref.rollout.n={len(says)}",
            "actor_rollout_ref.actor.ppo_mini_batch_size=1",
            "trainer.v1.colocate_async.num_warmup_batches=0",
            *overrides,
        )
        row = verl_run.row(extra_info={"says": says} | (info or {}), **columns)
        return verl_run.fit(actor, config, [row]).by_token

    with mock.patch.dict(os.environ, deployment.env), cluster() as actor:
        yield fit
    while settings.shared_adapter.built:
        settings.shared_adapter.built.popitem()[1].close()


@pytest.mark.parametrize("mode", ["rewardline_sync", "rewardline_colocate_async"])
def test_each_token_is_trained_on_its_turns_advantage(fit, mode):
    assert fit("by_turn", SAYS, f"trainer.v1.trainer_mode={mode}") == EXPECTED


def test_a_rollout_that_verl_drops_shifts_no_other(fit):
    assert fit("by_turn", ["(generation fails)", *SAYS]) == EXPECTED


def test_a_session_in_several_outputs(fit):
    found = fit("by_turn", ["1,0|03", "4.0|0", "1"])
    assert found == {"1ok0": [2, 0, 0, 2.5], "03": [1, 1], "4.0": [2] * 3, "0": [-0.5], "1": [-4]}


def test_rejected_tokens_do_not_split_a_turn(fit):
    def reject(data, _):
        data.batch["response_mask"][:, 1] = 0
        return data, {}

    with mock.patch("verl.trainer.ppo.v1.trainer_base.compute_rollout_correction_and_add_to_batch", reject):
        found = fit("by_turn", SAYS, info={"logprobs": True})
    assert found == EXPECTED | {"4.0ok0": [2, 0, 2, 0, 0, -0.5]}


def test_a_turn_is_shown_what_answered_it(fit):
    assert fit("heard", ["1,2,3", "4"]) == {"1ok2ok3": [2, 0, 0, 2, 0, 0, 2], "4": [-2]}


def test_an_agent_loop_may_pay_for_each_turn(fit):
    fields = [{"env": paid} for paid in ([1, 0, 3], [4, 0], [2], [1])]
    assert fit("paid", SAYS, info={"fields": fields}) == EXPECTED


@pytest.mark.parametrize("rubric", ["by_turn", "own"])
def test_actors_find_the_turns_in_a_mask_that_the_agent_loop_copies(fit, rubric):
    assert fit(rubric, [SAYS[0], SAYS[1], SAYS[3]], *FILTERING, info={"copies_mask": True}) == EXPECTED


def test_refusals(fit):
    with pytest.raises(ConfigError, match=r"`advantage\.turns`.*rewardline_sync"):
        fit("by_turn", SAYS, "trainer.v1.trainer_mode=sync")
    with pytest.raises(ConfigError, match=r"`advantage\.turns`.*adv_estimator=rewardline"):
        fit("by_turn", SAYS, "algorithm.adv_estimator=grpo")
    with pytest.raises(RewardlineError, match="shows a reward actor no mask"):
        fit("summed", SAYS, *FILTERING)


def test_messages_that_do_not_match_the_mask_are_refused(fit):
    fields = [{"completion_messages": [{"role": "assistant", "content": "1"}]}] * 2
    with pytest.raises(RewardlineError, match=r"turns is 1.* mask is 2"):
        fit("by_turn", ["1,2", "3"], info={"fields": fields})


def test_a_judge_sees_the_rows_image(fit, deployment):
    from PIL import Image

    red = Image.new("RGB", (2, 2), "red")
    url = image_part(red)["image_url"]["url"]
    deployment.judge.answer = lambda call: chat(str(int(url in str(call.body) and "Red." in str(call.body))))
    prompt = [
        {"role": "user", "content": [{"type": "image", "image": red}, {"type": "text", "text": "Which?"}]}
    ]
    assert fit("seeing", ["Red.", "No"], raw_prompt=prompt) == {"Red.": [0.5] * 4, "No": [-0.5] * 2}
