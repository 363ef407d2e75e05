import pytest

from agentruntime.kernel.state import Session
from tests.simulator.clock import Violation
from tests.simulator.store import Store
from tests.simulator.world import simulate

SEEDS = range(500)


def test_every_seed_is_safe_and_finishes():
    assert sum(len(simulate(seed).auditor.effects) for seed in SEEDS) > 100


def test_a_seed_replays_exactly():
    first, second = [], []
    for seed in range(10):
        simulate(seed, first.append)
        simulate(seed, second.append)
    assert first == second
    assert len(first) > 500


def violations():
    for seed in SEEDS:
        try:
            simulate(seed)
        except Violation as violation:
            assert f"--start {seed} " in violation.__notes__[0]
            yield str(violation)


def awaited_even_if_consumed(session):
    return [each for each in session.operations.values() if not each.detached]


@pytest.mark.parametrize(
    ("owner", "name", "broken", "violation"),
    [
        (Store, "fence", lambda *_: True, "a head has two successors"),
        (Store, "claim", lambda *_: True, "a consequential effect happened twice"),
        (Session, "awaited", awaited_even_if_consumed, "a result was consumed twice"),
    ],
    ids=["fence", "claim", "consume-once"],
)
def test_removing_a_safeguard_is_caught(monkeypatch, owner, name, broken, violation):
    monkeypatch.setattr(owner, name, broken)
    assert violation in violations()
