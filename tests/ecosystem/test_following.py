"""Deltas are lossy, and a front end must still get each reply's text exactly once."""

from hypothesis import given
from hypothesis import strategies as st

from agentruntime.actors.protocol import Spoke
from agentruntime.api.following import Said, _TurnReader
from agentruntime.kernel import records as r
from agentruntime.kernel.definitions import Contract
from agentruntime.kernel.runtime import ModelCall, Request

TURN, OPERATION, ATTEMPT = 2, 3, 4


@given(st.lists(st.tuples(st.text(min_size=1), st.sampled_from(["heard", "lost", "chunked"]))))
def test_lost_deltas_are_made_up_from_chunks_and_the_outcome(pieces):
    reader, text, durable = _TurnReader(1, TURN, 0), "", ""

    def commit(*records):
        reader.read(r.Commit(reader.head, 0, 0, list(records)))

    def said():
        return "".join(each.text for each in reader.happenings if isinstance(each, Said))

    commit(r.InputAdmitted(("Hi",)), r.Proposed(TURN, Request(ModelCall())))
    commit(r.AttemptRecorded(OPERATION, 1, 1, Contract("none")))
    for piece, fate in pieces:
        if fate != "lost":
            reader.overhear(Spoke(1, TURN, ATTEMPT, len(text.encode()), piece))
        if fate == "chunked":
            new = text.removeprefix(durable)
            commit(r.Chunked(TURN, 1, len(durable.encode()), len(new.encode()), new))
            durable = text
            assert said() == text + piece
        text += piece
        assert text.startswith(said())
    commit(r.OutcomeRecorded(OPERATION, ATTEMPT, r.Outcome("succeeded", text), True))
    assert said() == text
