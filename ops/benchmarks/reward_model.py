"""Long-prompt groups through `Client` on the CPU, beside transformers and vLLM.

python -m ops.benchmarks.reward_model [--vllm-python PATH]

On a busy machine set OMP_NUM_THREADS=1, or torch's threads spend their time waiting for each other.
"""

import argparse
import math
import os
import random
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ops.harness.deployment import Deployment, rubric
from ops.harness.hub_models import smollm2_reward_model
from rewardline._gpu_workers.inputs.model_files import quiet_loading
from rewardline._gpu_workers.vllm_engine.classify_api import classify_url, read_logits
from rewardline._gpu_workers.vllm_engine.server import VllmServer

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


WARM_UP = random_group(-1_000, 10, 4)


def through_client(folder: str, model: Path, groups: list[Group]) -> tuple[list[float], float]:
    config = {
        "models": {"rm": {"path": str(model), "device": "cpu"}},
        "rubrics": {"default": rubric(liked={"type": "reward_model", "model": "rm"})},
    }
    with Deployment(folder, config) as stack:
        client = stack.client()
        client.submit([WARM_UP]).wait()  # starts the workers and loads the model
        started = time.perf_counter()
        results = client.submit(groups).wait()
        seconds = time.perf_counter() - started
    return [math.nan if each is None else each for result in results for each in result.rewards], seconds


def token_ids(tokenizer: Any, groups: list[Group]) -> list[list[int]]:
    chats = [
        [{"role": "user", "content": group["prompt"]}, {"role": "assistant", "content": completion}]
        for group in groups
        for completion in group["completions"]
    ]
    return list(tokenizer.apply_chat_template(chats, return_dict=True)["input_ids"])


@torch.inference_mode()
def one_at_a_time(folder: Path, inputs: list[list[int]]) -> tuple[list[float], float]:
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    model.config.use_cache = False
    model(torch.tensor([inputs[0][:16]]))
    started = time.perf_counter()
    scores = [model(torch.tensor([ids])).logits.item() for ids in inputs]
    return scores, time.perf_counter() - started


def through_vllm(
    python: str, folder: Path, warm_up: list[list[int]], inputs: list[list[int]]
) -> tuple[list[float], float]:
    """Its own server with nothing of ours in between, on as many threads as torch has here."""
    os.environ.update(
        VLLM_CPU_KVCACHE_SPACE="1",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        OMP_NUM_THREADS=str(torch.get_num_threads()),
    )
    arguments = ["--enable-prefix-caching", "--enforce-eager", "--max-num-batched-tokens=2048"]
    server = VllmServer(
        str(folder),
        task="score",
        served_name="rm",
        python=python,
        dtype="float32",
        max_length=1024,
        args=arguments,
    )

    def classify(ids: list[list[int]]) -> list[float]:
        body = {"model": "rm", "input": ids, "use_activation": False, "add_special_tokens": False}
        reply = httpx.post(classify_url(server.local_url()), json=body, timeout=None, trust_env=False)
        return [logit for [logit] in read_logits("vllm", reply.json(), len(ids))]

    try:
        server.start()
        classify(warm_up)
        started = time.perf_counter()
        scores = classify(inputs)
        seconds = time.perf_counter() - started
        metrics = httpx.get(server.local_url().removesuffix("/v1") + "/metrics", trust_env=False).text
    finally:
        server.stop()
    hits = float(re.findall(r"^vllm:prefix_cache_hits_total\S* (\S+)", metrics, re.MULTILINE)[0])
    print(f"vLLM found {hits:,.0f} of {sum(map(len, inputs)):,} tokens in its prefix cache", flush=True)
    return scores, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=2)
    parser.add_argument("--vllm-python", help="a Python with vLLM's CPU build")
    options = parser.parse_args()
    groups = [random_group(seed, PROMPT_WORDS, RESPONSE_WORDS) for seed in range(options.groups)]
    with tempfile.TemporaryDirectory() as folder, quiet_loading():
        model = smollm2_reward_model(Path(folder) / "model")
        tokenizer = AutoTokenizer.from_pretrained(model)
        inputs = token_ids(tokenizer, groups)
        expected, baseline = one_at_a_time(model, inputs)
        runs = {"transformers, one at a time": (expected, baseline)}
        if options.vllm_python:
            runs["vLLM"] = through_vllm(options.vllm_python, model, token_ids(tokenizer, [WARM_UP]), inputs)
        runs["through `Client`"] = through_client(folder, model, groups)

    print(
        f"{len(groups)} x {ROLLOUTS} rollouts, {statistics.mean(map(len, inputs)):.0f} tokens each on average"
    )
    print(f"{torch.get_num_threads()} threads; the scores' std is {statistics.stdev(expected):.2f}\n")
    print("| | seconds | rollouts a second | speed-up | largest difference |\n|---|---|---|---|---|")
    for name, (scores, seconds) in runs.items():
        differences = [abs(ours - theirs) for ours, theirs in zip(scores, expected, strict=True)]
        rates = f"{len(scores) / seconds:.2f} | {baseline / seconds:.1f}x"
        print(f"| {name} | {seconds:.1f} | {rates} | {max(differences):.1e} |")
        if not all(difference <= TOLERANCE for difference in differences):
            raise SystemExit(f"the scores differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
