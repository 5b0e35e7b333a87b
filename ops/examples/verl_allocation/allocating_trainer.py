"""verl's trainer mode `allocating`: each prompt gets the rollouts that its history calls for.

`rollout.n` becomes the mean, so a step costs as many rollouts as before. allocation.yaml says how to run it.
"""

from typing import Any

from verl.trainer.ppo.v1 import get_trainer_cls, register_trainer
from verl.utils.tensordict_utils import assign_non_tensor_stack, get

import rewardline.trainers.verl_modes  # noqa: F401  (it registers rewardline_sync)
from rewardline import Client


class AllocatingTrainer(get_trainer_cls("rewardline_sync")):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        ours = config.rewardline
        self._history = Client(ours.get("config"), run=ours.run, url=ours.get("url"))

    def fit(self, agent_loop_manager: Any) -> Any:
        with self._history:
            return super().fit(agent_loop_manager)

    def _next_train_batch(self, num_prompts: int | None = None) -> Any:
        batch = super()._next_train_batch(num_prompts)
        # As RewardManager records them: by the dataset's `prompt_id`, or else by the messages.
        ids = get(batch, "prompt_id", default=[None] * len(batch))
        prompts = [
            {"prompt": messages} if name is None else {"prompt_id": name}
            for name, messages in zip(ids, get(batch, "raw_prompt"), strict=True)
        ]
        budget = len(batch) * self.config.actor_rollout_ref.rollout.n
        counts = self._history.allocate(prompts, budget, **self.config.allocation)
        assign_non_tensor_stack(batch, "__rollout_n__", counts)
        return batch


register_trainer("allocating")(AllocatingTrainer)
