"""A simulation: the gradient variance of each predictor's allocation, as a share of uniform allocation's.

python -m ops.benchmarks.allocation_variance GROUPS.jsonl [--seeds N] [--batch N] [--objective O]

Each line of the file has a `prompt`, and `labels` that say which of its completions are right. No model is
trained: a rollout is a coin that falls by its prompt's success rate.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rewardline._pipeline.allocation.checks import Floats
from rewardline._pipeline.allocation.encoder import DEFAULT_MODEL, embed
from rewardline._pipeline.allocation.history import History, Query
from rewardline._pipeline.allocation.planning import plan
from rewardline._pipeline.allocation.rates import Counts
from rewardline._pipeline.allocation.request import checked_prompts, checked_request
from rewardline._pipeline.allocation.solver import OBJECTIVES
from rewardline._pipeline.files.reader import read_group_file
from rewardline.allocation import GaussianProcess, allocate

BATCH, EACH, LOWER, UPPER, EPOCHS = 200, 8, 4, 32, 6

World = Callable[[Floats, np.random.Generator], Iterator[Floats]]
"""From the labels, the true success rates at each epoch."""


def as_labelled(labels: Floats, random: np.random.Generator) -> Iterator[Floats]:
    while True:
        yield labels.mean(axis=1)


def learning(labels: Floats, random: np.random.Generator) -> Iterator[Floats]:
    """Drawn from what the labels allow. Each logit then rises by 0.3 an epoch, give or take 0.5."""
    rates = random.beta(labels.sum(axis=1) + 0.5, (1 - labels).sum(axis=1) + 0.5).clip(1e-6, 1 - 1e-6)
    logits = np.log(rates / (1 - rates))
    while True:
        yield 1 / (1 + np.exp(-logits))
        logits = logits + random.normal(0.3, 0.5, len(logits))


def all_alike(labels: Floats, random: np.random.Generator) -> Iterator[Floats]:
    """Nothing can be gained here, so it shows what following noise costs."""
    while True:
        yield np.full(len(labels), labels.mean())


def sorted_by_topic(labels: Floats, vectors: Floats) -> Floats:
    """The same labels, dealt out along the embeddings' first principal component."""
    topic = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)[0][:, 0]
    dealt: Floats = labels[labels.mean(axis=1).argsort()][topic.argsort().argsort()]
    return dealt


class Allocator(Protocol):
    def allocate(self, prompts: Any, truth: Floats) -> list[int]: ...

    def observe(self, prompts: Any, successes: Any, rollouts: Any) -> None: ...


class Ours:
    """What `client.allocate` runs, on a history in memory."""

    def __init__(self, objective: str, embeddings: Floats | None = None) -> None:
        self._objective, self._embeddings = (
            objective,
            None if embeddings is None else dict(enumerate(embeddings)),
        )
        self._visits: dict[str, list[Counts]] = defaultdict(list)

    def allocate(self, prompts: Any, truth: Floats) -> list[int]:
        limits = EACH * len(prompts), LOWER, UPPER
        options = "correct", self._objective, None, None, self._embeddings
        return plan("run", checked_request(checked_prompts(prompts), *limits, *options), self._read).rollouts

    def observe(self, prompts: Any, successes: Any, rollouts: Any) -> None:
        for prompt, won, tried in zip(prompts, successes, rollouts, strict=True):
            self._visits[str(prompt)].insert(0, Counts(won, tried))

    def _read(self, query: Query) -> History:
        wanted = (
            self._visits if query.neighbours else [each for each in query.prompt_ids if each in self._visits]
        )
        return History({each: self._visits[each] for each in wanted})


class Process:
    def __init__(self, objective: str, embeddings: Floats, **settings: float) -> None:
        self._objective, self._process = objective, GaussianProcess(embeddings, **settings)

    def allocate(self, prompts: Any, truth: Floats) -> list[int]:
        return allocate(self._process.predict()[prompts], EACH * len(prompts), LOWER, UPPER, self._objective)

    def observe(self, prompts: Any, successes: Any, rollouts: Any) -> None:
        self._process.observe(prompts, successes, rollouts)


class Oracle:
    def __init__(self, objective: str) -> None:
        self._objective = objective

    def allocate(self, prompts: Any, truth: Floats) -> list[int]:
        return allocate(truth, EACH * len(prompts), LOWER, UPPER, self._objective)

    def observe(self, prompts: Any, successes: Any, rollouts: Any) -> None:
        """It has nothing to learn."""


def simulate(
    allocator: Allocator, world: World, labels: Floats, objective: str, seed: int, batch: int = BATCH
) -> Floats:
    """For each epoch, the variance over that of uniform allocation."""
    of_world, of_order, of_coins = np.random.default_rng(seed).spawn(3)
    f, ratios = np.vectorize(OBJECTIVES[objective].f), []
    for _, rates in zip(range(EPOCHS), world(labels, of_world), strict=False):
        variance = 0.0
        for prompts in np.array_split(of_order.permutation(len(rates)), -(-len(rates) // batch)):
            p = rates[prompts]
            counts = allocator.allocate(prompts, p)
            allocator.observe(prompts, of_coins.binomial(counts, p), counts)
            variance += (p * (1 - p)) @ f(counts)
        ratios.append(variance / (rates @ (1 - rates) * f(EACH)))
    return np.array(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--objective", choices=list(OBJECTIVES), default="rloo")
    parser.add_argument("--cache", type=Path, help="a .npy file that keeps the prompts' embeddings")
    given = parser.parse_args()
    rows, objective = [row for _, row in read_group_file(given.groups)], given.objective
    labels = np.array([row["labels"] for row in rows], dtype=float)
    if given.cache and given.cache.exists():
        vectors = np.load(given.cache)
    else:
        vectors = embed(DEFAULT_MODEL, [row["prompt"] for row in rows])
        if given.cache:
            np.save(given.cache, vectors)
    allocators: dict[str, Callable[[], Allocator]] = {
        "counts (the default)": lambda: Ours(objective),
        "gp": lambda: Ours(objective, vectors),
        "GaussianProcess, its defaults": lambda: Process(objective, vectors),
        "GaussianProcess, VIP's settings": lambda: Process(objective, vectors, prior_mean=-5, smoothing=0),
        "the true rates": lambda: Oracle(objective),
    }
    print(
        f"| rates | predictor | epoch 1 | epoch 2 | epochs 2 to {EPOCHS} | share of the gain | worst epoch |"
    )
    print("|---" * 7 + "|")
    scenarios = {
        "as labelled": (as_labelled, labels),
        "learning": (learning, labels),
        "by topic": (as_labelled, sorted_by_topic(labels, vectors)),
        "all alike": (all_alike, labels),
    }
    for title, scenario in scenarios.items():
        found = {
            name: np.array(
                [simulate(new(), *scenario, objective, seed, given.batch) for seed in range(given.seeds)]
            )
            for name, new in allocators.items()
        }
        possible = 1 - found["the true rates"][:, 1:].mean()
        for name, ratios in found.items():
            later = ratios[:, 1:].mean()
            share = f"{(1 - later) / possible:.0%}" if possible > 1e-9 else ""
            means = " | ".join(f"{each:.3f}" for each in (*ratios.mean(axis=0)[:2], later))
            print(f"| {title} | {name} | {means} | {share} | {ratios.max():.4f} |", flush=True)


if __name__ == "__main__":
    main()
