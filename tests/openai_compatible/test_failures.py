"""Each failure of an OpenAI-compatible server names its cause, and says whether to try again."""

import time
from email.utils import formatdate

import pytest

from agentruntime.messages import Message
from tests.openai_compatible.adapter import KEY, PRIVATE, failure, flags
from tests.support.model_server import CallTool, Cut, End, Finish, Raw, Status


def refused(status, message="", **fields):
    return Status(status, {"error": {"message": f"{message} {KEY} {PRIVATE}", **fields}})


BROKEN = {"retryable", "maybe_billed"}
FAILURES = [
    (refused(401, code="invalid_api_key"), "OPENAI_API_KEY", set()),
    (Status(400, [{"error": {"code": 400, "message": "API key not valid."}}]), "OPENAI_API_KEY", set()),
    (refused(403), "denied access", set()),
    (refused(404, code="model_not_found"), "model's name", set()),
    (refused(400, "Model Not Exist"), "model's name", set()),
    (Status(400, {"detail": "Server is pinned to 'a'; requested 'b'."}), "model's name", set()),
    (refused(400, "gemma does not support tools"), "cannot call tools", set()),
    (refused(400, code="unsupported_value", param="temperature"), "unsupported_value, temperature", set()),
    (refused(400, code=KEY, param=PRIVATE), "refused the request", set()),
    (refused(429, code="insufficient_quota"), "no quota", set()),
    (refused(429, "You exceeded your current quota", code=429), "rate limited", {"retryable", "rate_limited"}),
    (refused(429, "Request too large for gpt-4o on tokens per min"), "context window", {"overflow"}),
    (refused(400, type="exceed_context_size_error"), "context window", {"overflow"}),
    (Status(502, "<html>Bad gateway</html>"), "HTTP 502", BROKEN),
    (refused(503), "HTTP 503", {"retryable"}),
    (Status(307, headers={"Location": "/v1/chat/completions"}), "redirect", set()),
    (Status(200, "<html></html>", {"Content-Type": "text/html"}), "base URL", set()),
    (Status(200, {"status": "ok"}), "base URL", set()),
    (refused(200, code=402), "no quota", {"maybe_billed"}),
    (["hi", Raw({"error": PRIVATE})], "an error in its reply", BROKEN),
    ([Raw(b'error: {"message":"exceeds the context size"}\n\n')], "context window", {"overflow", "maybe_billed"}),
    (["hi", Finish("error")], "middle", BROKEN),
    (["hi", CallTool("add"), Cut], "middle", BROKEN),
    (["hi", End], "middle", BROKEN),
    ([Cut], "closed the connection", BROKEN),
    (["hi", Raw(b"data: {oops\n\n")], "not JSON", BROKEN),
    ([Raw({"choices": [7]})], "not a chat completion", BROKEN),
    ([Finish("content_filter")], "content filter", {"maybe_billed"}),
    (lambda _: ["x" * 2**20] * 5, "over 4 MiB", {"maybe_billed"}),
    (lambda _: [Raw(b"x" * 2**20)] * 17, "over 16 MiB", {"maybe_billed"}),
]


@pytest.mark.parametrize(("reply", "cause", "expected"), FAILURES, ids=[cause for _, cause, _ in FAILURES])
async def test_a_failure_names_its_cause_and_is_not_retried(connect, reply, cause, expected):
    ask = connect(reply)
    error = await failure(ask)
    assert cause in str(error) and flags(error) == expected
    assert len(ask.requests) == 1


async def test_a_full_context_window_is_an_overflow(connect):
    assert flags(await failure(connect(window=100), messages=[Message("user", "word " * 100)])) == {"overflow"}


async def test_retry_after_is_read_as_seconds_or_a_date(connect):
    values = ["7", formatdate(time.time() + 500, usegmt=True), formatdate(0, usegmt=True), "soon", "9" * 400]
    ask = connect(*(Status(429, headers={"Retry-After": value}) for value in values))
    waits = [(await failure(ask)).retry_after_seconds for _ in values]
    assert waits == [7, pytest.approx(400, abs=101), 0, 0, 600]


async def test_a_wait_in_milliseconds_is_preferred(connect):
    ask = connect(Status(429, headers={"retry-after-ms": "1500", "Retry-After": "2"}))
    assert (await failure(ask)).retry_after_seconds == 1.5
