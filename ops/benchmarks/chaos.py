"""The long chaos test: every fault alone, several times, and how soon work resumes after it.

python -m ops.benchmarks.chaos --passes 3 --seed 0
python -m ops.benchmarks.chaos --kills 1000
"""

import argparse
import sys
from collections import defaultdict

from ops.harness.chaos.faults import FAULTS, rounds
from ops.harness.chaos.stage import stage
from ops.harness.chaos.storm import storm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--together", action="store_true", help="several faults at a time")
    parser.add_argument("--kills", type=int, help="a storm of this many kills, in place of the faults")
    options = parser.parse_args()
    if options.kills:
        with stage() as running:
            counts = storm(running, options.seed, options.kills)
            print(
                dict(counts), f"All {running.compare_with_a_calm_run()} rollouts equal those of a calm run."
            )
        return
    seen = defaultdict(list)
    with stage() as running:
        for seed in range(options.seed, options.seed + options.passes):
            for each in rounds(running, seed, options.together):
                print(each, file=sys.stderr)
                for name in each.faults:
                    seen[name].append(each)
        compared = running.compare_with_a_calm_run()
    print("| fault | seconds, at worst | judge calls repeated, at most |\n|---|---|---|")
    for name in (fault.name for fault in FAULTS if fault.name in seen):
        seconds, again = (
            max(each.seconds for each in seen[name]),
            max(each.repeated_calls for each in seen[name]),
        )
        print(f"| {name} | {seconds:.1f} | {again} |")
    print(f"\nAll {compared} rollouts equal those of a calm run.")


if __name__ == "__main__":
    main()
