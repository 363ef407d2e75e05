"""One run: work under faults, then healing, after which everything must finish."""

from tests.simulator import cast
from tests.simulator.audit import Auditor
from tests.simulator.clock import Clock, require
from tests.simulator.hosts import Hosts
from tests.simulator.people import People
from tests.simulator.runners import Runners
from tests.simulator.scripts import NAMES
from tests.simulator.store import Store

BUSY_MS = 12_000
FAULTY_MS = 25_000
MAX_ROUNDS = 100


class World:
    def __init__(self, seed, trace=None):
        self.clock, self.trace = Clock(seed), trace
        self.revisions = cast.revisions(self.clock)
        # Grants and doubts matter when one tool is called again and again.
        self.favourite_tool = self.clock.pick(NAMES)
        self.true_window_tokens = self.clock.pick((300, 900, 10**6))
        self.store, self.hosts, self.runners = Store(self), Hosts(self), Runners(self)
        self.people, self.auditor = People(self), Auditor(self)

    def note(self, *words):
        if self.trace:
            self.trace(" ".join(map(str, (f"{self.clock.now:>7}", *words))))

    def run(self):
        self.people.arrive(BUSY_MS)
        self.clock.run(FAULTY_MS)
        self.note("the faults are healed")
        self.clock.fault_rate = 0
        for _ in range(MAX_ROUNDS):
            # Approvals that nobody has seen to would expire in a day, which is no proof that they could be decided.
            self.clock.run(self.clock.now + 3_600_000)
            if not self.people.attend_to_everything():
                break
        require(not self.store.matters, "no progress: a person cannot close a matter")
        self.auditor.check_all_finished()


def simulate(seed, trace=None):
    world = World(seed, trace)
    try:
        world.run()
    except Exception as error:
        error.add_note(f"Replay it: python -m tests.simulator --start {seed} --seeds 1 --trace")
        raise
    return world
