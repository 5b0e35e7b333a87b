"""AReaL's own engine, executor, grouping and advantages. Only generation is scripted."""

import asyncio
import json
from types import SimpleNamespace
from unittest import mock

import pytest

from rewardline import ConfigError
from rewardline._pipeline.trainers.areal.scoring import scoring
from tests.support import scripted_policy as scripted

pytestmark = pytest.mark.trainers

WORKFLOW = "rewardline.trainers.areal.Workflow"


@pytest.fixture(scope="module")
def arguments():
    with scripted.only_loopback():
        pytest.importorskip("areal.workflow.rlvr", exc_type=ImportError)
        with scripted.stand_ins("swanlab"), scripted.stand_ins("trackio"):  # dashboards, which no test opens
            pytest.importorskip("areal.trainer.ppo.actor", exc_type=ImportError)
        yield pytest.importorskip("areal.api.cli_args")


@pytest.fixture(scope="module")
def deployment(arguments, deploy):
    with deploy("embedded", scripted.CONFIG, scripted.FUNCTIONS) as deployment:
        deployment.tokenizer = scripted.save_tokenizer(deployment.folder / "model")
        yield deployment
        while scoring.built:
            scoring.built.popitem()[1].adapter.close()


@pytest.fixture
def run(deployment, request):
    with scripted.variables(deployment, request.node.name) as run:
        yield run


@pytest.fixture
def new_engine(arguments, deployment, run):
    from areal.api import ModelResponse
    from areal.infra.remote_inf_engine import RemoteInfEngine
    from areal.infra.workflow_executor import WorkflowExecutor
    from areal.utils import logging, stats_tracker

    class Engine(RemoteInfEngine):
        def __init__(self):
            config = arguments.InferenceEngineConfig(
                backend="sglang:d1",
                consumer_batch_size=2,
                max_head_offpolicyness=100,
                max_concurrent_rollouts=8,
            )
            super().__init__(config, backend=None)
            self.logger, self.policy = logging.getLogger("engine"), scripted.Policy(deployment.tokenizer)
            self.workflow_executor = WorkflowExecutor(config, self)
            self.workflow_executor.initialize(logger=self.logger)
            self.set_version(3)
            engines.append(self)

        async def agenerate(self, request):
            ids = self.policy.continuation(request.input_ids)
            await asyncio.sleep(0.01 * len(ids))
            each = {"output_logprobs": [-1.0] * len(ids), "output_versions": [3] * len(ids)}
            return ModelResponse(input_tokens=request.input_ids, output_tokens=ids, **each)

        def episode(self, prompt, group_size=4, is_eval=False, **options):
            """As AReaL's controller asks a rollout worker for a group: it builds the workflow each time."""
            row = scripted.row(prompt, answer="4", source=prompt)
            task = self.submit(row, WORKFLOW, self.options(**options), group_size=group_size, is_eval=is_eval)
            return self.wait_for_task(task, timeout=120)

        def options(self, **options):
            gconfig = arguments.GenerationHyperparameters(n_samples=4)
            return {"gconfig": gconfig, "tokenizer": str(deployment.folder / "model"), **options}

    engines = []
    stats_tracker.export_all()
    yield Engine
    for engine in engines:
        engine.workflow_executor.destroy()


@pytest.fixture
def engine(new_engine):
    return new_engine()


def advantages(arguments, trajectories):
    from areal.trainer.ppo.actor import PPOActor

    config = arguments.PPOActorConfig(backend="fsdp:d1", kl_ctl=0, recompute_logprob=False)
    return PPOActor(config, engine=None).compute_advantages(trajectories)


def test_rewards_and_components_reach_areal(engine, deployment, run):
    from areal.utils import stats_tracker

    assert engine.episode("mixed")["rewards"].tolist() == [1.5, 0.5, 1.5, 0]
    stats = stats_tracker.export_all()
    assert stats["rollout/reward"] == stats["rollout/rewardline/reward"] == 0.875
    assert (stats["rollout/rewardline/exact/mean"], stats["rollout/rewardline/brief/mean"]) == (0.5, 0.75)
    assert stats["rollout/rewardline/wait_seconds"] > 0
    stored = "SELECT step, prompt, completion FROM rollout_rewards WHERE run = :run ORDER BY position"
    assert deployment.sql(stored, run=run) == [(3, "mixed", text) for text in scripted.SCRIPT["mixed"]]


def test_a_reward_may_take_longer_than_15_seconds(engine):
    assert engine.episode("slow")["rewards"].tolist() == [1.5, 0, 0.5, 0.5]


def test_a_masked_rollout_drops_its_whole_group(engine):
    from areal.utils import stats_tracker

    rows = [scripted.row(prompt, answer="4") for prompt in ("shaky", "mixed")]
    [kept] = engine.rollout_batch(rows, WORKFLOW, engine.options(), group_size=4)
    assert kept["rewards"].tolist() == [1.5, 0.5, 1.5, 0]
    assert stats_tracker.export_all()["rollout/rewardline/masked_rate"] == 1 / 8


def test_our_advantages_pass_through_unchanged(engine, arguments):
    trajectories = [engine.episode(prompt, output="advantage") for prompt in ("mixed", "shaky")]
    assert trajectories[1]["loss_mask"].any(-1).tolist() == [True, False, True, True]
    for prompt, each in zip(("mixed", "shaky"), advantages(arguments, trajectories), strict=True):
        means = (each["advantages"] * each["loss_mask"]).sum(-1) / each["loss_mask"].sum(-1).clamp(min=1)
        assert means.tolist() == pytest.approx(
            [scripted.ADVANTAGES[prompt][t] for t in scripted.SCRIPT[prompt]]
        )


def test_a_rubric_may_need_the_siblings(engine):
    assert engine.episode("shaky", rubric="neutral")["rewards"].tolist() == pytest.approx([1, 1 / 3, 0, 0])


def test_evaluation_has_its_own_split_and_group_size(engine, deployment, run):
    assert engine.episode("mixed", group_size=2, is_eval=True)["rewards"].tolist() == [1.5, 0.5]
    assert (
        deployment.sql("SELECT split FROM rollout_rewards WHERE run = :run", run=run) == [("validation",)] * 2
    )


def test_two_ranks_with_one_task_id_make_two_groups(new_engine, deployment, run):
    for _ in range(2):
        new_engine().episode("mixed")
    assert deployment.sql(
        "SELECT count(DISTINCT group_id) FROM rollout_rewards WHERE run = :run", run=run
    ) == [(2,)]


def test_a_failed_generation_leaves_no_sibling_waiting(engine):
    from areal.infra.remote_inf_engine import GroupedRolloutWorkflow

    from rewardline.trainers.areal import Workflow

    async def generate(request):
        response = await engine.agenerate(request)
        if response.output_len == 3:
            raise ConnectionError
        return response

    async def group():
        grouped = GroupedRolloutWorkflow(Workflow(**engine.options()), 4, engine.logger)
        with pytest.raises(ConnectionError):
            await grouped.arun_episode(
                SimpleNamespace(agenerate=generate, get_version=int), scripted.row("mixed")
            )
        await asyncio.sleep(0)
        return asyncio.all_tasks()

    assert len(asyncio.run(group())) == 1


def test_a_change_of_meaning_is_refused(engine, arguments):
    from areal.infra.rpc.serialization import deserialize_value, serialize_value

    with pytest.raises(ConfigError, match="would become GRPO"):
        engine.episode("mixed", rubric="gdpo")
    actor = arguments.PPOActorConfig(backend="fsdp:d1", adv_norm=arguments.NormConfig())
    actor = deserialize_value(json.loads(json.dumps(serialize_value(actor))))  # as it reaches a worker
    with pytest.raises(ConfigError, match=r"actor\.adv_norm"):
        engine.episode("mixed", output="advantage", actor=actor)


@pytest.mark.parametrize(
    ("options", "failures", "cause"),
    [
        ({"rollouts_in_a_step": 4}, 3, "the checker is down"),
        ({"rubric_field": "source", "rubric": {"mixed": "default"}}, 1, "no rubric is for `source` 'dead'"),
    ],
)
def test_an_error_that_areal_would_swallow_stops_the_trainer(engine, arguments, options, failures, cause):
    good = engine.episode("mixed", **options)
    assert [engine.episode("dead", **options) for _ in range(failures)] == [None] * failures
    with mock.patch("rewardline._pipeline.trainers.areal.workflow._log") as log:
        last = engine.episode("mixed", **options)
    assert cause in str(log.error.call_args.args[1])
    for batch in ([last], [good, last], [last, good]):
        with pytest.raises((KeyError, ValueError), match="rewards"):
            advantages(arguments, batch)
