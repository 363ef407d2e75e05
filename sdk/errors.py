"""The one exception tree of the package."""

from typing import Literal

FailureCode = Literal["invalid_input", "conflict", "not_found", "unavailable", "internal"]


class AgentRuntimeError(Exception):
    """The base of every error that this package raises."""


class DefinitionError(AgentRuntimeError, ValueError):
    """A tool, Agent, workflow or App is declared in a way that cannot run."""


class SetupError(AgentRuntimeError):
    """The runtime cannot start. The message names the cause and the remedy."""


class ToolError(AgentRuntimeError):
    """Raise this in a tool for a definite failure: the effect did not happen. The model reads the text."""


class RequestError(AgentRuntimeError):
    """The runtime refused a request. The message is safe to show: it holds no secret and no user content."""

    code: FailureCode = "internal"
    status = 500
    retryable = False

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


REQUEST_ERRORS: dict[FailureCode, type[RequestError]] = {
    error.code: error for error in (InvalidInput, NotFound, Conflict, Unavailable, RequestError)
}
