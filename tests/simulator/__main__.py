import argparse
import sys
import traceback
from collections import Counter

from tests.simulator.world import simulate


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description="Hunt for faults in the kernel.")
    parser.add_argument("--seeds", type=int, default=500, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--trace", action="store_true", help="print every record and fault")
    options = parser.parse_args()
    totals, failures = Counter(), Counter()
    for seed in range(options.start, options.start + options.seeds):
        try:
            auditor = simulate(seed, print if options.trace else None).auditor
        except Exception as error:
            kind = repr(error.__cause__ or error)
            failures[kind] += 1
            if failures[kind] == 1:
                traceback.print_exception(error, limit=-3, file=sys.stdout)
            continue
        records = sum(session.head for session in auditor.sessions.values())
        totals.update(Sessions=len(auditor.sessions), Turns=len(auditor.turns), records=records)
        totals.update(effects=len(auditor.effects))
    print(f"{options.seeds} seeds, {failures.total()} failed:", ", ".join(f"{n} {name}" for name, n in totals.items()))
    for kind, count in failures.items():
        print(f"{count:>7} {kind}")
    return bool(failures)


sys.exit(main())
