"""How near each judge client comes to the ideal time, at what waste, and with how many verdicts lost.

python -m venv /tmp/peers && /tmp/peers/bin/pip install -r ops/benchmarks/judges/requirements.txt
python -m ops.benchmarks.judges --peers-python /tmp/peers/bin/python
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

from ops.benchmarks.judges import table
from ops.benchmarks.judges.measuring import ReadyClient, measure
from ops.benchmarks.judges.peer_client import peer_ready
from ops.benchmarks.judges.questions import questions_for
from ops.benchmarks.judges.rewardline_client import rewardline_ready
from ops.benchmarks.judges.scenarios import SCENARIOS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--clients", nargs="+", choices=table.CLIENT_TITLES, help="default: all that can run")
    add("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    add("--scale", type=float, default=1, help="share of each row's verdicts; the targets are for 1")
    add("--peers-python", type=Path, help="a Python with requirements.txt; without it only rewardline runs")
    add("--time-limit", type=float, default=60, help="seconds of calling after which a cell is stopped")
    options = parser.parse_args()
    available = list(table.CLIENT_TITLES) if options.peers_python else ["rewardline"]
    options.clients = list(dict.fromkeys(options.clients or available))
    if not set(options.clients) <= set(available):
        parser.error("the peers need --peers-python")
    if options.peers_python and not options.peers_python.is_file():
        parser.error(f"{options.peers_python} is not a file")
    return options


def ready_client(name: str, peers_python: Path) -> ReadyClient:
    # Not `resolve`, which would follow the link out of the virtual environment.
    return rewardline_ready if name == "rewardline" else partial(peer_ready, peers_python.absolute(), name)


def main() -> None:
    options = parse_options()
    rows = []
    for name in options.scenarios:
        scenario, cells = SCENARIOS[name], {}
        questions = questions_for(scenario, options.scale)
        for client in options.clients:  # one at a time, or they would compete for the CPU
            ready, began = ready_client(client, options.peers_python), time.monotonic()
            cell = cells[client] = measure(ready, scenario, questions, options.time_limit)
            result, took = table.describe(scenario, client, cell), time.monotonic() - began
            print(f"{name}, {client}: {result} [{took:.0f} s with start-up]", file=sys.stderr, flush=True)
        rows.append(table.row(scenario, cells))
    print(table.header(options.clients), *rows, sep="\n")


if __name__ == "__main__":
    main()
