"""Draw the curve of a run of train.py, from the log that it left.

python ops/examples/trl_grpo/plot.py FOLDER curve.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

KILLED_AT = 15  # as in rewards.yaml


def main(folder: Path, picture: Path) -> None:
    log = [line for line in json.loads((folder / "log.json").read_text()) if "reward" in line]
    steps = [line["step"] - 1 for line in log]  # TRL logs a step once it has counted it
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    rewards, waits = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    rewards.plot(steps, [line["reward"] for line in log], color="black", linewidth=2, label="reward")
    for name in ("correct", "equation", "brevity"):
        rewards.plot(steps, [line[f"rewards/{name}/mean"] for line in log], linewidth=1.2, label=name)
    rewards.axvline(KILLED_AT, color="grey", linestyle=":")
    rewards.text(KILLED_AT - 0.3, -0.9, "worker killed", color="dimgrey", horizontalalignment="right")
    rewards.set_ylabel("mean of the step")
    rewards.legend(loc="lower right", ncols=2, frameon=False)
    waits.bar(steps, [line["rewardline/wait_seconds"] for line in log], color="grey")
    waits.set(xlabel="step", ylabel="wait (s)")
    for axes in (rewards, waits):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: plot.py FOLDER PICTURE.png")
    main(Path(sys.argv[1]), Path(sys.argv[2]))
