"""A long history or journal crosses a link once, and not with every Job."""

import msgspec
import pytest

from agentruntime.actors import protocol
from agentruntime.actors.histories import Histories, abridge
from agentruntime.kernel.jobs import Job, ModelWork, SliceWork
from agentruntime.messages import Message

ITEM_BYTES = 10_000


def conversation(length):
    return ModelWork([Message("user", f"{number:{ITEM_BYTES}}") for number in range(length)], 0)


def journal(length):
    return SliceWork(1, 0, "", (), {}, [f"{number:{ITEM_BYTES}}".encode() for number in range(length)])


def send(work, attempt, worker, shared):
    order = protocol.Run(Job(7, 1, attempt, "tenant", "ada", 1, 1000, "", work))
    shared = abridge(order, work, worker, shared)
    frame = msgspec.msgpack.encode([order])
    return protocol.decode_orders(frame)[0], len(frame), shared


@pytest.mark.parametrize("work_of", [conversation, journal])
def test_only_what_is_new_is_sent_and_the_runner_makes_it_whole(work_of):
    histories, shared = Histories(), None
    for length in range(1, 20):
        order, sent_bytes, shared = send(work_of(length), length, 1, shared)
        assert sent_bytes < 2 * ITEM_BYTES
        assert histories.complete(order, order.job.work) == length - 1
        assert order.job.work == work_of(length)


@pytest.mark.parametrize("work_of", [conversation, journal])
@pytest.mark.parametrize(("worker", "length"), [(2, 4), (1, 2)], ids=["another runner", "a new beginning"])
def test_all_is_sent_when_it_does_not_follow_what_that_runner_has(work_of, worker, length):
    order, _, _ = send(work_of(length), 2, worker, send(work_of(3), 1, 1, None)[2])
    assert (Histories().complete(order, order.job.work), order.job.work) == (0, work_of(length))


def test_a_runner_that_lacks_the_beginning_says_so():
    order, _, _ = send(journal(4), 2, 1, send(journal(3), 1, 1, None)[2])
    assert Histories().complete(order, order.job.work) is None
