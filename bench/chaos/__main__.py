import argparse
import asyncio
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench.chaos.faults import plan
from bench.chaos.run import run, stage

parser = argparse.ArgumentParser(description="The full run is --faults 200 --turns 20000.")
parser.add_argument("--faults", type=int, default=12)
parser.add_argument("--turns", type=int, default=2000)
parser.add_argument("--nodes", type=int, default=3, help="besides the head")
parser.add_argument("--apis", type=int, default=2)
parser.add_argument("--clients", type=int, default=160)
parser.add_argument("--lease-seconds", type=float, default=4)
parser.add_argument("--pause-seconds", type=float, default=1.5, help="how long a fault waits for its share of Turns")
parser.add_argument("--most-seconds", type=float, default=3600, help="stop short after this long, and audit")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--without", nargs="*", default=[], metavar="FAULT")
parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs and the database")
given = parser.parse_args()

with tempfile.TemporaryDirectory() as temporary:
    folder = given.keep or Path(temporary)
    folder.mkdir(exist_ok=not given.keep)
    kinds, say = plan(given.faults, given.seed, given.without), partial(print, file=sys.stderr)
    with stage(folder, given.nodes, given.apis, given.lease_seconds, given.seed) as faults:
        load = (given.turns, given.clients, given.pause_seconds, given.seed, given.most_seconds)
        figures, problems = asyncio.run(run(faults, kinds, *load, say))
print(json.dumps(figures, indent=2), *problems[:50], f"{len(problems)} problems", sep="\n")
sys.exit(bool(problems))
