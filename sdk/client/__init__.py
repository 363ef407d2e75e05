"""`Client` and `AsyncClient`: every route of the runtime, with its logic written once."""

from agentruntime.client.clients import AsyncClient, Client
from agentruntime.client.readers import KeepAlive
from agentruntime.client.replies import Reply
from agentruntime.client.streams import AsyncStream, Stream
from agentruntime.client.wire import Bounds, new_idempotency_key, new_request_id

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Bounds",
    "Client",
    "KeepAlive",
    "Reply",
    "Stream",
    "new_idempotency_key",
    "new_request_id",
]
