"""The one exception tree of the package."""

from typing import Literal

FailureCode = Literal["invalid_input", "conflict", "not_found", "unavailable", "internal"]


class AgentRuntimeError(Exception):
    """The base of every error that this package raises."""

    idempotency_key: str | None = None
    """On an error from a client's mutation: the key under which the same call is safe to repeat."""


class DefinitionError(AgentRuntimeError, ValueError):
    """A tool, Agent, workflow or App is declared in a way that cannot run."""


class SetupError(AgentRuntimeError):
    """The runtime cannot start. The message names the cause and the remedy."""


class ToolError(AgentRuntimeError):
    """Raise this in a tool for a definite failure: the effect did not happen. The model reads the text."""

    step = ""
    """In a workflow, the step that failed."""


class Denied(ToolError):
    """In a workflow: a Policy or a person refused the call, or nobody approved it in time."""


class ReportedFailure(AgentRuntimeError):
    """An MCP server says that a call failed, and not whether it had its effect first."""


class WorkflowError(AgentRuntimeError):
    """A workflow asked for something that cannot be done, or a value does not fit its type."""


class RequestError(AgentRuntimeError):
    """The runtime refused a request. The message is safe to show: it holds no secret and no user content."""

    code: FailureCode = "internal"
    status = 500
    retryable = False
    details: dict[str, str] | None = None

    def __init__(self, message: str, *, retry_after: float | None = None, request_id: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.retry_after = retry_after
        self.request_id = request_id


class InvalidInput(RequestError):
    code = "invalid_input"
    status = 400


class NotFound(RequestError):
    """Absent, or someone else's."""

    code = "not_found"
    status = 404


class Unauthorized(NotFound):
    """The token is missing, unknown, expired or revoked."""

    status = 401


class Conflict(RequestError):
    code = "conflict"
    status = 409


class Unavailable(RequestError):
    """Try again with the same idempotency key."""

    code = "unavailable"
    status = 503
    retryable = True


class NotConfigured(AgentRuntimeError, ValueError):
    """A client's URL, token or bounds are missing or unusable."""


class TransportError(AgentRuntimeError):
    """No complete answer arrived. A mutation may still have been accepted: repeat it with the same idempotency key."""


class ProtocolError(AgentRuntimeError):
    """The response breaks the contract or a client's bounds, and was discarded."""


class StreamGap(AgentRuntimeError):
    """A stream cannot go on without leaving something out."""


class NotSucceeded(AgentRuntimeError):
    """A Reply has no text, because its Turn failed, was cancelled or is unfinished."""


REQUEST_ERRORS: dict[FailureCode, type[RequestError]] = {
    error.code: error for error in (InvalidInput, NotFound, Conflict, Unavailable, RequestError)
}
