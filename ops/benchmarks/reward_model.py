"""Long-prompt groups through `Client` on the CPU, beside transformers on one rollout at a time.

python -m ops.benchmarks.reward_model

On a busy machine set OMP_NUM_THREADS=1, or torch's threads spend their time waiting for each other.
"""

import argparse
import math
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ops.harness.deployment import Deployment, rubric
from ops.harness.hub_models import smollm2_reward_model
from rewardline._gpu_workers.inputs.model_files import quiet_loading

ROLLOUTS = 16
PROMPT_WORDS, RESPONSE_WORDS = 400, 80
TOLERANCE = 1e-3
WORDS = ["the", "train", "leaves", "at", "noon", "and", "so", "we", "add", "two", "more", "hours", "to", "it"]

Group = dict[str, Any]


def random_group(seed: int, prompt_words: int, response_words: int) -> Group:
    chance = random.Random(seed)

    def text(words: float) -> str:
        return " ".join(chance.choices(WORDS, k=round(words)))

    completions = [text(response_words * chance.uniform(0.5, 1.5)) for _ in range(ROLLOUTS)]
    return {"prompt": text(prompt_words), "completions": completions}


def through_client(folder: str, model: Path, groups: list[Group]) -> tuple[list[float], float]:
    config = {
        "models": {"rm": {"path": str(model), "device": "cpu"}},
        "rubrics": {"default": rubric(liked={"type": "reward_model", "model": "rm"})},
    }
    with Deployment(folder, config) as stack:
        client = stack.client()
        client.submit([random_group(-1_000, 10, 4)]).wait()  # starts the workers and loads the model
        started = time.perf_counter()
        results = client.submit(groups).wait()
        seconds = time.perf_counter() - started
    return [math.nan if each is None else each for result in results for each in result.rewards], seconds


@torch.inference_mode()
def one_at_a_time(folder: Path, groups: list[Group]) -> tuple[list[float], float, list[int]]:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    model.config.use_cache = False
    model(**tokenizer("Warm up.", return_tensors="pt"))
    scores, lengths = [], []
    started = time.perf_counter()
    for group in groups:
        for completion in group["completions"]:
            turns = [
                {"role": "user", "content": group["prompt"]},
                {"role": "assistant", "content": completion},
            ]
            tensors = tokenizer.apply_chat_template(turns, return_tensors="pt", return_dict=True)
            scores.append(model(**tensors).logits.item())
            lengths.append(tensors["input_ids"].numel())
    return scores, time.perf_counter() - started, lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=2)
    groups = [random_group(seed, PROMPT_WORDS, RESPONSE_WORDS) for seed in range(parser.parse_args().groups)]
    with tempfile.TemporaryDirectory() as folder, quiet_loading():
        model = smollm2_reward_model(Path(folder) / "model")
        scores, seconds = through_client(folder, model, groups)
        print(f"`Client` took {seconds:.1f} s; now the baseline", flush=True)
        expected, baseline_seconds, lengths = one_at_a_time(model, groups)

    print(f"{len(groups)} x {ROLLOUTS} rollouts, {statistics.mean(lengths):.0f} tokens each on average\n")
    print("| | seconds | rollouts a second | against one at a time |\n|---|---|---|---|")
    for name, taken in [("transformers, one at a time", baseline_seconds), ("through `Client`", seconds)]:
        print(f"| {name} | {taken:.1f} | {len(expected) / taken:.2f} | {baseline_seconds / taken:.1f}x |")
    differences = [abs(ours - theirs) for ours, theirs in zip(scores, expected, strict=True)]
    print(f"\nlargest difference {max(differences):.1e}; standard deviation {statistics.stdev(expected):.2f}")
    if not all(difference <= TOLERANCE for difference in differences):
        raise SystemExit(f"the scores differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
