"""The routes of a Session's owner. Each is written once, and `Client` and `AsyncClient` both inherit it."""

from typing import Any, Literal, cast

from agentruntime import contract, extensions
from agentruntime.budget import Budget
from agentruntime.client.binding import route, streamed
from agentruntime.client.readers import ArtifactReader, EventReader, Reader, StreamItem, TextItem, TextReader
from agentruntime.client.replies import NEEDS, Content, Reply, parts
from agentruntime.client.wire import (
    BINARY,
    Bounds,
    Call,
    Steps,
    delete,
    get,
    mutation,
    path,
    post,
    posting,
    require_media_type,
)
from agentruntime.contract import ArtifactReference, BudgetLimits, Empty, Session, Turn
from agentruntime.errors import InvalidInput, ProtocolError
from agentruntime.extensions import NEEDS_HEADER, Answer, Ask, BudgetView

MAX_WAIT_SECONDS = 300
Order = Literal["asc", "desc"]


def _limits(budget: Budget | BudgetLimits | None) -> BudgetLimits | None:
    if not isinstance(budget, Budget):
        return budget
    if budget.on_exhausted != "pause":
        raise InvalidInput("a caller sets only limits: on_exhausted belongs in the Agent's own Budget")
    return budget.limits()


def _ask(content: Content, context: Any) -> Ask:
    return Ask(text=content, context=context) if isinstance(content, str) else Ask(None, parts(content), context)


def _waiting(wait: float, bounds: Bounds) -> dict[str, Any]:
    if not 0 <= wait <= MAX_WAIT_SECONDS:
        raise InvalidInput(f"wait is 0 to {MAX_WAIT_SECONDS} seconds, not {wait}: call `reply` again to wait longer")
    return {
        "query": {"wait": f"{wait:.3f}".rstrip("0").rstrip(".")},
        "statuses": (200, 202),
        "read_seconds": wait + bounds.read_seconds,
    }


def _reply(session_id: str, call: Call) -> Steps[Reply]:
    received = yield call
    answer = received.decoded(Answer)
    needs = received.headers.get(NEEDS_HEADER)
    if needs is not None and needs not in NEEDS:
        raise ProtocolError(f"the Turn needs {needs[:40]!r}, which this client does not know")
    approvals = []
    if needs == "approval":
        page = yield from get(contract.ApprovalPage, path("approvals"), state="pending", session_id=session_id)
        approvals = page.approvals
    return Reply(session_id, answer.turn, needs, approvals, answer.output, answer.text or "")


def _decide(approval_id: str, decision: Literal["approved", "denied"], key: str | None) -> Steps[contract.Approval]:
    return post(contract.Approval, path("approvals", approval_id, "decide"), contract.DecideApproval(decision), key)


class SessionRoutes:
    bounds: Bounds

    @route
    def me(self) -> Steps[extensions.Identity]:
        return get(extensions.Identity, path("me"))

    @route
    def list_agents(self, *, after: str | None = None, limit: int | None = None) -> Steps[extensions.AgentPage]:
        return get(extensions.AgentPage, path("agents"), after=after, limit=limit)

    @route
    def idempotency_status(self, idempotency_key: str) -> Steps[contract.IdempotencyStatus]:
        """What was accepted under this key. `NotFound` means that nothing was."""
        received = yield Call("GET", path("idempotency"), idempotency_key=idempotency_key)
        return received.decoded(contract.IdempotencyStatus)

    # Sessions

    @route
    def create_session(
        self,
        agent: str | None = None,
        *,
        agent_revision_id: str | None = None,
        budget: Budget | BudgetLimits | None = None,
        idempotency_key: str | None = None,
    ) -> Steps[Session]:
        """Open a Session on the latest revision of an Agent or workflow, or on an exact revision."""
        body = contract.CreateSession(agent_revision_id, agent, _limits(budget))
        return post(Session, path("sessions"), body, idempotency_key, 201)

    @route
    def list_sessions(
        self,
        *,
        agent: str | None = None,
        state: contract.SessionState | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> Steps[extensions.SessionPage]:
        """Newest first."""
        return get(extensions.SessionPage, path("sessions"), agent=agent, state=state, after=after, limit=limit)

    @route
    def inspect_session(self, session_id: str) -> Steps[contract.SessionView]:
        return get(contract.SessionView, path("sessions", session_id))

    @route
    def close_session(self, session_id: str, *, idempotency_key: str | None = None) -> Steps[Session]:
        """Admit no more Inputs. The Session completes once its Turns have."""
        return post(Session, path("sessions", session_id, "close"), Empty(), idempotency_key)

    @route
    def cancel_session(self, session_id: str, *, idempotency_key: str | None = None) -> Steps[Session]:
        """Refused while a Turn is unfinished."""
        return post(Session, path("sessions", session_id, "cancel"), Empty(), idempotency_key)

    @route
    def upgrade_session(
        self, session_id: str, agent_revision_id: str | None = None, *, idempotency_key: str | None = None
    ) -> Steps[Session]:
        """Move an idle Session to another revision, by default the latest."""
        body = extensions.Upgrade(agent_revision_id)
        return post(Session, path("sessions", session_id, "upgrade"), body, idempotency_key)

    @route
    def fork_session(self, session_id: str, *, idempotency_key: str | None = None) -> Steps[Session]:
        return post(Session, path("sessions", session_id, "fork"), Empty(), idempotency_key, 201)

    @route
    def delete_session(self, session_id: str, *, idempotency_key: str | None = None) -> Steps[None]:
        yield from delete(Empty, path("sessions", session_id), idempotency_key)

    @route
    def get_budget(self, session_id: str) -> Steps[BudgetView]:
        return get(BudgetView, path("sessions", session_id, "budget"))

    @route
    def raise_budget(
        self, session_id: str, budget: Budget | BudgetLimits, *, idempotency_key: str | None = None
    ) -> Steps[BudgetView]:
        return post(BudgetView, path("sessions", session_id, "budget"), _limits(budget), idempotency_key)

    @route
    def signal(
        self, session_id: str, name: str, payload: Any = None, *, idempotency_key: str | None = None
    ) -> Steps[None]:
        """Deliver what a workflow's `ctx.event(name)` awaits."""
        yield from post(Empty, path("sessions", session_id, "signals", name), payload, idempotency_key, 202)

    @route
    def view(self, session_id: str, name: str) -> Steps[Any]:
        """The value of a workflow's read-only entry."""
        return get(cast(type[Any], Any), path("sessions", session_id, "views", name))

    @route
    def read_log(self, session_id: str, *, after: int | None = None) -> Steps[bytes]:
        """The Session's log past position `after`, as MessagePack."""
        received = yield Call("GET", path("sessions", session_id, "log"), {"after": after})
        require_media_type(received.headers, "application/vnd.msgpack")
        return received.content

    # Turns

    @route
    def ask(
        self,
        session_id: str,
        content: Content,
        *,
        context: Any = None,
        wait: float = 60,
        idempotency_key: str | None = None,
    ) -> Steps[Reply]:
        """Admit an Input, and wait until its Turn ends, a person is needed or `wait` seconds pass.

        A dict or a pydantic model is sent as JSON text.
        """
        asking = path("sessions", session_id, "ask")
        return _reply(
            session_id, posting(asking, _ask(content, context), idempotency_key, **_waiting(wait, self.bounds))
        )

    @route
    def reply(self, session_id: str, turn_id: str, *, wait: float = 60) -> Steps[Reply]:
        """Wait for a Turn again, as `ask` does."""
        call = Call("GET", path("sessions", session_id, "turns", turn_id, "reply"), **_waiting(wait, self.bounds))
        return _reply(session_id, call)

    @route
    def send_input(
        self, session_id: str, content: Content, *, context: Any = None, idempotency_key: str | None = None
    ) -> Steps[contract.SendInputResult]:
        """Admit an Input without waiting."""
        body = contract.SendInput(parts(content), context)
        return post(contract.SendInputResult, path("sessions", session_id, "inputs"), body, idempotency_key, 202)

    @route
    def steer(
        self,
        session_id: str,
        turn_id: str,
        content: Content,
        *,
        context: Any = None,
        idempotency_key: str | None = None,
    ) -> Steps[Turn]:
        """Add a message to a Turn that is under way."""
        steering = path("sessions", session_id, "turns", turn_id, "steer")
        return post(Turn, steering, _ask(content, context), idempotency_key, 202)

    @route
    def cancel_turn(self, session_id: str, turn_id: str, *, idempotency_key: str | None = None) -> Steps[Turn]:
        return post(Turn, path("sessions", session_id, "turns", turn_id, "cancel"), Empty(), idempotency_key)

    @route
    def inspect_turn(self, session_id: str, turn_id: str) -> Steps[Turn]:
        return get(Turn, path("sessions", session_id, "turns", turn_id))

    @route
    def inspect_tool_calls(self, session_id: str, turn_id: str) -> Steps[contract.ToolCallPage]:
        return get(contract.ToolCallPage, path("sessions", session_id, "turns", turn_id, "tools"))

    @route
    def timeline(
        self, session_id: str, turn_id: str, *, after: str | None = None, limit: int | None = None
    ) -> Steps[extensions.Timeline]:
        timeline = path("sessions", session_id, "turns", turn_id, "timeline")
        return get(extensions.Timeline, timeline, after=after, limit=limit)

    @route
    def list_turns(
        self, session_id: str, *, order: Order = "asc", after: str | None = None, limit: int | None = None
    ) -> Steps[extensions.TurnPage]:
        return get(extensions.TurnPage, path("sessions", session_id, "turns"), order=order, after=after, limit=limit)

    @route
    def list_messages(
        self, session_id: str, *, order: Order = "asc", after: str | None = None, limit: int | None = None
    ) -> Steps[extensions.MessagePage]:
        messages = path("sessions", session_id, "messages")
        return get(extensions.MessagePage, messages, order=order, after=after, limit=limit)

    # Events

    @route
    def list_events(self, session_id: str, *, after: str | None = None, limit: int = 100) -> Steps[contract.EventPage]:
        return get(contract.EventPage, path("sessions", session_id, "events"), after=after, limit=limit)

    @streamed
    def stream(self, session_id: str, *, after: str | None = None, keep_alives: bool = False) -> Reader[StreamItem]:
        """Everything in a Session, from its start or after a cursor, until it ends or gives an `EventGap`."""
        return EventReader(session_id, after, keep_alives, self.bounds)

    @streamed
    def stream_text(
        self, session_id: str, turn_id: str, *, after: str | None = None, keep_alives: bool = False
    ) -> Reader[TextItem]:
        """One Turn's new text as strings, with its resets and events, up to its terminal event.

        `after` skips history, and must lie before the Turn's first text.
        """
        return TextReader(session_id, turn_id, after, keep_alives, self.bounds)

    # Artifacts

    @route
    def upload_artifact(
        self, content: bytes, media_type: str = BINARY, *, idempotency_key: str | None = None
    ) -> Steps[ArtifactReference]:
        """Text must be UTF-8, or have its charset in `media_type`. It is kept as UTF-8."""
        if not 0 < len(content) <= self.bounds.artifact_bytes:
            raise InvalidInput(f"an artifact holds 1 to {self.bounds.artifact_bytes:,} bytes")
        headers = {"Content-Type": media_type.strip()}
        call = mutation("POST", path("artifacts"), idempotency_key, headers=headers, content=content, statuses=(201,))
        return (yield call).decoded(ArtifactReference)

    @streamed
    def open_artifact(self, artifact: str | ArtifactReference) -> Reader[bytes]:
        """The content, piece by piece. It is verified only when the iteration ends without an error."""
        return ArtifactReader(artifact, self.bounds)

    @route
    def read_artifact(self, artifact: str | ArtifactReference) -> Steps[bytes]:
        """The whole content, verified."""
        reader = ArtifactReader(artifact, self.bounds)
        received = yield reader.call()
        reader.start(received.headers)
        content = b"".join(reader.feed(received.content))
        reader.verify()
        return content

    @route
    def list_session_artifacts(self, session_id: str, *, after: str | None = None) -> Steps[contract.ArtifactPage]:
        return get(contract.ArtifactPage, path("sessions", session_id, "artifacts"), after=after)

    @route
    def delete_artifact(self, artifact_id: str, *, idempotency_key: str | None = None) -> Steps[None]:
        yield from delete(Empty, path("artifacts", artifact_id), idempotency_key)

    # What needs a person

    @route
    def list_approvals(
        self, *, state: Literal["pending"] | None = None, session_id: str | None = None, after: str | None = None
    ) -> Steps[contract.ApprovalPage]:
        return get(contract.ApprovalPage, path("approvals"), state=state, session_id=session_id, after=after)

    @route
    def inspect_approval(self, approval_id: str) -> Steps[contract.Approval]:
        return get(contract.Approval, path("approvals", approval_id))

    @route
    def preview_approval(self, approval_id: str) -> Steps[extensions.ApprovalPreview]:
        return get(extensions.ApprovalPreview, path("approvals", approval_id, "preview"))

    @route
    def get_decision(self, approval_id: str) -> Steps[extensions.Decision]:
        return get(extensions.Decision, path("approvals", approval_id, "decision"))

    @route
    def decide_approval(
        self, approval_id: str, decision: Literal["approved", "denied"], *, idempotency_key: str | None = None
    ) -> Steps[contract.Approval]:
        return _decide(approval_id, decision, idempotency_key)

    @route
    def approve(self, approval_id: str, *, idempotency_key: str | None = None) -> Steps[contract.Approval]:
        return _decide(approval_id, "approved", idempotency_key)

    @route
    def deny(self, approval_id: str, *, idempotency_key: str | None = None) -> Steps[contract.Approval]:
        return _decide(approval_id, "denied", idempotency_key)

    @route
    def list_inbox(
        self, *, session_id: str | None = None, after: str | None = None, limit: int | None = None
    ) -> Steps[extensions.InboxPage]:
        return get(extensions.InboxPage, path("inbox"), session_id=session_id, after=after, limit=limit)

    @route
    def list_operations(
        self, *, stage: Literal["unknown"] = "unknown", after: str | None = None, limit: int | None = None
    ) -> Steps[extensions.OperationPage]:
        return get(extensions.OperationPage, path("operations"), stage=stage, after=after, limit=limit)

    @route
    def inspect_operation(self, operation_id: str) -> Steps[extensions.Operation]:
        return get(extensions.Operation, path("operations", operation_id))
