"""Agents under AReaL's own grouping and advantages."""

import asyncio
import logging
from itertools import groupby
from types import SimpleNamespace

import pytest

from rewardline import ConfigError
from rewardline._pipeline.trainers.areal.scoring import scoring
from tests.support import agents
from tests.support import scripted_policy as scripted

pytestmark = pytest.mark.trainers


@pytest.fixture(scope="module")
def arguments():
    with scripted.only_loopback():
        pytest.importorskip("areal.workflow.rlvr", exc_type=ImportError)
        with scripted.stand_ins("swanlab"), scripted.stand_ins("trackio"):
            pytest.importorskip("areal.trainer.ppo.actor", exc_type=ImportError)
        yield pytest.importorskip("areal.api.cli_args")


@pytest.fixture(scope="module")
def deployment(arguments, deploy):
    with deploy("embedded", agents.CONFIG, agents.FUNCTIONS, REWARDLINE_RULE_PROCESSES="1") as deployment:
        deployment.tokenizer = scripted.save_tokenizer(deployment.folder / "model")
        yield deployment
        while scoring.built:
            scoring.built.popitem()[1].adapter.close()


@pytest.fixture
def group(arguments, deployment, request):
    """Runs a group, and returns each row's turn and the advantages that AReaL's actor gives its tokens."""
    from areal.api import ModelResponse, RolloutWorkflow
    from areal.experimental.openai import InteractionWithTokenLogpReward
    from areal.infra.remote_inf_engine import GroupedRolloutWorkflow
    from areal.trainer.ppo.actor import PPOActor

    from rewardline.trainers.areal import TurnWorkflow

    tokenizer = deployment.tokenizer

    class Agent(RolloutWorkflow):
        """Exports as AReaL's OpenAI client does: each call by itself, or all as one row of tensors."""

        def __init__(self, style, episodes):
            self._style, self._episodes = style, iter(episodes)

        async def arun_episode(self, engine, data):
            if (turns := next(self._episodes)) is None:
                return None
            data["messages"].append({"role": "assistant", "content": turns[0]})
            ids, calls, last = tokenizer.encode("Count."), {}, None
            for turn in turns:
                said = tokenizer.encode(turn + scripted.END)
                each = {"output_logprobs": [-1.0] * len(said), "output_versions": [3] * len(said)}
                response = ModelResponse(input_tokens=ids, output_tokens=said, **each)
                last = InteractionWithTokenLogpReward(response, parent=last, chat_template_type=self._style)
                calls[str(len(calls))], ids = last, ids + said + tokenizer.encode(agents.TOOL)
            return calls if self._style == "hf" else last.to_tensor_dict()

    def group(rubric, style="concat", episodes=agents.EPISODES, **options):
        workflow = TurnWorkflow(
            Agent, {"style": style, "episodes": episodes}, tokenizer, rubric=rubric, **options
        )
        grouped = GroupedRolloutWorkflow(workflow, len(episodes), logging.getLogger())
        rows = asyncio.run(grouped.arun_episode(SimpleNamespace(get_version=int), scripted.row("Count.")))
        if rows is None:
            return None
        texts = [
            tokenizer.decode(ids[mask.bool()])
            for ids, mask in zip(rows["input_ids"], rows["loss_mask"], strict=True)
        ]
        config = arguments.PPOActorConfig(backend="fsdp:d1", kl_ctl=0, recompute_logprob=False)
        [rows] = PPOActor(config, engine=None).compute_advantages([rows])
        trained = [
            each[mask.bool()].tolist()
            for each, mask in zip(rows["advantages"], rows["loss_mask"], strict=True)
        ]
        return [
            (text, *(value for value, _ in groupby(own))) for text, own in zip(texts, trained, strict=True)
        ]

    with scripted.variables(deployment, request.node.name):
        yield group


def rows(advantages):
    return [
        ("",) if "junk" in turns else (turn + scripted.END, value)
        for turns, own in zip(agents.EPISODES, advantages, strict=True)
        for turn, value in zip(turns, own, strict=False)
    ]


@pytest.mark.parametrize("style", ["concat", "hf"])
def test_each_turn_is_a_row_with_its_own_advantage(group, style, deployment, request):
    assert group("by_turn", style) == rows(agents.TURN_ADVANTAGES)
    stored = deployment.sql(
        "SELECT prompt, reward FROM rollout_rewards WHERE run = :run ORDER BY position", run=request.node.name
    )
    assert stored == [("Count.", reward) for reward in (4, 4, None, 1)]


def test_a_rubric_without_turn_advantages_gives_every_turn_the_rollouts(group):
    assert group("summed") == rows([[value] * 3 for value in agents.ADVANTAGES])


def test_a_state_is_what_the_turn_was_last_shown(group):
    # The later turns all follow the tool's one answer. Their returns are 3, 3 and 0.
    assert group("by_state") == rows([[2, 2, 2], [2, -1], [0, 0], [-4]])


def test_a_rejected_episode_drops_its_group(group):
    assert group("by_turn", episodes=[["1"], None, ["2"]]) is None


def test_refusals(group, arguments, deployment):
    from rewardline.trainers.areal import Workflow

    with pytest.raises(ConfigError, match="use TurnWorkflow"):
        Workflow(
            arguments.GenerationHyperparameters(), deployment.tokenizer, rubric="by_turn", output="advantage"
        )
    with pytest.raises(ConfigError, match=r"actor\.discount"):
        group("by_turn", actor=arguments.PPOActorConfig(backend="fsdp:d1", discount=0.9))
