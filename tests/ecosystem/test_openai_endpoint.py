"""The official `openai` client against the runtime, with its own retries left on."""

import json

import httpx
import openai
import pytest

from tests.support.manual import run_example
from tests.support.model_server import CallTool, Cut, Gate, Status


@pytest.fixture(scope="module")
def api(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.developer_token) as api:
        yield api


def chat(api, text, model="support", **more):
    return api.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **more)


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_models_are_the_agents_that_callers_may_open(api):
    names = {each.id for each in api.models.list()}
    assert {"support", "judge", "shout"} <= names and "clerk" not in names
    assert api.models.retrieve("support").id == "support"
    with pytest.raises(openai.NotFoundError, match="no Agent"):
        chat(api, "Hi", "gpt-5")
    with pytest.raises(openai.AuthenticationError):
        api.with_options(api_key="wrong").models.list()


def test_a_conversation_runs_the_agents_own_tools(api, client, model_server):
    script = model_server.script(CallTool("look", {"key": "x"}), lambda request: request.results[0])
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cGl4ZWxz"}}
    messages = [
        {"role": "system", "content": "Speak French."},
        {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
        {"role": "assistant", "content": "Oui."},
        {"role": "user", "content": [{"type": "text", "text": script.key}, image]},
    ]
    harmless = {"temperature": 0.2, "n": 1, "tools": [], "stop": None, "user": "ann", "tool_choice": "auto"}
    raw = api.chat.completions.with_raw_response.create(
        model="support", messages=messages, metadata={"page": "cart"}, **harmless
    )
    reply, sent = raw.parse(), script.requests[0].messages
    assert json.loads(reply.choices[0].message.content) == {"found": "x", "context": {"page": "cart"}}
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.prompt_tokens == sum(each.input_tokens for each in script.requests)
    assert [each["role"] for each in sent] == ["system", "user", "assistant", "user"]
    assert sent[0]["content"] == "Help." and "Speak French." in json.dumps(sent[1])
    assert json.dumps(sent).count("base64,cGl4ZWxz") == 2
    assert client.inspect_session(raw.headers["X-Session-ID"]).session.state == "completed"


def test_a_stream_arrives_while_the_model_is_still_speaking(api, model_server):
    gate = Gate()
    script = model_server.script(["Let me look.", CallTool("look", {"key": "x"})], ["Première ", gate, "moitié 🙂"])
    stream, chunks = chat(api, script.key, stream=True, stream_options={"include_usage": True}), []
    while not text_of(chunks).endswith("Première "):
        chunks.append(next(stream))
    gate.release()
    chunks += stream
    assert text_of(chunks) == "Let me look.\n\nPremière moitié 🙂"
    assert chunks[-2].choices[0].finish_reason == "stop" and chunks[-1].usage.completion_tokens > 0


def test_the_output_cap_reaches_the_model(api, model_server):
    script = model_server.script("one two three four")
    choice = chat(api, script.key, max_completion_tokens=2).choices[0]
    assert (script.requests[0].output_cap, choice.finish_reason) == (2, "length")


def test_typed_output_and_workflows_send_only_their_final_reply(api, model_server):
    script = model_server.script("nonsense", '```json\n{"score": 3}```')
    stream = chat(api, script.key, "judge", stream=True, response_format={"type": "json_object"})
    assert json.loads(text_of(stream)) == {"score": 3}
    assert text_of(chat(api, "quiet", "shout", stream=True)) == "QUIET"


@pytest.mark.parametrize(
    "parameter",
    [
        {"n": 2},
        {"stop": ["\n"]},
        {"logprobs": True},
        {"tools": [{"type": "function", "function": {"name": "mine"}}]},
        {"response_format": {"type": "json_object"}},
        {"made_up": 1},
        {"messages": [{"role": "assistant", "content": "Hello"}]},
        {"messages": [{"role": "system", "content": "Hello"}]},
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(api, parameter):
    with pytest.raises(openai.BadRequestError) as raised:
        chat(api, "Hi", extra_body=parameter)
    assert [raised.value.param] == list(parameter)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" ", "empty"),
        ([{"type": "image_url", "image_url": {"url": "photo.png"}}], "fetches no URL"),
        ([{"type": "image_url", "image_url": {"url": "data:image/png;base64,???"}}], "base64"),
        ([{"type": "input_audio"}], "input_audio"),
    ],
)
def test_bad_content_names_its_cause(api, content, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        chat(api, content)


def test_an_approval_is_never_retried_and_the_same_key_collects_the_reply(api, client, model_server, effects):
    script = model_server.script(lambda request: CallTool("pay", {"key": script.key}), "Paid.")
    key = {"Idempotency-Key": script.key}
    with pytest.raises(openai.ConflictError) as raised:
        chat(api, script.key, extra_headers=key)
    assert raised.value.code == "needs_approval"
    [approval] = client.list_approvals(session_id=raised.value.response.headers["X-Session-ID"]).approvals
    client.decide_approval(approval.id, "approved")
    assert chat(api, script.key, extra_headers=key).choices[0].message.content == "Paid."
    assert (effects.count(script.key), len(script.requests)) == (1, 2)
    with pytest.raises(openai.APIError, match="needs a person"):
        list(chat(api, model_server.script(CallTool("pay", {"key": "x"})).key, stream=True))


def test_a_failure_is_an_error_and_is_not_retried(api, model_server):
    script = model_server.script(Status(401))
    with pytest.raises(openai.APIStatusError, match="refused the API key"):
        chat(api, script.key)
    assert len(script.requests) == 1


@pytest.fixture
def unlucky_api(api):
    """Its first request runs to the end, and then the answer is lost."""
    answers = []

    def lose_the_first(response):
        answers.append(response.read())
        if len(answers) == 1:
            raise httpx.ReadError("connection reset")

    with openai.DefaultHttpxClient(event_hooks={"response": [lose_the_first]}) as http:
        yield api.with_options(http_client=http)


@pytest.mark.parametrize("model", ["support", "shout"])
def test_a_retry_after_a_lost_answer_starts_no_second_turn_that_could_have_effects(unlucky_api, model_server, model):
    script = model_server.script("First.", "Second.")
    with pytest.raises(openai.ConflictError, match="Idempotency-Key"):
        chat(unlucky_api, script.key, model)
    assert len(script.requests) == (model == "support")


def test_a_retry_with_a_key_collects_the_lost_answer(unlucky_api, model_server):
    script = model_server.script("First.", "Second.")
    reply = chat(unlucky_api, script.key, extra_headers={"Idempotency-Key": script.key})
    assert (reply.choices[0].message.content, len(script.requests)) == ("First.", 1)


def test_an_agent_that_has_no_effects_is_simply_asked_again(unlucky_api, model_server):
    script = model_server.script('{"score": 1}', '{"score": 2}')
    assert json.loads(chat(unlucky_api, script.key, "judge").choices[0].message.content) == {"score": 2}


def test_text_that_is_taken_back_ends_the_stream_with_an_error(api, model_server):
    gate = Gate()
    stream = chat(api, model_server.script(["Wrong ", gate, Cut], "Right").key, stream=True)
    while not text_of([next(stream)]):
        pass
    gate.release()
    with pytest.raises(openai.APIError, match="cannot take text back"):
        list(stream)


def test_the_documented_example(environment, capsys):
    run_example("front-ends.md", "OpenAI clients")["client"].close()
    assert capsys.readouterr().out == "echo: Where is order A7?"
