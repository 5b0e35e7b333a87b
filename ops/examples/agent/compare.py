"""Train with each rubric, learning rate and seed. Print a table, and plot the rubrics at each rate.

python -m ops.examples.agent.compare curve.png
"""

import asyncio
import sys

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ops.examples.agent.train import CONFIG, train
from rewardline import AsyncClient

RUBRICS = {
    "rollout": "one advantage for the rollout",
    "position": "turns, compared by position",
    "state": "turns, compared by state",
}
RATES, SEEDS = (0.1, 0.3, 1.0), 10


async def curve(rubric: str, rate: float, seed: int) -> list[float]:
    async with AsyncClient(CONFIG) as client:
        return [reward async for reward in train(client, rubric, seed, rate)]


async def curves() -> dict[tuple[str, float], NDArray[np.float64]]:
    """By rubric and rate, an array of seeds by steps."""
    async with AsyncClient(CONFIG):  # keeps the workers up between the runs
        return {
            (rubric, rate): np.array(await asyncio.gather(*(curve(rubric, rate, s) for s in range(SEEDS))))
            for rubric in RUBRICS
            for rate in RATES
        }


def standard_error(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(values.std(axis=0, ddof=1) / np.sqrt(len(values)))


def main(picture: str) -> None:
    found = asyncio.run(curves())
    print("rubric    rate  all steps      last 5 steps   seeds ahead of rollout")
    for (rubric, rate), rewards in found.items():
        means = rewards.mean(axis=1), rewards[:, -5:].mean(axis=1)
        figures = "  ".join(f"{each.mean():.3f} ± {standard_error(each):.3f}" for each in means)
        print(f"{rubric:9} {rate:<5} {figures}  {(means[0] > found['rollout', rate].mean(axis=1)).sum()}")

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = dict(zip(RATES, figure.subplots(1, len(RATES), sharey=True), strict=True))
    for (rubric, rate), rewards in found.items():
        axes, mean, error = panels[rate], rewards.mean(axis=0), standard_error(rewards)
        axes.plot(mean, label=RUBRICS[rubric])
        axes.fill_between(range(len(mean)), mean - error, mean + error, alpha=0.2)
        axes.set(xlabel="step", title=f"learning rate {rate:g}")
        axes.spines[["top", "right"]].set_visible(False)
    panels[RATES[0]].set_ylabel(f"reward: mean of {SEEDS} seeds, ± standard error")
    panels[RATES[-1]].legend(loc="lower right", frameon=False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m ops.examples.agent.compare PICTURE.png")
    main(sys.argv[1])
