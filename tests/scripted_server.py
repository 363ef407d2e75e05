"""Canned answers in the runtime's wire format, for testing clients."""

import json

import httpx

NOW = "2027-01-02T03:04:05Z"
SESSION, TURN, APPROVAL, ARTIFACT, OPERATION, AGENT, REVISION, INPUT = (
    f"{prefix}_{'a' * 16}" for prefix in ("sess", "turn", "appr", "art", "op", "agent", "arev", "inpt")
)


def cursor(number):
    return f"cur_{number:016}"


def session(state="open"):
    ids = {"id": SESSION, "agent_id": AGENT, "agent_revision_id": REVISION}
    return ids | {"state": state, "created_at": NOW, "updated_at": NOW}


def session_view(state="open", **fields):
    return {"session": session(state), "queued_turn_count": 0, "queued_turns_truncated": False} | fields


def turn(state="succeeded", **fields):
    return {"id": TURN, "input_id": INPUT, "position": 1, "state": state} | fields


def admitted():
    parts = [{"kind": "text", "text": "hi"}]
    return {"input": {"id": INPUT, "parts": parts, "accepted_at": NOW}, "turn": turn("running")}


def approval(state="pending"):
    ids = {"id": APPROVAL, "session_id": SESSION, "turn_id": TURN, "tool_call_id": "call", "policy_revision": "p"}
    scope = {"action": {"verb": "execute", "target": "workspace-service"}, "scope": {"maximum_uses": 1}}
    return ids | scope | {"requester": "developer", "state": state, "expires_at": NOW}


def operation(stage="unknown"):
    ids = {"id": OPERATION, "session_id": SESSION, "turn_id": TURN, "kind": "tool", "name": "refund"}
    return ids | {"stage": stage, "created_at": NOW, "attempts": [], "outcomes": []}


def token(**fields):
    ids = {"id": "tok_1", "tenant": "local", "principal": "ann", "roles": []}
    return ids | {"created_at": NOW, "expires_at": NOW} | fields


def event(number, kind, turn_id=TURN):
    body = {"id": f"evt_{number:016}", "cursor": cursor(number), "sequence": number, "kind": kind}
    return body | {"session_id": SESSION, "occurred_at": NOW} | ({"turn_id": turn_id} if turn_id else {})


def frame(name, body, number=None):
    position = f"id: {cursor(number)}\n" if number else ""
    return f"{position}event: {name}\ndata: {json.dumps(body, ensure_ascii=False)}\n\n".encode()


def happened(number, kind, turn_id=TURN):
    return frame("event", event(number, kind, turn_id), number)


def chunk(number, offset, text, turn_id=TURN):
    return frame("chunk", {"turn_id": turn_id, "number": number, "offset": offset, "text": text}, number)


def delta(offset, text):
    return frame("delta", {"turn_id": TURN, "offset": offset, "text": text, "transient": True})


def reset(number):
    return frame("reset", {"turn_id": TURN}, number)


class Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A body that arrives piece by piece. A piece that is an exception is raised."""

    def __init__(self, pieces):
        self.pieces, self.taken, self.closed = pieces, 0, False

    def __iter__(self):
        for piece in self.pieces:
            if isinstance(piece, BaseException):
                raise piece
            self.taken += 1
            yield piece

    async def __aiter__(self):
        for piece in self:
            yield piece

    def close(self):
        self.closed = True

    async def aclose(self):
        self.close()


def answer(body, status=200, headers=()):
    def respond(request):
        given = {"X-Request-ID": request.headers["X-Request-ID"], "Content-Type": "application/json", **dict(headers)}
        if isinstance(body, Pieces):
            return httpx.Response(status, headers=given, stream=body)
        return httpx.Response(status, headers=given, content=body if isinstance(body, bytes) else json.dumps(body))

    return respond


def events(*pieces):
    return answer(Pieces(pieces), headers={"Content-Type": "text/event-stream"})


def refusal(status, code, message="no", headers=(), **envelope):
    def respond(request):
        error = {"code": code, "message": message, "retryable": code == "unavailable"}
        body = {"request_id": request.headers["X-Request-ID"], "error": error} | envelope
        return answer(body, status, headers)(request)

    return respond


class Script(httpx.MockTransport):
    """Gives its answers in order, and keeps the requests."""

    def __init__(self, *answers):
        super().__init__(self._respond)
        self.answers, self.requests = list(answers), []

    def _respond(self, request):
        self.requests.append(request)
        respond = self.answers.pop(0)
        if isinstance(respond, BaseException):
            raise respond
        return respond(request)

    @property
    def lines(self):
        return [f"{request.method} {request.url.raw_path.decode()}" for request in self.requests]

    def body(self, index=-1):
        return json.loads(self.requests[index].content)
