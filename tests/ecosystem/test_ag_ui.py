"""AG-UI, read with its own package's types, and the browser example."""

import json
from uuid import uuid4

import httpx
import pytest
from ag_ui import core
from playwright.sync_api import expect
from pydantic import TypeAdapter

from tests.support.browser import MISSING, chromium, find_chromium
from tests.support.model_server import CallTool, Cut, Gate, Status

read_event = TypeAdapter(core.Event).validate_json


class Thread:
    def __init__(self, server, agent="support", token=None, thread_id=None):
        self.url, self.id = f"{server.url}/v1/ag-ui/{agent}", thread_id or str(uuid4())
        self.headers = {"Authorization": f"Bearer {token or server.developer_token}"}

    def events(self, *messages, **fields):
        messages = [user(each) if isinstance(each, str) else each for each in messages]
        body = core.RunAgentInput(thread_id=self.id, run_id=str(uuid4()), messages=messages, **fields)
        content = body.model_dump_json(by_alias=True)
        with httpx.stream("POST", self.url, content=content, headers=self.headers, timeout=90) as response:
            if response.status_code != 200:
                raise AssertionError(f"{response.status_code} {response.read()}")
            self.session_id = response.headers["X-Session-ID"]
            yield from (read_event(line[6:]) for line in response.iter_lines() if line.startswith("data: "))

    def run(self, *messages, **fields):
        return list(self.events(*messages, **fields))

    def resume(self, events, status="resolved", **payload):
        return self.run(
            resume=[
                core.ResumeEntry(interrupt_id=each.id, status=status, payload=payload or None)
                for each in events[-1].outcome.interrupts
            ]
        )


def user(content):
    return core.UserMessage(id=str(uuid4()), content=content)


def kinds(events):
    names = [each.type.value for each in events]
    return " ".join(name for name, before in zip(names, [None, *names], strict=False) if name != before)


def said(events):
    return "".join(each.delta for each in events if isinstance(each, core.TextMessageContentEvent))


TEXT = "TEXT_MESSAGE_START TEXT_MESSAGE_CONTENT TEXT_MESSAGE_END"
CALL = "TOOL_CALL_START TOOL_CALL_ARGS TOOL_CALL_END"


def test_a_thread_is_a_session_and_a_message_is_admitted_once(server, model_server):
    script = model_server.script(["Looking.", CallTool("look", {"key": "x"})], "Found it.", "Again.")
    thread, first = Thread(server), user(script.key)
    earlier = [user("Hello"), core.AssistantMessage(id="a", content="Hi")]
    events = thread.run(*earlier, first, forwarded_props={"page": 1})
    assert kinds(events) == f"RUN_STARTED {TEXT} {CALL} TOOL_CALL_RESULT {TEXT} RUN_FINISHED"
    assert (said(events), events[-1].outcome.type, events[-1].thread_id) == ("Looking.Found it.", "success", thread.id)
    [result] = [each for each in events if isinstance(each, core.ToolCallResultEvent)]
    assert json.loads(result.content)["context"] == {"forwardedProps": {"page": 1}}
    assert said(Thread(server, thread_id=thread.session_id).run(first, "More")) == "Again."
    assert said(thread.run(first)) == said(events)
    assert [each.user_texts for each in script.requests[2:]] == [["Hello", script.key, "More"]]


def test_a_thread_belongs_to_its_caller_and_its_agent(server):
    mine = Thread(server)
    mine.run("Hello")
    theirs = Thread(server, token=server.admin_token, thread_id=mine.id)
    theirs.run("Hello")
    assert theirs.session_id != mine.session_id
    with pytest.raises(AssertionError, match="404"):
        Thread(server, token=server.admin_token, thread_id=mine.session_id).run("Hello")
    with pytest.raises(AssertionError, match="another Agent"):
        Thread(server, "judge", thread_id=mine.session_id).run("Hello")
    with pytest.raises(AssertionError, match="no running Turn"):
        mine.run()
    assert "threadId" in httpx.post(mine.url, headers=mine.headers, json={}).json()["error"]["message"]


@pytest.mark.parametrize(
    ("answer", "result"),
    [({"approved": True}, "paid"), ({"approved": False}, "denied"), ({"status": "cancelled"}, "denied")],
)
def test_an_approval_is_an_interrupt(server, model_server, effects, answer, result):
    script = model_server.script(lambda _: CallTool("pay", {"key": script.key}), lambda request: request.results[0])
    thread = Thread(server)
    paused = thread.run(script.key)
    assert kinds(paused) == f"RUN_STARTED {CALL} RUN_FINISHED"
    [interrupt] = paused[-1].outcome.interrupts
    assert (interrupt.tool_call_id, interrupt.message) == (paused[1].tool_call_id, f'pay(key="{script.key}")')
    assert thread.run()[-1].outcome.interrupts == [interrupt]
    with pytest.raises(AssertionError, match="resume it first"):
        thread.run("Something else")
    with pytest.raises(AssertionError, match="payload"):
        thread.resume(paused, approved="yes")
    for _ in range(2):
        resumed = thread.resume(paused, **answer)
        assert kinds(resumed) == f"RUN_STARTED TOOL_CALL_RESULT {TEXT} RUN_FINISHED"
        assert resumed[1].tool_call_id == interrupt.tool_call_id and result in said(resumed)
    assert effects.count(script.key) == (result == "paid")


def test_a_sub_agents_approval_interrupts_the_thread(server, model_server):
    child = model_server.script(CallTool("pay", {"key": "child"}), "The clerk paid.")
    script = model_server.script(CallTool("clerk", {"input": child.key}), lambda request: request.results[0])
    thread = Thread(server)
    paused = thread.run(script.key)
    assert [each.tool_call_id for each in paused[-1].outcome.interrupts] == [paused[1].tool_call_id]
    assert said(thread.resume(paused, approved=True)) == "The clerk paid."


def test_the_caller_cannot_give_an_approval_that_belongs_to_a_role(server, model_server, effects):
    script = model_server.script(lambda _: CallTool("wire", {"key": script.key}))
    thread = Thread(server)
    still_paused = thread.resume(thread.run(script.key), approved=True)
    assert [each.reason for each in still_paused[-1].outcome.interrupts] == ["agentruntime:approval"]
    assert thread.resume(still_paused, "cancelled")[-1].outcome.type == "cancelled"
    assert effects.count(script.key) == 0


def test_a_snapshot_removes_a_reply_that_broke_off(server, model_server):
    gate = Gate()
    message, events = user(model_server.script(["Wrong ", gate, Cut], "Right").key), []
    for event in Thread(server).events(message):
        events.append(event)
        if said(events):
            gate.release()
    assert kinds(events) == f"RUN_STARTED {TEXT} MESSAGES_SNAPSHOT {TEXT} RUN_FINISHED"
    [at] = [index for index, each in enumerate(events) if isinstance(each, core.MessagesSnapshotEvent)]
    assert (said(events[:at]).strip(), events[at].messages, said(events[at:])) == ("Wrong", [message], "Right")


def test_failures_typed_output_and_workflows(server, model_server):
    assert kinds(Thread(server).run(model_server.script(Status(401)).key)) == "RUN_STARTED RUN_ERROR"
    assert Thread(server, "judge").run(model_server.script('{"score": 3}').key)[-1].result == {"score": 3}
    assert said(Thread(server, "shout").run("quiet")).split() == ["Thinking", "QUIET"]


def test_only_the_named_origin_is_allowed(server, origin):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for caller, allowed in ((origin, origin), ("http://elsewhere.test", None)):
        response = httpx.options(f"{server.url}/v1/chat/completions", headers=asking | {"Origin": caller})
        assert response.headers.get("Access-Control-Allow-Origin") == allowed


@pytest.mark.skipif(not find_chromium(), reason=MISSING)
def test_the_browser_example_streams_and_approves(server, origin, model_server, effects):
    gate = Gate()
    script = model_server.script(lambda _: CallTool("pay", {"key": script.key}), ["<b>Paid</b> ", gate, "in full."])
    with chromium() as browser:
        page = browser.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{origin}/browser.html")
        page.get_by_label("Agent").fill(f"{server.url}/v1/ag-ui/support")
        page.get_by_label("Token").fill(server.developer_token)
        page.get_by_label("Message").fill(script.key)
        page.get_by_role("button").click()
        expect(page.get_by_role("log")).to_contain_text("<b>Paid</b>", timeout=60_000)
        gate.release()
        expect(page.get_by_role("log")).to_contain_text("<b>Paid</b> in full.", timeout=60_000)
    assert effects.count(script.key) == 1
