"""kill -9 of every process with much in flight, frozen and dying actors, and a clean stop.

Each placement rule gets one server, which all of its tests share in the order written.
"""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from agentruntime import Conflict
from agentruntime.cluster import children
from agentruntime.errors import Unavailable
from agentruntime.kernel import ids
from tests.stack.bank import APP, Bank, call, environment, eventually, frozen, recite
from tests.support.model_server import CallTool, Gate
from tests.support.server import COMMAND, Server, clean_environment
from tests.support.services import answers

FORGETFUL_HORIZON_SECONDS = 3


class Conversation:
    """One Turn done, one in the middle of its model call, and one queued."""

    def __init__(self, bank):
        self.gate = Gate()
        self.run = run = bank.start(CallTool("ping"), "One.", ["Tw", self.gate, "o."], "Two.", "Three.")
        run.finish()
        self.turns = [run.client.send_input(run.session, words).turn.id for words in ("Second", "Third")]
        self.gate.wait_reached()

    def check(self):
        run = self.run
        assert [run.finish(turn).text for turn in self.turns] == ["Two.", "Three."]
        history = [message["content"] for message in run.script.requests[-1].messages[3:]]
        assert history == ["pong", "One.", "Second", "Two.", "Third"]
        assert [kind for kind in run.events if kind.startswith("turn.")][2:] == [
            "turn.started",
            "turn.queued",
            "turn.succeeded",
            "turn.started",
            "turn.succeeded",
        ]


class Crash:
    """The embedded server, killed and restarted with all of these under way."""

    def __init__(self, bank, effects):
        self.bank, self.conversation = bank, Conversation(bank)
        self.approvals = bank.start([call("guarded"), call("once"), call("guarded")])
        self.approvals.reaches("awaiting_approval", "succeeded", "awaiting_approval")
        names = ("once", "plain", "read", "deduplicated", "forgetful", "reconciled", "unsure")
        self.runs = {name: bank.start(call(name, "hold" if name == "plain" else "hold_first")) for name in names}
        self.runs["cancelled"] = bank.start(call("reconciled", "hold"))
        self.not_yet = bank.start(call("reconciled", "wait_first"))
        for run in self.runs.values():
            effects.wait_for(run.key)
        forgotten_at = time.time() + FORGETFUL_HORIZON_SECONDS
        effects.wait_for(f"{self.not_yet.key}.began")
        self.runs["cancelled"].cancel()
        eventually(lambda: not self.holds_an_actor(self.approvals))
        self.revision = bank.developer.inspect_session(self.approvals.session).session.agent_revision_id
        bank.server.kill()
        eventually(lambda: time.time() > forgotten_at)
        bank.server.start()

    def holds_an_actor(self, run):
        query = "select writer is not null from runtime.sessions where key = %s"
        with self.bank.database() as database:
            return database.execute(query, [ids.key_of("sess", run.session)]).fetchone()[0]


@pytest.fixture(scope="class")
def crash(model_server, effects):
    env = environment(model_server, effects) | {"PLAIN_LIFESPAN": "1"}
    with Server(APP, "--grace-seconds", "30", env=env) as server, Bank(server, model_server) as bank:
        yield Crash(bank, effects)


class TestEmbedded:
    def test_the_interrupted_turn_and_the_queued_one_finish_in_order(self, crash):
        crash.conversation.check()
        assert crash.bank.developer.create_session("bank").agent_revision_id == crash.revision

    @pytest.mark.parametrize("name", ["once", "plain", "forgetful", "unsure"])
    def test_an_effect_that_is_not_safe_to_repeat_is_uncertain_until_settled(self, crash, effects, name):
        run = crash.runs[name]
        assert run.needs("unknown").status == "running"
        [uncertain] = run.reaches("uncertain")
        crash.bank.admin.settle(uncertain.id, "succeeded", "Seen.")
        assert (run.finish().text, effects.count(run.key), len(run.script.requests)) == ("Seen.", 1, 2)

    @pytest.mark.parametrize("name", ["read", "deduplicated"])
    def test_what_is_safe_to_repeat_is_sent_again_under_the_same_id(self, crash, effects, name):
        run = crash.runs[name]
        assert (run.finish().text, effects.notes(run.key)) == ("done", [run.calls[0].id] * 2)

    def test_a_reconciler_finds_the_effect(self, crash, effects):
        run = crash.runs["reconciled"]
        assert (run.finish().text, effects.count(run.key), len(run.script.requests)) == ("found", 1, 2)

    def test_a_reconciler_is_believed_that_a_dead_worker_did_nothing(self, crash, effects):
        run = crash.not_yet
        assert "It never happened." in run.finish().text
        assert (run.calls[0].state, effects.count(run.key)) == ("failed", 0)

    def test_a_cancelled_turns_effect_is_still_reconciled(self, crash, effects):
        run = crash.runs["cancelled"]
        run.reaches("succeeded")
        assert (run.state, effects.count(run.key), len(run.go_on())) == ("cancelled", 1, 1)

    def test_approvals_wait_without_an_actor_and_are_answered_in_reverse_and_twice(self, crash, effects):
        run, client = crash.approvals, crash.approvals.client
        first, _, last = run.reaches("awaiting_approval", "succeeded", "awaiting_approval")
        assert not crash.holds_an_actor(run)
        client.approve(last.approval.id)
        with pytest.raises(Conflict):
            client.approve(last.approval.id)
        run.reaches("awaiting_approval", "succeeded", "succeeded")
        client.approve(first.approval.id)
        assert run.finish().text == "done | done | done"
        assert [effects.count(each.arguments["key"]) for each in run.script.replies[0]] == [1, 1, 1]

    def test_a_second_serve_is_refused_and_harms_nothing(self, crash):
        server = crash.bank.server
        command = [*COMMAND, "serve", APP, "--port", "0", "--data-dir", server.data_dir]
        second = subprocess.run(command, env=clean_environment() | server.env, capture_output=True, text=True)
        assert second.returncode == 1 and "--data-dir" in second.stderr and "Traceback" not in second.stderr
        assert crash.bank.start().finish().status == "succeeded"

    def test_ctrl_c_lets_a_tool_finish_ends_the_lifespan_and_leaves_quietly(self, crash, effects):
        bank, server = crash.bank, crash.bank.server
        seen = bank.start([CallTool("whoami"), CallTool("whoami_plainly")]).finish().text.split(" | ")
        places = [json.loads(each) for each in seen]
        assert all(each["deps"] == each["here"] for each in places), "a plain lifespan shares its tools' thread"
        run = bank.start(call("once", "wait_first"))
        effects.wait_for(f"{run.key}.began")
        family, earlier = server.processes(), len(server.log)
        server.process.send_signal(signal.SIGINT)
        eventually(lambda: not answers(f"{server.url}/readyz"))
        effects.release(run.key)
        assert server.process.wait(90) == 0
        assert effects.count(run.key) == 1
        assert not [each for each in family if children.is_alive(each)]
        assert not server.log[earlier:].strip()
        assert effects.notes(f"lifespan.{places[0]['here'][0]}") == ["entered", "left"]


@pytest.fixture(scope="class")
def dedicated(shared_server, model_server, effects):
    flags = ("--placement", "dedicated", "--session-actors", "2", "--lease-seconds", "4")
    with (
        shared_server(APP, *flags, env=environment(model_server, effects)) as server,
        Bank(server, model_server) as bank,
    ):
        yield bank


class TestDedicated:
    def test_after_kill_9_turns_finish_in_order_and_an_effect_is_not_repeated(self, dedicated, effects):
        conversation, effect = Conversation(dedicated), dedicated.start(call("once", "hold"))
        effects.wait_for(effect.key)
        without_an_actor = dedicated.start(call("once"))
        dedicated.server.kill()
        assert not without_an_actor.script.requests
        dedicated.server.start()
        conversation.check()
        effect.needs("unknown")
        assert without_an_actor.finish().text == "done"
        assert effects.count(effect.key) == effects.count(without_an_actor.key) == 1

    def test_a_writer_that_thaws_after_its_replacement_commits_nothing(self, dedicated, effects):
        gate, effect = Gate(), call("once")
        run = dedicated.start(*[lambda request: recite(request) if request.results else [effect, gate]] * 3)
        gate.wait_reached()
        with frozen(dedicated.server.processes("ray::SessionActor")) as writers:
            gate.release()  # The reply now waits at the frozen writer too.
            assert run.finish().text == "done"
            before = run.client.read_log(run.session)
        eventually(lambda: not any(map(children.is_alive, writers)))
        assert (run.client.read_log(run.session), effects.count(effect.arguments["key"])) == (before, 1)

    def test_a_runner_that_thaws_starts_no_voided_attempt_and_reports_what_it_had_begun(self, dedicated, effects):
        begun, voided = dedicated.start(call("once", "hold")), dedicated.start(call("guarded"))
        effects.wait_for(begun.key)
        approval = voided.approval()
        with frozen(dedicated.server.processes("ray::Runner")) as runners:
            voided.client.approve(approval.id)
            assert voided.finish().text == "done"
            begun.needs("unknown")
            effects.release(begun.key)
        begun.reaches("succeeded")
        eventually(lambda: not any(map(children.is_alive, runners)))
        assert [each.disposition for each in voided.operations()[0].outcomes] == ["cancelled_definite", "succeeded"]
        assert effects.count(f"{voided.key}.began") == effects.count(begun.key) == 1

    def test_with_no_replacement_for_a_dead_actor_callers_are_refused_and_nothing_is_lost(self, dedicated, effects):
        """The refusal takes several leases to come, so this also shows that a blocked thread costs no lease."""
        blocking = dedicated.start(call("once", "block"))
        effects.wait_for(blocking.key)
        run = dedicated.start(call("once", "hold"))
        effects.wait_for(run.key)
        queued = run.client.send_input(run.session, "Queued").turn.id
        with dedicated.database() as database:
            # Until this transaction ends, no new actor can get an ID.
            database.execute("alter sequence runtime.workers_id_seq cache 1")
            eventually(lambda: not database.execute("select from runtime.workers where not ready").rowcount)
            children.kill(dedicated.server.processes("ray::SessionActor"))
            eventually(lambda: not answers(f"{dedicated.server.url}/readyz"))
            effects.release(run.key)
            assert run.state == "running"
            with pytest.raises(Unavailable):
                run.client.send_input(run.session, "Refused")
        assert (run.finish().text, effects.count(run.key)) == ("done", 1)
        assert run.finish(queued).text == "echo: Queued"
        assert len(run.client.list_turns(run.session).turns) == 2
        effects.release(blocking.key)
        assert (blocking.finish().text, effects.count(blocking.key)) == ("done", 1)
        assert "operation.unknown" not in blocking.events

    def test_inputs_that_race_with_parking_and_a_dying_actor_are_each_answered_once(self, dedicated):
        """Under this rule a Session parks as each Turn ends, which is just when its next Input arrives."""
        client, answered = dedicated.developer, []
        sessions = [client.create_session("bank").id for _ in range(4)]

        def converse(session):
            for words in "abcde":
                assert eventually(partial(ask, client, session, words)).text == f"echo: {words}"
                answered.append(words)

        with ThreadPoolExecutor(len(sessions)) as pool:
            conversations = pool.map(converse, sessions)
            eventually(lambda: len(answered) >= 4)
            for process in dedicated.server.processes("ray::SessionActor"):
                process.kill()
            list(conversations)
        assert [len(client.list_turns(session).turns) for session in sessions] == [5] * 4


def ask(client, session, words):
    """The reply, or nothing if the same call should be made again."""
    with suppress(Unavailable):
        reply = client.ask(session, words, wait=10, idempotency_key=session + words)
        return reply.done and reply
