"""An app under test."""

import asyncio
import json
import time
import weakref
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

from msgspec.structs import replace

from agentruntime import contract, extensions
from agentruntime.agents import Definable, Script
from agentruntime.app import App
from agentruntime.budget import Budget
from agentruntime.client.replies import Content, Reply, parts
from agentruntime.client.wire import encode
from agentruntime.errors import Conflict, DefinitionError, InvalidInput, NotFound
from agentruntime.executors.program import Program
from agentruntime.executors.replay import Replay, replay
from agentruntime.executors.tools import as_text
from agentruntime.kernel import commands as c
from agentruntime.kernel import ids, matter_views, views, workflow
from agentruntime.kernel import records as r
from agentruntime.kernel.amounts import Limits
from agentruntime.kernel.definitions import Definition
from agentruntime.kernel.jobs import Job
from agentruntime.messages import Attachment, Message
from agentruntime.models import FunctionModel, Model
from agentruntime.testing.host import LIFESPAN, PRINCIPAL, TENANT, Host
from agentruntime.testing.memory import Memory
from agentruntime.text import clean, unfenced

T = TypeVar("T")
StandIn = Model | Callable[[list[Message]], Any]
Addressee = str | contract.Session | Reply
"""A Session, its ID, or a Reply from it."""

MAX_STEPS = 1_000_000


class _Program(Program):
    """The app's own definitions, prices included, with stand-ins answering for its models."""

    def __init__(self, app: App, models: Mapping[str, StandIn] | StandIn) -> None:
        super().__init__(app)
        given = models if isinstance(models, Mapping) else {"*": models}
        self._stand_ins = {key: each if isinstance(each, Model) else FunctionModel(each) for key, each in given.items()}

    @staticmethod
    def _names(definition: Definition) -> tuple[str, ...]:
        return (definition.name, definition.model_profile, definition.model.reference, "*") if definition.model else ()

    def _stand_in(self, definition: Definition) -> Model | None:
        return next((self._stand_ins[name] for name in self._names(definition) if name in self._stand_ins), None)

    def model(self, definition: Definition, fallback: int = 0) -> Model | None:
        return self._stand_in(definition) or super().model(definition, fallback)

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        definitions = super().definitions
        known = {"*", *self.app.models, *(name for each in definitions.values() for name in self._names(each))}
        # A misspelt name would let the test call the real model.
        if unknown := self._stand_ins.keys() - known:
            raise DefinitionError(f"models= names {min(unknown)}, and the app has only: {', '.join(sorted(known))}")
        for name, definition in definitions.items():
            if definition.model and isinstance(self._stand_in(definition), FunctionModel):
                definitions[name] = replace(definition, model=replace(definition.model, metered=False))
        return definitions


class LocalRuntime:
    """Runs an app on the real kernel, with its log in memory and a clock that moves only when told to.

    Each method returns once nothing more can happen without a person or the clock. `models` stands in for every
    model, or maps the names of Agents, profiles or models to stand-ins. `deps` takes the place of the app's lifespan.
    If it is `forgetful`, it reloads from the log after every commit, which shows up code that does not replay.
    """

    def __init__(
        self,
        app: App,
        *,
        models: Mapping[str, StandIn] | StandIn | None = None,
        deps: Any = LIFESPAN,
        now: datetime | None = None,
        forgetful: bool = False,
    ) -> None:
        self._models, self._deps, self._forgetful = models or {}, deps, forgetful
        self._memory = Memory()
        start = round((now.timestamp() if now else time.time()) * 1000)
        self._host = Host(_Program(app, self._models), self._memory, deps, start, 1, forgetful)
        self._loop = asyncio.new_event_loop()
        weakref.finalize(self, self._loop.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the app's lifespan."""
        if not self._loop.is_closed():
            self._run(self._host.close())
            self._loop.close()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        if asyncio._get_running_loop() is None:
            return self._loop.run_until_complete(work)
        with ThreadPoolExecutor(1) as thread:  # An async test's thread has a loop already.
            return thread.submit(self._loop.run_until_complete, work).result()

    async def _steps(self, until: int) -> None:
        for _ in range(MAX_STEPS):
            if not await self._host.step(until):
                return
        raise RuntimeError(f"the app was still busy after {MAX_STEPS:,} steps: does a workflow loop for ever?")

    def _submit(self, key: int, command: c.Command) -> c.Done:
        done = self._host.submit(key, command)
        self._run(self._steps(0))
        return done

    def _inquire(self, job: Job) -> str:
        return workflow.answer_in(self._run(self._host.perform(job)))

    def _key(self, session: Addressee) -> int:
        text = session if isinstance(session, str) else session.session_id if isinstance(session, Reply) else session.id
        return self._host.session(ids.key_of("sess", text)).key

    @property
    def now(self) -> datetime:
        return views.moment(self._host.now)

    def create_session(self, agent: str | Definable, *, budget: Budget | None = None) -> contract.Session:
        name = agent if isinstance(agent, str) else agent.name
        declared = [each.name for each in self._host.program.declared.values() if not isinstance(each, Script)]
        if name not in declared:
            raise NotFound(f"the app has no Agent or workflow named {name}: it has {', '.join(declared) or 'none'}")
        key = ids.derived_key("session", len(self._memory.logs))
        limits = Limits.of(budget.limits() if budget else None)
        machine = self._host.program.machine_limits
        self._submit(key, c.Create(TENANT, PRINCIPAL, self._memory.latest[name].key, limits, machine=machine))
        return self._describe(key)

    def _describe(self, key: int) -> contract.Session:
        state = self._host.session(key)
        names = ids.encode("sess", key), ids.encode("agent", state.agent), ids.encode("arev", state.revision)
        return contract.Session(*names, state.status, views.moment(state.created_at), views.moment(state.updated_at))

    def sessions(self) -> list[contract.Session]:
        """Those that the test or a Schedule opened, oldest first."""
        return [self._describe(key) for key in self._memory.logs if self._host.session(key).parent is None]

    def ask(self, to: Addressee | Definable, content: Content, *, context: Any = None) -> Reply:
        """Send an Input to a Session, or to a new one if `to` is an Agent, a workflow or the name of one."""
        if isinstance(to, Definable) or (isinstance(to, str) and not to.startswith("sess_")):
            to = self.create_session(to)
        key = self._key(to)
        given = tuple(
            clean(part.text) if isinstance(part, contract.TextPart) else Attachment(part.artifact)
            for part in parts(content)
        )
        if not given or "" in given:
            raise InvalidInput("an Input needs some text")
        state = self._host.session(key)
        if (definition := self._host.definition(state)).typed_input:
            self._inquire(workflow.about_input(state, definition, given))
        done = self._submit(key, c.Admit(given, "" if context is None else encode(context).decode()))
        return self._reply(key, done.subject)

    def reply(self, session: Addressee) -> Reply:
        """A Reply's Turn as it stands now. For a Session, its running Turn, or else its last."""
        key = self._key(session)
        return self._reply(key, ids.number_in(key, "turn", session.turn.id) if isinstance(session, Reply) else 0)

    def _reply(self, key: int, number: int = 0) -> Reply:
        state, session_id = self._host.session(key), ids.encode("sess", key)
        if turn := state.turn if state.turn and number in (0, state.turn.number) else state.queue.get(number):
            matters = (each for each in self._memory.matters.values() if key in (each.root, each.session))
            pending = [matter_views.approval(m.session, m.principal, m.approval) for m in matters if m.approval]
            return Reply(session_id, views.turn(key, state.summary(turn)), state.need(), pending)
        log = self._memory.log(key)
        for body in reversed(log.bodies):
            for record in reversed(r.decode_commit(body).records):
                if isinstance(record, r.TurnEnded) and number in (0, record.turn):
                    summary, source = record.summary, log.record(record.summary.output)
                    text = source.outcome.text if isinstance(source, r.OutcomeRecorded) else ""
                    output = json.loads(unfenced(text)) if summary.typed else None
                    return Reply(session_id, views.turn(key, summary), output=output, _text=text)
        raise NotFound("the Session has had no Turn")

    def _follow(self, key: int, command: c.Command) -> Reply:
        """Submit a command, and see what became of the Turn that was running at the root of the Session's tree."""
        root = self._host.session(self._host.session(key).root)
        number = root.turn.number if root.turn else 0
        self._submit(key, command)
        return self._reply(root.key, number)

    def approve(self, approval: str | contract.Approval) -> Reply:
        """Approve, as whoever the rule asks for."""
        return self._decide(approval, True)

    def deny(self, approval: str | contract.Approval) -> Reply:
        return self._decide(approval, False)

    def _decide(self, approval: str | contract.Approval, approved: bool) -> Reply:
        key, number = ids.decode("appr", approval if isinstance(approval, str) else approval.id)
        request = self._memory.log(key).record(number)
        if not isinstance(request, r.ApprovalRequested):
            raise NotFound("there is no such Approval")
        return self._follow(key, c.Decide(request.operation, number, approved, request.terms.role or PRINCIPAL))

    def inbox(self) -> list[extensions.InboxItem]:
        """All that needs a person: Approvals, unknown outcomes, spent budgets and stalled workflows."""
        return [matter_views.inbox_item(each) for each in self._memory.matters.values() if each.need != "doubt"]

    def settle(
        self, operation_id: str, disposition: Literal["succeeded", "failed_definite"], value: Any = None
    ) -> Reply:
        key, number = ids.decode("op", operation_id)
        if disposition not in ("succeeded", "failed_definite"):
            raise InvalidInput('a disposition is "succeeded" or "failed_definite"')
        succeeded = disposition == "succeeded"
        text = as_text(value, succeeded and self._host.session(key).workflow)
        return self._follow(key, c.Settle(number, succeeded, text, "admin"))

    def signal(self, session: Addressee, name: str, payload: Any = None) -> Reply | None:
        """Gives None if the Session has had no Turn yet."""
        state, text = self._host.session(self._key(session)), encode(payload).decode()
        if state.workflow:
            self._inquire(workflow.about_signal(state, self._host.definition(state), name, text))
        if state.positions:
            return self._follow(state.key, c.Signal(name, text))
        self._submit(state.key, c.Signal(name, text))
        return None

    def view(self, session: Addressee, name: str) -> Any:
        state = self._host.session(self._key(session))
        return json.loads(self._inquire(workflow.about_view(state, self._host.definition(state), name)))

    def cancel(self, session: Addressee) -> Reply:
        """Cancel the running Turn."""
        state = self._host.session(self._key(session))
        if state.turn is None:
            raise Conflict("the Session has no running Turn")
        return self._follow(state.key, c.CancelTurn(state.turn.number))

    def raise_budget(self, session: Addressee, budget: Budget) -> Reply:
        command = c.ChangeLimits(Limits.of(budget.limits()), "admin", True, self._host.program.machine_limits)
        return self._follow(self._key(session), command)

    def upgrade(self, session: Addressee) -> None:
        """Move an idle or a stalled Session to the revision that the app now has."""
        state = self._host.session(self._key(session))
        self._submit(state.key, c.Upgrade(self._memory.latest[self._host.definition(state).name].key))

    def advance(self, duration: timedelta) -> None:
        """Let time pass. Timers, expiries and Schedules each fire at their own time on the way."""
        if duration < timedelta(0):
            raise InvalidInput("the clock only moves forward")
        self._run(self._steps(self._host.now + duration // timedelta(milliseconds=1)))

    def restart(self, app: App | None = None, *, down_for: timedelta = timedelta(0)) -> None:
        """Lose all but the log, and start again `down_for` later, with another `app` as if it had been deployed."""
        program = _Program(app or self._host.program.app, self._models)
        self._run(self._replace_host(program, down_for // timedelta(milliseconds=1)))
        self._run(self._steps(0))

    async def _replace_host(self, program: Program, down_ms: int) -> None:
        old = self._host
        self._host = Host(program, self._memory, self._deps, old.now + down_ms, old.epoch + 1, self._forgetful)
        await old.close()

    def _feed(self, session: Addressee) -> list[views.FeedItem]:
        key = self._key(session)
        return [item for commit in self._memory.log(key).commits() for _, item in views.feed(key, commit)]

    def events(self, session: Addressee) -> list[contract.Event]:
        return [item for item in self._feed(session) if isinstance(item, contract.Event)]

    def streamed(self, reply: Reply) -> str:
        """The text that a reader of the stream has for this Turn."""
        text = ""
        for item in self._feed(reply):
            if not isinstance(item, contract.Event) and item.turn_id == reply.turn.id:
                text = text + item.text if isinstance(item, extensions.Chunk) else ""
        return text

    def messages(self, session: Addressee) -> list[Message]:
        """An Agent's history, as its model would next be shown it."""
        return list(self._host.session(self._key(session)).history)

    def read_artifact(self, artifact_id: str) -> bytes:
        return self._run(self._memory.read(TENANT, PRINCIPAL, artifact_id))

    def replay(self, session: Addressee, app: App | None = None) -> Replay:
        """What `agentruntime replay` would say of this Session, with `app` or the present one."""
        key, program = self._key(session), Program(app or self._host.program.app)
        return self._run(replay(program, key, self._memory.log(key).commits(), self._memory))
