"""Each bound on what a request holds: at it the request is taken, and just past it the refusal names it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentruntime.api.openai_chat import MAX_MODELS
from tests.stack.holdings import RUN
from tests.stack.test_contract import AGENT, text
from tests.support.services import unique_name


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def of_bytes(size):
    """A JSON value that is stored in that many."""
    return "a" * (size - 2)


def padded(size):
    return b'{"text": "Hi"}'.ljust(size)


def agent_with_schema(depth):
    schema = {"type": "object", "properties": {}, "default": nested(depth - 1)}
    version = "agent-runtime.tool-input/v2"
    tool = {"name": "ping", "description": "Ping.", "input_schema_version": version, "input_schema": schema}
    return AGENT | {"name": unique_name(), "tools": [tool]}


def messages(count):
    return [{"id": str(number), "role": "user", "content": "Hi"} for number in range(count)]


ASK, SIGNAL = "POST sessions/{agent}/ask?wait=0", "POST sessions/{workflow}/signals/add"
# The limit, the request, its options for a size, and words of the refusal.
LIMITS = {
    "body": (4 * 2**20, ASK, lambda n: {"content": padded(n)}, "4 MiB"),
    "context's nesting": (64, ASK, lambda n: {"json": {"text": "Hi", "context": nested(n)}}, "more than 64 deep"),
    "signal's nesting": (64, SIGNAL + "-more", lambda n: {"json": nested(n)}, "more than 64 deep"),
    "schema's nesting": (64, "POST admin/agents", lambda n: {"json": agent_with_schema(n)}, "more than 64 deep"),
    "text": (65536, ASK, lambda n: {"json": text("é" + "a" * (n - 2))}, "65536 bytes"),
    "context": (65536, ASK, lambda n: {"json": {"text": "Hi", "context": of_bytes(n)}}, "65536 bytes"),
    "signal": (65536, SIGNAL, lambda n: {"json": of_bytes(n)}, "65536 bytes"),
    "parts": (32, ASK, lambda n: {"json": {"parts": text("Hi")["parts"] * n}}, "<= 32"),
    "artifact": (8 * 2**20, "POST artifacts", lambda n: {"content": bytes(n)}, "8 MiB"),
    "wait": (300, "POST sessions/{agent}/ask", lambda n: {"json": {"text": "Hi"}, "params": {"wait": n}}, "<= 300"),
    "limit": (1000, "GET sessions", lambda n: {"params": {"limit": n}}, "<= 1000"),
    "chat": (4096, "POST chat/completions", lambda n: {"json": {"model": "bank", "messages": messages(n)}}, "<= 4096"),
    "AG-UI": (4096, "POST ag-ui/bank", lambda n: {"json": RUN | {"messages": messages(n)}}, "4096 messages"),
}


@pytest.fixture
def boss(bank):
    return bank.person("boss", "admin", tenant=unique_name())


@pytest.mark.parametrize("name", LIMITS)
def test_a_request_is_taken_at_its_limit_and_refused_just_past_it(boss, name):
    most, line, options, words = LIMITS[name]
    sessions = {"agent": boss.create_session("bank").id, "workflow": boss.create_session("tally").id}
    method, path = line.format(**sessions).split()
    past, at = (boss.http.request(method, f"/v1/{path}", **options(size)) for size in (most + 1, most))
    assert past.status_code == 400 and words in past.json()["error"]["message"], past.text
    assert at.is_success, at.text


def test_one_answer_to_interrupts_too_many_is_refused(boss):
    def refusal(count):
        resume = [{"interruptId": "a", "status": "cancelled"}] * count
        return boss.http.post("/v1/ag-ui/bank", json=RUN | {"resume": resume}).json()["error"]["message"]

    assert "1024 answers" in refusal(1025) and "no such thread" in refusal(1024)


def test_the_list_of_models_stops_at_its_limit_and_that_of_agents_goes_on(boss):
    names = [f"agent-{number}" for number in range(MAX_MODELS + 1 - len(boss.list_agents().agents))]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: boss.create_agent(name, **AGENT), names))
    assert len(boss.http.get("/v1/models").json()["data"]) == MAX_MODELS
    assert len(boss.list_agents(after=boss.list_agents(limit=MAX_MODELS).next).agents) == 1
