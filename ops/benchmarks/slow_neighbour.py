"""How long a step of quick rules takes alone, and beside another run's function of 5 s calls.

python -m ops.benchmarks.slow_neighbour
"""

import tempfile
import time

from ops.harness.deployment import Deployment, group, rubric
from rewardline import Client

FUNCTIONS = "import time\ndef sleeper(completion):\n    time.sleep(float(completion))\n    return 1"
QUICK = {"format": {"type": "format", "pattern": "boxed"}, "math": {"type": "math"}}
CONFIG = {
    "functions": {"sleeper": "functions.py:sleeper"},
    "rubrics": {
        "sleeper": rubric(n={"type": "function", "function": "sleeper"}),
        **{name: rubric(n=component) for name, component in QUICK.items()},
    },
}


def slowest_step(client: Client, name: str) -> float:
    groups, taken = [group(*[r"\boxed{4}"] * 8, reference="4")] * 64, []
    for _ in range(5):
        started = time.perf_counter()
        client.submit(groups, rubric=name).wait()
        taken.append(time.perf_counter() - started)
    return max(taken)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, CONFIG, FUNCTIONS) as deployment:
        quick, slow = deployment.client("quick"), deployment.client("slow")
        slowest_step(quick, "math")
        alone = {name: slowest_step(quick, name) for name in QUICK}
        # It is quick at first, so that the worker takes much of its work.
        slow.submit([group(*["0"] * 500)], rubric="sleeper").wait()
        slow.submit([group(*["5"] * 500)], rubric="sleeper")
        for name in QUICK:
            beside = slowest_step(quick, name)
            print(f"{name}: {alone[name]:.2f} s alone, {beside:.2f} s beside it, {beside / alone[name]:.1f}x")


if __name__ == "__main__":
    main()
