"""ROLL's own scheduler, rollout loop and reward processing. Generation is scripted, and there is no Ray.

`Worker.__init__` and `download_model` connect to a public address, so neither may run here.
"""

import asyncio
import copy
import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest

from rewardline import ConfigError, InputError
from rewardline._pipeline.trainers import RewardsDown
from tests.support import scripted_policy as scripted
from tests.support.shared import CHECKOUT

pytestmark = pytest.mark.trainers

LOOP = "rewardline.trainers.roll.RolloutLoop"


@pytest.fixture(scope="module")
def scheduling(tmp_path_factory):
    logs = str(tmp_path_factory.mktemp("roll-logs"))
    with mock.patch.dict(os.environ, ROLL_LOG_DIR=logs), scripted.only_loopback():
        yield pytest.importorskip("roll.distributed.scheduler.generate_scheduler", exc_type=ImportError)


@pytest.fixture(scope="module")
def deployment(scheduling, deploy):
    with deploy("embedded", scripted.CONFIG, scripted.FUNCTIONS) as deployment:
        deployment.tokenizer = scripted.save_tokenizer(deployment.folder / "model")
        deployment.client()
        yield deployment


@pytest.fixture
def run(deployment, request):
    with scripted.variables(deployment, request.node.name) as run:
        yield run


class Router:
    """Stands in for the inference servers, and for ROLL's router to them."""

    def __init__(self, tokenizer):
        self._tokenizer, self._policy = tokenizer, scripted.Policy(tokenizer)

    async def generate_request(self, req, **_):
        count = req.meta_info["generation_config"]["num_return_sequences"]
        ids = [self._policy.continuation(req.batch["input_ids"][0]) for _ in range(count)]
        ends = {"eos_token_id": [self._tokenizer.eos_token_id], "pad_token_id": self._tokenizer.pad_token_id}
        return type(req)(meta_info={"output_token_ids": ids, "finish_reasons": ["stop"] * count, **ends})


@pytest.fixture
def pipeline(scheduling, deployment, run, monkeypatch):
    from roll.configs import ModelArguments
    from roll.datasets.collator import DataCollatorWithPaddingForPaddedKeys
    from roll.distributed.scheduler.protocol import DataProto
    from roll.pipeline.rlvr.rlvr_config import RewardConfig, RLVRConfig
    from roll.utils.import_utils import safe_import_class

    manager = mock.AsyncMock(size=lambda: 0, suspend=lambda: None, resume=lambda: None)
    routers = mock.Mock(
        return_value=manager, create_client=mock.AsyncMock(return_value=Router(deployment.tokenizer))
    )
    monkeypatch.setattr(scheduling, "RouterManager", routers)
    monkeypatch.setattr("roll.models.model_providers.download_model", lambda folder: folder)
    monkeypatch.setattr(DataProto, "to_remote", lambda batch: batch)
    workers = []

    class Pipeline:
        def __init__(self, **settings):
            self.reward = RewardConfig(
                worker_cls="rewardline.trainers.roll.RewardWorker",
                model_args=ModelArguments(model_name_or_path=str(deployment.folder / "model")),
                world_size=2,
            )
            # Without __post_init__, which wants GPUs and makes folders.
            with mock.patch.object(RLVRConfig, "__post_init__"):
                sizes = {"prompt_length": 24, "sequence_length": 40, "val_sequence_length": 40}
                self.config = RLVRConfig(rewards={"math": self.reward}, adv_estimator="reinforce", **sizes)
            vars(self.config).update(rollout_batch_size=2, num_return_sequences_in_group=4, **settings)
            self.config.actor_infer.generating_args = SimpleNamespace(num_return_sequences=4)
            self.workers = [self._worker() for _ in range(2)]

        def _worker(self):
            workers.append(worker := object.__new__(safe_import_class(self.reward.worker_cls)))
            worker.worker_config = self.reward
            worker.initialize(pipeline_config=self.config)

            async def remote(data):
                return copy.deepcopy(await worker.compute_rewards(copy.deepcopy(data)))

            return SimpleNamespace(compute_rewards=SimpleNamespace(remote=remote))

        def batch(self, *prompts, size=None, is_val=False, step=5):
            return asyncio.run(self._batch(prompts, size or len(prompts), is_val, step))

        async def _batch(self, prompts, size, is_val, step):
            scheduler = scheduling.DynamicSamplingScheduler(
                self.config,
                actor_cluster=SimpleNamespace(worker_config=self.reward),
                reward_clusters={"math": SimpleNamespace(workers=self.workers)},
                dataset=[self._row(prompt) for prompt in prompts],
                collect_fn_cls=DataCollatorWithPaddingForPaddedKeys,
                collect_fn_kwargs={"max_length": 24, "padding": "max_length"},
                is_val=is_val,
            )
            scheduler.dataset_iter = iter(range(len(prompts)))
            await scheduler.initialize()
            # As RLVRPipeline's `val` and `run` begin them.
            meta = {"is_offload_states": False} if is_val else {"collect_unfinished": False}
            meta.update(global_step=step, generation_config={"num_return_sequences": 4})
            batch = await scheduler.get_batch(DataProto(meta_info=meta), global_step=step, batch_size=size)
            await scheduler.shutdown()
            return batch

        def _row(self, prompt):
            messages = scripted.row(prompt)["messages"]
            tokens = deployment.tokenizer.apply_chat_template(messages, return_dict=True)
            return {
                **tokens,
                "messages": json.dumps(messages),
                "ground_truth": "4",
                "tag": prompt,
                "domain": "math",
            }

    yield Pipeline
    for worker in workers:
        if "_scoring" in vars(worker):
            worker._scoring.adapter.close()


def rollouts(deployment, batch):
    texts = deployment.tokenizer.batch_decode(batch.batch["responses"], skip_special_tokens=True)
    return list(zip(batch.non_tensor_batch["tag"], texts, strict=True))


def test_the_example_is_a_config_of_rolls_that_scores_its_rows(scheduling, deploy, tmp_path, monkeypatch):
    import numpy as np
    from roll.distributed.scheduler.protocol import DataProto
    from roll.utils.import_utils import safe_import_class

    from ops.examples.roll.train import read_config

    def lines(path):
        return [json.loads(line) for line in (CHECKOUT / "ops/examples" / path).read_text().splitlines()]

    tokenizer = scripted.save_tokenizer(tmp_path / "model")
    monkeypatch.setattr("roll.models.model_providers.download_model", lambda folder: folder)
    monkeypatch.chdir(tmp_path)
    with deploy("embedded", {}) as deployment, mock.patch.dict(os.environ, deployment.env):
        config = read_config([f"pretrain={tmp_path / 'model'}"])
        reward = config.rewards["mixed"]
        os.environ.update(reward.system_envs)
        worker = object.__new__(safe_import_class(reward.worker_cls))
        worker.worker_config = reward
        worker.initialize(pipeline_config=config)
        for row, group in zip(lines("roll/train.jsonl"), lines("mixed/groups.jsonl"), strict=True):
            texts = {"prompts": ["p"] * 2, "responses": group["completions"]}
            tokens = {
                key: tokenizer(each, padding=True, return_tensors="pt").input_ids
                for key, each in texts.items()
            }
            data = DataProto.from_dict(
                tokens, {key: np.array([each] * 2, object) for key, each in row.items()}
            )
            assert config.tag_2_domain[row["tag"]] == "mixed"
            assert asyncio.run(worker.compute_rewards(data)).batch["scores"].tolist() == [1, 0], row
        worker._scoring.adapter.close()


def test_ray_serves_it_as_an_async_worker(scheduling):
    import ray
    from roll.distributed.executor.cluster import has_async_methods

    from rewardline.trainers.roll import RewardWorker

    actor = ray.remote(RewardWorker).__ray_metadata__.modified_class
    assert has_async_methods(ray.cloudpickle.loads(ray.cloudpickle.dumps(actor)))


@pytest.mark.parametrize(("expand", "groups"), [(False, 2), (True, 8)])
def test_rolls_own_loop_gets_rewards(pipeline, deployment, run, monkeypatch, expand, groups):
    monkeypatch.setenv("REWARDLINE_RUBRIC", "numbers")
    batch = pipeline(is_num_return_sequences_expand=expand).batch("mixed", "shaky")
    expected = [scripted.REWARDS.get(text, -1) for _, text in rollouts(deployment, batch)]
    assert batch.batch["response_level_rewards"].tolist() == batch.batch["scores"].tolist() == expected
    assert batch.meta_info["metrics"]["scheduler/math/rewardline/exact/failure_rate/mean"] == 1 / 8
    stored = (
        "SELECT step, split, count(DISTINCT group_id) FROM rollout_rewards WHERE run = :run GROUP BY 1, 2"
    )
    assert deployment.sql(stored, run=run) == [(5, "train", groups)]
    seen = "SELECT DISTINCT prompt, length FROM rollout_rewards WHERE run = :run AND completion = '66'"
    assert deployment.sql(seen, run=run) == [("mixed", 3)]


@pytest.mark.parametrize("expand", [False, True])
def test_our_loop_drops_a_group_with_a_masked_rollout(pipeline, deployment, expand):
    trainer = pipeline(user_defined_rollout_loop_cls=LOOP, is_num_return_sequences_expand=expand)
    batch = trainer.batch("shaky", "mixed", size=1)
    assert rollouts(deployment, batch) == [("mixed", text) for text in scripted.SCRIPT["mixed"]]
    assert batch.batch["response_level_rewards"].tolist() == [1.5, 0.5, 1.5, 0]
    assert len(set(batch.non_tensor_batch["rollout_id"])) == 4
    assert batch.meta_info["metrics"]["scheduler/math/rewardline/masked_rate/mean"] == 1 / 8


def test_our_advantages_pass_through_unchanged(pipeline, deployment, monkeypatch):
    from roll.utils.functionals import compute_advantage, expand_to_token_level, reward_postprocess

    monkeypatch.setenv("REWARDLINE_OUTPUT", "advantage")
    trainer = pipeline(user_defined_rollout_loop_cls=LOOP, is_num_return_sequences_expand=True)
    batch, _ = reward_postprocess(trainer.batch("mixed", "shaky"), trainer.config, {})
    batch.batch["token_level_rewards"] = expand_to_token_level(batch)
    mask = batch.batch["response_mask"][:, 1:]
    batch = compute_advantage(batch, gamma=1, lambd=1, adv_estimator="reinforce", response_mask=mask)
    expected = [scripted.ADVANTAGES[prompt][text] for prompt, text in rollouts(deployment, batch)]
    assert (batch.batch["advantages"].sum(-1) / mask.sum(-1)).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("settings", [{}, {"user_defined_rollout_loop_cls": LOOP}])
def test_validation_has_its_own_split(pipeline, deployment, run, monkeypatch, settings):
    monkeypatch.setenv("REWARDLINE_RUBRIC", "default" if settings else "numbers")
    batch = pipeline(**settings).batch("shaky", is_val=True)
    assert batch.batch["scores"].isnan().tolist() == [False, bool(settings), False, False]
    assert deployment.sql("SELECT DISTINCT split FROM rollout_rewards WHERE run = :run", run=run) == [
        ("validation",)
    ]


@pytest.mark.parametrize(
    ("variables", "settings", "cause"),
    [
        ({}, {}, "RolloutLoop` has no mask"),
        ({"RUBRIC": "gdpo"}, {"user_defined_rollout_loop_cls": LOOP}, "would become GRPO"),
        ({"OUTPUT": "advantage"}, {"is_num_return_sequences_expand": True}, "does not say which they are"),
        ({"OUTPUT": "advantage", "RUBRIC": "numbers"}, {"adv_estimator": "grpo"}, "choose reinforce"),
        ({"OUTPUT": "advantage", "RUBRIC": "numbers"}, {"whiten_advantages": True}, "whiten_advantages"),
    ],
)
def test_initialize_refuses_a_change_of_meaning(pipeline, monkeypatch, variables, settings, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"REWARDLINE_{name}", value)
    with pytest.raises(ConfigError, match=cause):
        pipeline(**settings)


def test_a_row_without_a_rubric_is_an_error(pipeline, deployment, monkeypatch):
    config = deployment.folder / "by_tag.yaml"
    config.write_text(
        json.dumps(scripted.CONFIG | {"rubrics": {"mixed": scripted.CONFIG["rubrics"]["numbers"]}})
    )
    monkeypatch.setenv("REWARDLINE_CONFIG", str(config))
    monkeypatch.setenv("REWARDLINE_RUBRIC_FIELD", "tag")
    assert pipeline().batch("mixed").batch["scores"].tolist() == [1.5, 0.5, 1.5, 0]
    with pytest.raises(InputError, match="no rubric is for `tag` 'flat'"):
        pipeline().batch("flat")


def test_a_step_that_drops_every_group_ends_in_an_error(pipeline):
    with pytest.raises(RewardsDown, match="the checker is down"):
        pipeline(user_defined_rollout_loop_cls=LOOP).batch("dead", "shaky", size=1)
