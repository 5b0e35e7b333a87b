"""verl's trainer, agent loop worker and reward workers, with a scripted policy that learns nothing."""

import re
from types import SimpleNamespace
from unittest import mock

import transfer_queue as tq
from hydra import compose, initialize_config_dir
from verl.experimental.agent_loop.agent_loop import AgentLoopMetrics, AgentLoopOutput, register
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.trainer.ppo.v1 import AgentLoopManagerTQ, AgentLoopWorkerTQ, get_trainer_cls, trainer_base
from verl.utils.dataset.rl_dataset import collate_fn

import rewardline.trainers.verl_modes  # noqa: F401
from tests.support import agents
from tests.support.shared import CHECKOUT

EXAMPLE = CHECKOUT / "ops" / "examples" / "verl_fapo"
DROPPED = "(generation fails)"


def configured(*overrides):
    """The shipped FAPO file, over verl's defaults."""
    with initialize_config_dir(str(EXAMPLE), version_base=None):
        return compose("fapo", list(overrides))


def row(*says, source="math", **columns):
    """A row as verl's dataset gives it. The policy's rollouts are `says`; `|` parts a session's outputs,
    and `,` an output's turns."""
    return {
        "raw_prompt": [{"role": "user", "content": "What is 2 + 2?"}],
        "data_source": source,
        "reward_model": {"ground_truth": "4"},
        "extra_info": {"says": list(says)},
        "index": 0,
        **columns,
    }


@register("scripted")
class Policy:
    def __init__(self, tokenizer, **_):
        self._tokenizer = tokenizer

    async def run(self, sampling_params, session_id, extra_info, **_):
        if (said := extra_info["says"][session_id]) == DROPPED:
            raise RuntimeError(DROPPED)
        outputs = [agents.tokens(self._tokenizer, re.split(r",(?! )", text)) for text in said.split("|")]
        own = extra_info["fields"][session_id] if "fields" in extra_info else {}
        return [
            AgentLoopOutput(
                prompt_ids=[0, 5],
                response_ids=ids,
                response_mask=mask,
                response_logprobs=[-1.0] * len(ids) if extra_info.get("logprobs") else None,
                num_turns=2 if all(mask) else 4,
                metrics=AgentLoopMetrics(),
                extra_fields={"tool_rewards": [], "min_global_steps": 0, "max_global_steps": 0}
                | own
                | ({"response_mask": mask} if extra_info.get("copies_mask") else {}),
            )
            for ids, mask in outputs
        ]


def fit(actor, config, train, validation=(), gpu=None):
    """Runs verl's `fit`. Each step's rows are `train`.

    `advantages` has a dict for each step, from the text of a rollout to its advantage. `by_token` has the
    last step's for each token, and `logged` what verl's logger was given.
    The list `gpu` is told when the rollout engines free the GPU, and take it.
    """
    config.actor_rollout_ref.rollout.agent.default_agent_loop = "scripted"
    config.trainer.val_before_train, config.trainer.test_freq = bool(validation), -1
    config.data.train_batch_size = len(train)
    trainer = get_trainer_cls(config.trainer.v1.trainer_mode)(config=config)
    seen, gpu = SimpleNamespace(advantages=[], by_token={}, padding=[], logged={}), [] if gpu is None else gpu

    def update_actor(batch, metrics):
        data = tq.kv_batch_get(batch.keys, "train", select_fields=["responses", "advantages"])
        rows = list(zip(batch.tags, data["responses"], data["advantages"], strict=True))
        seen.padding += [float(each[0]) for tag, _, each in rows if tag.get("is_padding")]
        real = [(ids, each) for tag, ids, each in rows if not tag.get("is_padding")]
        seen.by_token = {trainer.tokenizer.decode(ids): each.tolist() for ids, each in real}
        assert all(len(ids) == len(each) for ids, each in real)
        assert all(agents.TOOL in text or len(set(each)) == 1 for text, each in seen.by_token.items())
        seen.advantages.append({trainer.tokenizer.decode(ids): float(each[0]) for ids, each in real})
        return batch

    # In place of `_setup`, which needs GPUs.
    trainer._init_tokenizer()
    trainer._init_dump_executor()
    trainer.global_steps, trainer.steps_per_epoch = 0, 1
    trainer.total_training_steps = config.trainer.total_training_steps or 1
    one_by_one = config.trainer.v1.trainer_mode != "sync" or config.algorithm.filter_groups.enable
    config.data.gen_batch_size = 1 if one_by_one else len(train)
    trainer.train_dataloader = Loader([[each] for each in train] if one_by_one else [train])
    trainer.val_dataloader, trainer.train_dataloader_it = Loader([validation]), None
    trainer.replay_buffer.poll_interval = 0.02
    trainer.checkpoint_manager = mock.Mock(
        sleep_replicas=lambda: gpu.append("free"), update_weights=lambda *_: gpu.append("taken")
    )
    trainer.actor_rollout_wg = SimpleNamespace(_dispatch_info={"actor": [0, 1]})
    rewarders = [actor(RewardLoopWorker, config) for _ in range(3)]
    trainer.reward_loop_manager = SimpleNamespace(reward_loop_worker_handles=rewarders)
    trainer._compute_old_log_prob = lambda batch, metrics: batch
    trainer._update_actor, trainer._compute_metrics = update_actor, mock.Mock()
    trainer.on_init_end()

    manager = object.__new__(AgentLoopManagerTQ)
    worker = AgentLoopWorkerTQ.__ray_actor_class__
    manager.agent_loop_workers = [actor(worker, config, None, None, trainer.get_reward_handles())]
    logger = mock.Mock(log=lambda data, step: seen.logged.update(data))
    with mock.patch.object(trainer_base, "Tracking", return_value=logger):
        trainer.fit(manager)
    return seen


class Loader(list):
    def __iter__(self):
        return (collate_fn(rows) for rows in super().__iter__())
