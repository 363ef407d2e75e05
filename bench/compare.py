"""Install Restate, DBOS, LangGraph and Temporal, run them beside us, and write a table and a plot of the results."""

import argparse
import json
import statistics
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import uvloop

from bench import model_server
from bench.harness import conversation_with, drive, serve
from bench.peers import running as peers

OURS, DEDICATED = "agentruntime", "agentruntime, dedicated"
SYSTEMS = [OURS, DEDICATED, "restate", "dbos", "langgraph", "temporal"]
CLOSEST = (OURS, "restate")
WORKLOADS = {
    # The Agent, the model's delay in seconds, and the numbers of clients.
    "tool Turn": ("tool-turn", 0, [1, 64, 256]),
    "consequential def tool": ("plain-tool", 0, [64]),
    "0.5 s model": ("tool-turn", 0.5, [2000]),
    "streamed": ("streamed", 0, [64]),
}


@contextmanager
def system_under_test(system, agent, env):
    """Gives what `drive` needs: a conversation and a token."""
    if system in (OURS, DEDICATED):
        with serve("app.py", *(["--placement", "dedicated"] if system == DEDICATED else []), env=env) as server:
            yield conversation_with(server.url, agent), server.developer_token
    else:
        with peers.running(system, env | {"WORKLOAD": agent}):
            yield peers.conversation, None


def measure(options, model_url):
    """Each round starts every system afresh, so that a slow spell of the machine falls on all alike."""
    results = defaultdict(lambda: defaultdict(list))
    for round_number in range(options.rounds):
        systems = [each for each in options.systems if each in CLOSEST or round_number < options.rounds_for_the_rest]
        for workload in options.workloads:
            agent, model_seconds, crowds = WORKLOADS[workload]
            env = {"MODEL_SECONDS": str(model_seconds), "MODEL_URL": model_url}
            for system in systems:
                with system_under_test(system, agent, env) as (conversation, token):
                    for clients in crowds:
                        # Our plain tools' processes take a while to start, and a slow model's crowd to spread out.
                        warm_seconds = 12 if agent == "plain-tool" and token else 8 if model_seconds else 2
                        # A crowd on a slow model finishes in waves, so the window must hold many of them.
                        seconds = options.seconds * (4 if model_seconds else 1)
                        figures = uvloop.run(drive(conversation, clients, seconds, token, warm_seconds))
                        print(system, workload, json.dumps(figures), flush=True)
                        label = f"{workload}, {clients:,} clients: Turns a second"
                        if clients == 1:
                            results[f"{workload}, 1 client: median ms"][system].append(figures["p50_ms"])
                        else:
                            results[label][system].append(figures["turns_per_second"])
    return results


def _cell(values):
    digits = 1 if max(values) < 100 else 0
    low, middle, high = (f"{value:,.{digits}f}" for value in (min(values), statistics.median(values), max(values)))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def table(results, systems):
    rows = [["median (range)", *systems], ["---"] * (len(systems) + 1)]
    rows += [[label, *(_cell(by_system[system]) for system in systems)] for label, by_system in results.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, grid = plt.subplots(
        (len(results) + 1) // 2, 2, figsize=(11, 1.3 * len(results) + 1), layout="constrained", squeeze=False
    )
    for axes, (label, by_system) in zip(grid.flat, results.items(), strict=False):
        middles = [statistics.median(values) for values in by_system.values()]
        spread = [[abs(edge(v) - m) for v, m in zip(by_system.values(), middles, strict=True)] for edge in (min, max)]
        colours = ["#4f46e5" if system.startswith(OURS) else "#9ca3af" for system in by_system]
        axes.bar_label(axes.barh(list(by_system), middles, xerr=spread, color=colours), fmt="{:,.4g}", padding=4)
        axes.set_title(label, loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rounds-for-the-rest", type=int, default=3, help="for all but us and the fastest peer")
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--out", type=Path, default=Path("build/comparison"), help="without .md or .png")
    parser.add_argument("--install-only", action="store_true", help="so that the run itself needs no network")
    options = parser.parse_args()
    peers.install()
    if not options.install_only:
        with model_server.serving() as model_url:
            results = measure(options, model_url)
        print(text := table(results, options.systems))
        options.out.parent.mkdir(parents=True, exist_ok=True)
        options.out.with_suffix(".md").write_text(text)
        plot(results, options.out.with_suffix(".png"))
