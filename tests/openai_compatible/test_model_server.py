"""The server that tests use for a model is as strict as a real one."""

import httpx
import pytest


def calling(call_id="a", name="add", arguments="{}"):
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": arguments}}]}


USER, RESULT = {"role": "user", "content": "hi"}, {"role": "tool", "tool_call_id": "a", "content": "ok"}


@pytest.mark.parametrize(
    ("history", "status"),
    [
        ([calling(), RESULT], 200),
        ([calling()], 400),
        ([calling(), USER, RESULT], 400),
        ([calling(), RESULT, RESULT], 400),
        ([calling("b"), RESULT], 400),
        ([calling(), RESULT, calling(), RESULT], 400),
        ([calling(arguments="{"), RESULT], 400),
        ([calling(name="a.b"), RESULT], 400),
        ([USER], 400),
    ],
)
def test_the_test_server_refuses_malformed_history(model_server, history, status):
    script = model_server.script()
    body = {"model": "any", "messages": [{"role": "user", "content": f"for {script.key}"}, *history]}
    response = httpx.post(f"{model_server.url}/chat/completions", json=body, trust_env=False)
    assert (response.status_code, len(script.requests)) == (status, 1)
