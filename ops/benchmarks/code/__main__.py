"""Measures `type: code` on a folder of labelled groups, such as humaneval.jsonl and apps_stdio.jsonl."""

import argparse
import sys
from pathlib import Path

from ops.benchmarks.code.agreement import agreement, under_load
from ops.benchmarks.code.end_to_end import end_to_end
from ops.benchmarks.code.speed import speed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("what", choices=["agreement", "busy", "speed", "end-to-end"])
parser.add_argument("data", type=Path)
parser.add_argument("--files", nargs="+", help="names in that folder, without .jsonl")
parser.add_argument("--peers", type=Path, help="for speed: a Python with human-eval and evalplus")
parser.add_argument("--rollouts", type=int, default=20_000, help="for end-to-end")
parser.add_argument("--different", type=int, choices=[1, 2, 4, 8], default=8, help="programs in a group of 8")
options = parser.parse_args()
files = [path for path in sorted(options.data.glob("*.jsonl")) if path.stem in (options.files or [path.stem])]

if options.what == "agreement":
    agreement(files)
elif options.what == "busy":
    under_load(files)
elif options.what == "speed":
    speed(options.data, options.peers, sys.executable)
else:
    end_to_end(options.data, options.rollouts, options.files or ["humaneval", "lcb_stdio"], options.different)
