"""Refusals, lost answers, answers that break the contract, and bad arguments."""

import json

import httpx
import pytest

from agentruntime import (
    Budget,
    Conflict,
    InvalidInput,
    NotFound,
    ProtocolError,
    RequestError,
    TransportError,
    Unauthorized,
    Unavailable,
)
from tests.client.samples import ENDED, OPEN, done
from tests.scripted_server import (
    SESSION,
    TURN,
    Pieces,
    answer,
    refusal,
)

OTHER_REQUEST = "req_" + "b" * 16
BAD_ANSWERS = {
    "unknown field": answer(ENDED | {"extra": 1}),
    "trailing JSON": answer(json.dumps(ENDED).encode() + b"{}"),
    "malformed ID": answer(ENDED | {"id": "7"}),
    "broken UTF-8": answer(b'{"id": "\xff"}'),
    "not JSON": answer(ENDED, headers={"Content-Type": "text/html"}),
    "compressed": answer(Pieces([b""]), headers={"Content-Encoding": "gzip"}),
    "wrong status": answer(ENDED, 201),
    "redirect": answer(b"", 307, {"Location": "/elsewhere"}),
    "other request": answer(ENDED, headers={"X-Request-ID": OTHER_REQUEST}),
    "other request's failure": refusal(404, "not_found", request_id=OTHER_REQUEST),
    "unknown code": refusal(400, "teapot"),
    "code and status disagree": refusal(500, "not_found"),
    "failure with a trace": refusal(500, "internal", trace="..."),
    "failure too long in bytes": refusal(400, "invalid_input", "é" * 600),
    "failure with an escape sequence": refusal(400, "invalid_input", "\x1b[2J"),
}


@pytest.mark.parametrize("name", BAD_ANSWERS)
async def test_an_answer_that_breaks_the_contract_is_rejected_without_a_retry(connect, name):
    client, script = connect(BAD_ANSWERS[name])
    with pytest.raises(ProtocolError):
        await done(client.inspect_turn(SESSION, TURN))
    assert len(script.requests) == 1


@pytest.mark.parametrize(("headers", "taken"), [({"Content-Length": "6000"}, 0), ({}, 2)])
async def test_an_oversized_response_is_dropped_before_it_is_buffered(connect, headers, taken):
    body = Pieces([b" " * 60] * 100)
    client, _ = connect(answer(body, headers=headers), response_bytes=100)
    with pytest.raises(ProtocolError, match="100 bytes"):
        await done(client.me())
    assert (body.taken, body.closed) == (taken, True)


@pytest.mark.parametrize("kind", [InvalidInput, NotFound, Unauthorized, Conflict, Unavailable, RequestError])
async def test_a_refusal_becomes_its_error(connect, kind):
    client, script = connect(refusal(kind.status, kind.code, "why", {"Retry-After": "2"}))
    with pytest.raises(RequestError, match="why") as caught:
        await done(client.me())
    error = caught.value
    assert (type(error), error.retry_after, error.retryable) == (kind, 2, kind is Unavailable)
    assert error.request_id == script.requests[0].headers["X-Request-ID"]


@pytest.mark.parametrize("trouble", [httpx.ReadTimeout("slow"), lambda request: httpx.Response(502)])
async def test_a_lost_mutation_carries_the_key_to_retry_with(connect, trouble):
    client, script = connect(trouble, answer(OPEN, 201))
    with pytest.raises(TransportError) as caught:
        await done(client.create_session("a"))
    await done(client.create_session("a", idempotency_key=caught.value.idempotency_key))
    assert [request.headers["Idempotency-Key"] for request in script.requests] == [caught.value.idempotency_key] * 2


@pytest.mark.parametrize(
    "misuse",
    [
        lambda client: client.cancel_session(f"{SESSION}/turns/{TURN}"),
        lambda client: client.inspect_session(""),
        lambda client: client.close_session(SESSION, idempotency_key="two words"),
        lambda client: client.ask(SESSION, "hi", wait=301),
        lambda client: client.ask(SESSION, [1]),
        lambda client: client.signal(SESSION, "n", object()),
        lambda client: client.upload_artifact(b""),
        lambda client: client.upload_artifact(b"x", "text/é"),
        lambda client: client.create_session("a", budget=Budget(on_exhausted="fail")),
    ],
)
async def test_bad_arguments_are_refused_before_anything_is_sent(connect, misuse):
    client, script = connect()
    with pytest.raises(InvalidInput):
        await done(misuse(client))
    assert not script.requests
