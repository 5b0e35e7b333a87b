"""What goes wrong. A fault does its harm, yields once it is over, and tidies up after work has resumed."""

import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from ops.harness.chaos.stage import IN_FLIGHT, KINDS, Stage
from ops.harness.chaos.trainer import GROUP_SIZE, GROUPS

# The calls in flight, and those answered since the worker last wrote: up to a tenth of a second's worth.
MOST_REPEATED_CALLS = 3 * IN_FLIGHT
# All that a worker can hold, unwritten, while the database is away.
TWO_STEPS = 2 * GROUPS * GROUP_SIZE


@contextmanager
def kill(stage: Stage, kind: str) -> Iterator[None]:
    stage.processes[kind].kill()
    stage.start(kind)
    yield


@contextmanager
def freeze(stage: Stage, kind: str) -> Iterator[None]:
    """Another worker joins and takes over. The sleeper wakes with stale leases, works on, and leaves."""
    stage.processes[kind].send_signal(signal.SIGSTOP)
    sleeper = stage.start(kind)
    yield
    sleeper.send_signal(signal.SIGCONT)
    stage.await_steps(2)
    sleeper.terminate()
    assert sleeper.wait() == 0


@contextmanager
def drain(stage: Stage, kind: str) -> Iterator[None]:
    stage.processes[kind].terminate()
    leaver = stage.start(kind)
    yield
    assert leaver.wait() == 0


@contextmanager
def restart(stage: Stage, name: str) -> Iterator[None]:
    server = getattr(stage, name)
    server.crash()
    time.sleep(1)
    server.start()
    yield


@contextmanager
def fill(stage: Stage, _: str) -> Iterator[None]:
    """PostgreSQL stops altogether if it is its log that cannot grow, so the operator restarts it."""
    assert stage.disk
    stage.disk.fill()
    time.sleep(4)
    stage.disk.free()
    if not stage.postgres.answers():
        stage.postgres.crash()
        stage.postgres.start()
    yield


@dataclass(frozen=True)
class Fault:
    name: str
    target: str
    act: Callable[[Stage, str], AbstractContextManager[None]]
    loses_calls: bool = False


FAULTS = [
    *(Fault(f"kill -9 {kind}", kind, kill, kind == "judge") for kind in (*KINDS, "submitter")),
    *(Fault(f"freeze {kind}", kind, freeze, kind == "judge") for kind in KINDS),
    *(Fault(f"SIGTERM {kind}", kind, drain) for kind in KINDS),
    Fault("Redis restarted empty", "redis", restart),
    Fault("PostgreSQL crashed", "postgres", restart),
    Fault("PostgreSQL's disk full", "postgres", fill),
]


@dataclass(frozen=True)
class Round:
    faults: list[str]
    seconds: float
    """From the end of the faults until the trainer has the step that they interrupted."""
    repeated_calls: int


def rounds(stage: Stage, seed: int, together: bool) -> Iterator[Round]:
    """Every fault once, in the seed's order: one at a time, or as many together as have other targets."""
    draw = random.Random(seed)
    left = [fault for fault in FAULTS if stage.disk or fault.act is not fill]
    draw.shuffle(left)
    while left:
        chosen = list({fault.target: fault for fault in left}.values()) if together else left[:1]
        left = [fault for fault in left if fault not in chosen]
        time.sleep(draw.random())
        yield _round(stage, chosen)


def _round(stage: Stage, faults: list[Fault]) -> Round:
    repeats_before = stage.repeated_calls()
    with ExitStack() as harm:
        # Servers first: a process that starts while they are away exits, for its supervisor to try again.
        for fault in sorted(faults, key=lambda fault: fault.target in stage.processes):
            harm.enter_context(fault.act(stage, fault.target))
        over = time.monotonic()
        stage.await_steps(2)
        seconds = time.monotonic() - over
    # The old worker may have finished those steps, and the next round must not strike one that is starting.
    stage.deployment.await_workers([stage.processes[kind] for kind in KINDS])
    repeated_calls = stage.repeated_calls() - repeats_before
    unstored = TWO_STEPS if any(fault.target == "postgres" for fault in faults) else MOST_REPEATED_CALLS
    allowed = unstored if any(fault.loses_calls for fault in faults) else 0
    assert repeated_calls <= allowed, f"{repeated_calls} judge calls repeated after {faults}"
    return Round([fault.name for fault in faults], seconds, repeated_calls)
