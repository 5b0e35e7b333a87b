"""Teach SmolLM2-135M-Instruct to answer a sum with one short, correct equation. It runs on one CPU core.

python ops/examples/trl_grpo/train.py FOLDER
"""

import json
import os
import sys
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from rewardline.trainers.trl import reward_functions


def sums() -> Dataset:
    system = {"role": "system", "content": "Be brief."}
    rows = [
        {"prompt": [system, {"role": "user", "content": f"What is {a} + {b}?"}], "answer": a + b}
        for a in range(1, 10)
        for b in range(1, 10)
    ]
    return Dataset.from_list(rows)


def main(folder: Path) -> None:
    os.environ["REWARDLINE_HOME"] = str(folder)
    trainer = GRPOTrainer(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        reward_funcs=reward_functions(Path(__file__).with_name("rewards.yaml"), run="sums"),
        train_dataset=sums(),
        args=GRPOConfig(
            output_dir=str(folder),
            multi_objective_aggregation="normalize_then_sum",  # TRL's name for GDPO
            max_steps=30,
            per_device_train_batch_size=16,
            num_generations=8,
            max_completion_length=16,
            learning_rate=1e-5,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        ),
    )
    trainer.train()
    (folder / "log.json").write_text(json.dumps(trainer.state.log_history))


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("usage: train.py FOLDER, a new folder for the store and the log")
    main(Path(sys.argv[1]).resolve())
