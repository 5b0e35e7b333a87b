"""Kill after kill, with no pause. There are two workers of each kind, and both may go at once."""

import random
import time
from collections import Counter

from ops.harness.chaos.stage import KINDS, Stage


def storm(stage: Stage, seed: int, kills: int) -> Counter[str]:
    """Returns counts of what happened."""
    draw, seen = random.Random(seed), Counter[str]()
    workers = {kind: [stage.start(kind), stage.processes[kind]] for kind in KINDS}
    while seen["kills"] < kills:
        kind, both = draw.choice([*KINDS, "rules", "judge", "submitter"]), draw.random() < 0.3
        if kind == "submitter":
            stage.processes[kind].kill()
            stage.start(kind)
            seen["kills"] += 1
            continue
        victims = workers[kind][: 1 + both]
        stage.deployment.await_workers(victims)
        time.sleep(draw.random() / 2)
        for victim in victims:
            victim.kill()
        for victim in victims:
            victim.wait()
            seen["kills of a worker that held work"] += bool(stage.release_leases_of(victim))
            stage.start(kind)
            workers[kind] = [*workers[kind][1:], stage.processes[kind]]
        seen.update({"kills": len(victims), "times that all workers of a kind died": both})
    stage.await_steps(2)
    return seen
