"""TRL's real trainers around a tiny model that says what it is told. As a script, one of several ranks."""

import asyncio
import functools
import gc
import json
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from tests.support.models import TURNS_TEMPLATE, byte_tokenizer

SUMS = [{"prompt": "2+2?", "answer": "4"}, {"prompt": "1+3?", "answer": "4"}]


@functools.cache
def import_trl():
    gc.disable()
    try:
        import huggingface_hub.constants
        import trl.trainer.grpo_trainer
    finally:
        gc.freeze()  # every `train` collects garbage, and would walk all that was imported
        gc.enable()
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # every new trainer reports itself
    return trl


def make_trainer(
    functions, says, rows=SUMS, kind="GRPO", eval_rows=None, rollout_func=None, trainer_class=None, **settings
):
    """Each generation's completions, over all processes, are `says`, repeated as need be."""
    trl = import_trl()
    import torch
    from datasets import Dataset
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = byte_tokenizer(chat_template=TURNS_TEMPLATE)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes))

    def generate(input_ids, **_):
        start = int(os.environ.get("RANK", 0)) * len(input_ids)
        texts = [says[at % len(says)] + tokenizer.eos_token for at in range(start, start + len(input_ids))]
        said = tokenizer(texts, add_special_tokens=False, padding=True, padding_side="right")
        return torch.cat([input_ids, torch.tensor(said["input_ids"])], dim=1)

    model.generate = generate
    defaults = {
        "output_dir": tempfile.gettempdir(),  # nothing is saved
        "max_steps": 1,
        "num_generations": 4,
        "per_device_train_batch_size": 8,
        "shuffle_dataset": False,
        "beta": 0.0,
        "use_cpu": True,
        "bf16": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    return (trainer_class or getattr(trl, f"{kind}Trainer"))(
        model=model,
        processing_class=tokenizer,
        reward_funcs=functions,
        train_dataset=Dataset.from_list(rows),
        eval_dataset=eval_rows and Dataset.from_list(eval_rows),
        args=getattr(trl, f"{kind}Config")(**defaults | settings),
        **({"rollout_func": rollout_func} if rollout_func else {}),
    )


def advantages_of(trainer):
    """What the latest generation was trained on, over all processes."""
    return list(trainer._logs["advantages"])


def scored_by_async_loop(functions, says):
    """One group's rewards, by the code of AsyncGRPOTrainer's rollout process. The rest of it needs vLLM."""
    import_trl()
    import numpy as np
    import pytest

    loop_class = pytest.importorskip("trl.trainer.async_grpo_trainer").AsyncRolloutLoop
    functions = functions if isinstance(functions, list) else [functions]
    names = [each.__name__ for each in functions]
    loop = SimpleNamespace(reward_funcs=functions, reward_func_names=names, _env_reward_types=[])
    group = SimpleNamespace(
        prompts=[[{"role": "user", "content": "2+2?"}]] * len(says),
        completions=[[{"role": "assistant", "content": text}] for text in says],
        completions_ids=[[1]] * len(says),
        reward_kwargs={"answer": ["4"] * len(says)},
        rollout_rewards=[None] * len(says),
    )
    columns = asyncio.run(loop_class._calculate_rewards(loop, group)).T
    return [None if np.isnan(each).all() else np.nansum(each) for each in columns]


def be_a_rank(jobs):
    """Train once for each job, and write what came of it to `rank-N.json`."""
    from rewardline import RewardlineError
    from rewardline.trainers import trl

    found = []
    for job in jobs:
        trainer = make_trainer(getattr(trl, job["make"])("rewards.yaml", **job["options"]), **job["trainer"])
        try:
            trainer.train()
            found.append({"advantages": advantages_of(trainer), "log": trainer.state.log_history[0]})
        except RewardlineError as error:
            found.append({"error": f"{type(error).__name__}: {error}"})
    Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    be_a_rank(json.loads(sys.argv[1]))
