"""A scriptable OpenAI-compatible server that is as strict about history as real providers are.

    script = model_server.script([CallTool("add", {"a": 1}), CallTool("log")], ["It is ", gate, "two."])
    model = OpenAIModel(script.key, base_url=model_server.url)

A request goes to the script whose `key` is its model's name or is found in one of its user messages, so tests can
share a server, and an Agent too. Any other request goes to `default`, which echoes.

Each of a script's replies answers one request, and the last answers all the rest. A reply is a step, a list of steps,
or a function from the `Request` to either. A step is a `str`, which is streamed a word at a time, or one of the
classes below. A word is a token on the way out, and four bytes are one on the way in.
"""

import asyncio
import json
import re
import secrets
import threading
from dataclasses import dataclass, field

from aiohttp import web

WAIT_SECONDS = 60
_changed = threading.Condition()


def _announce():
    with _changed:
        _changed.notify_all()


def _wait_until(condition, what):
    with _changed:
        assert _changed.wait_for(condition, WAIT_SECONDS), f"the model server never saw {what}"


@dataclass
class CallTool:
    """`arguments` that are a string are sent as they are. `extra` goes beside the call's id."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    extra: dict = field(default_factory=dict)


@dataclass
class Delta:
    """One chunk with exactly this delta."""

    delta: dict


@dataclass
class Raw:
    """Bytes sent as they are, or a dict sent as one event."""

    data: bytes | dict


@dataclass
class Status:
    """The whole answer, in place of a stream. Only gates may come before it."""

    status: int
    body: dict | list | str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Finish:
    """End the reply. `usage` is True for the real counts, False for none, or the dict to report."""

    reason: str | None = None
    usage: bool | dict = True


class End:
    """End the HTTP body properly, with no closing events."""


class Cut:
    """Drop the connection."""


class Gate:
    """Holds each reply that reaches it until `release`, and none after that."""

    def __init__(self):
        self.arrivals = 0
        self._released = False
        self._waiters = []

    def wait_reached(self, count=1):
        _wait_until(lambda: self.arrivals >= count, f"{count} replies reach the gate")

    def release(self):
        with _changed:
            self._released = True
            waiters, self._waiters = self._waiters, []
        for loop, event in waiters:
            loop.call_soon_threadsafe(event.set)

    async def hold(self):
        event = asyncio.Event()
        with _changed:
            self.arrivals += 1
            _changed.notify_all()
            if self._released:
                return
            self._waiters.append((asyncio.get_running_loop(), event))
        await event.wait()


@dataclass
class Request:
    body: dict
    headers: dict
    client_port: int
    number: int = 0
    """How many requests its script had before."""
    refusal: str | None = None
    """Why it got a 400 and not the script's reply."""
    client_closed: bool = False
    """The client hung up before the reply's end."""

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def tool_names(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def user_texts(self):
        return [_text(message) for message in self.messages if message["role"] == "user"]

    @property
    def results(self):
        """The tool results that end the history: none at the start of a Turn."""
        results = []
        for message in reversed(self.messages):
            if message["role"] != "tool":
                break
            results.insert(0, _text(message))
        return results

    @property
    def input_tokens(self):
        return len(json.dumps([self.messages, self.body.get("tools")], ensure_ascii=False).encode()) // 4

    @property
    def output_cap(self):
        return self.body.get("max_completion_tokens") or self.body.get("max_tokens")

    def wait_closed(self):
        _wait_until(lambda: self.client_closed, "the client close its connection")


class Script:
    def __init__(self, key, replies, context_window=None):
        self.key = key
        self.replies = replies
        self.context_window = context_window
        self.requests = []
        self._answered = 0

    @property
    def refusals(self):
        return [request.refusal for request in self.requests if request.refusal]

    def wait_requests(self, count=1):
        _wait_until(lambda: len(self.requests) >= count, f"{count} requests for {self.key}")
        return self.requests[count - 1]

    def steps(self, request):
        request.refusal, code = _malformation(request), None
        needed_tokens = request.input_tokens + (request.output_cap or 0)
        if not request.refusal and self.context_window and needed_tokens > self.context_window:
            request.refusal = f"This model's maximum context length is {self.context_window} tokens."
            code = "context_length_exceeded"
        request.number = len(self.requests)
        self.requests.append(request)
        _announce()
        if request.refusal:
            return [Status(400, {"error": {"message": request.refusal, "type": "invalid_request_error", "code": code}})]
        reply = self.replies[min(self._answered, len(self.replies) - 1)]
        self._answered += 1
        if callable(reply) and not isinstance(reply, type):
            reply = reply(request)
        return reply if isinstance(reply, list | tuple) else [reply]


class ModelServer:
    """A context manager. It serves from a thread of its own, where scripts' functions run and must not block."""

    def __init__(self):
        self.default = Script("default", [lambda request: f"echo: {_text(request.messages[-1])}"])
        self._scripts = {}

    def script(self, *replies, key=None, context_window=None):
        script = Script(key or f"script-{secrets.token_hex(6)}", replies or self.default.replies, context_window)
        self._scripts = {**self._scripts, script.key: script}
        return script

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="model-server", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=256 * 1024 * 1024)
        app.router.add_post("/v1/chat/completions", self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def _script_for(self, request):
        if script := self._scripts.get(request.body["model"]):
            return script
        keys = sorted(self._scripts, key=len, reverse=True)
        found = (self._scripts[key] for text in reversed(request.user_texts) for key in keys if key in text)
        return next(found, self.default)

    async def _answer(self, http):
        port = http.transport.get_extra_info("peername")[1]
        request = Request(json.loads(await http.read()), dict(http.headers), port)
        reply = _Reply(http, request)
        try:
            return await reply.play(self._script_for(request).steps(request))
        except (asyncio.CancelledError, ConnectionError) as error:
            request.client_closed = True
            _announce()
            if isinstance(error, asyncio.CancelledError):
                raise
            return reply.response


class _Reply:
    def __init__(self, http, request):
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self._http = http
        self._request = request
        self._tokens = 0
        self._calls = 0

    async def play(self, steps):
        for step in steps:
            match step() if isinstance(step, type) else step:
                case Gate():
                    await step.hold()
                case Status(status, body, headers):
                    if isinstance(body, str):
                        return web.Response(status=status, text=body, headers=headers)
                    body = {"error": {"message": "Scripted failure."}} if body is None else body
                    return web.json_response(body, status=status, headers=headers)
                case Raw(data):
                    await self._send(data)
                case Cut():
                    self._http.transport.close()
                    return self.response
                case End():
                    return self.response
                case Finish(reason, usage):
                    return await self._finish(reason, usage)
                case _:
                    for delta in self._deltas(step):
                        if self._tokens == self._request.output_cap:
                            return await self._finish("length")
                        self._tokens += 1
                        await self._send(chunk(delta))
        return await self._finish()

    def _deltas(self, step):
        if isinstance(step, Delta):
            return [step.delta]
        if isinstance(step, str):
            return [{"content": word} for word in re.findall(r"\s*\S+|\s+", step)]
        index, self._calls = self._calls, self._calls + 1
        text = step.arguments if isinstance(step.arguments, str) else json.dumps(step.arguments)
        halves = text[: len(text) // 2], text[len(text) // 2 :]
        # Ids repeat from reply to reply, as they do on several real servers.
        opening = {"id": f"call_{index}", "type": "function", "function": {"name": step.name, "arguments": ""}}
        fragments = [opening | step.extra, *({"function": {"arguments": half}} for half in halves)]
        return [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]

    async def _finish(self, reason=None, usage=True):
        await self._send(chunk({}, reason or ("tool_calls" if self._calls else "stop")))
        if usage is True and self._request.body.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": self._request.input_tokens, "completion_tokens": self._tokens}
        if isinstance(usage, dict):
            await self._send({"choices": [], "usage": usage})
        await self.response.write_eof(b"data: [DONE]\n\n")
        return self.response

    async def _send(self, data):
        await self.response.prepare(self._http)
        await self.response.write(data if isinstance(data, bytes) else f"data: {json.dumps(data)}\n\n".encode())


def chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "scripted", "choices": [choice]}


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _malformation(request):
    """What a strict provider would say against the request, if anything."""
    names = request.tool_names
    if len(set(names)) < len(names) or request.body.get("tools") == []:
        return "tools must be a non-empty list with distinct names"
    seen_ids, unanswered, previous_role = set(), set(), None
    for position, message in enumerate(request.messages):
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls", ())
        where = f"messages[{position}]"
        if role == "tool":
            if message.get("tool_call_id") not in unanswered:
                return f"{where} answers a call that is unknown, already answered or not just before it"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            return f"{where} comes before the results of {sorted(unanswered)}"
        elif role == previous_role or (role == "system" and position):
            return f"{where}: roles must alternate, after at most one system message"
        if not calls and not (content.strip() if isinstance(content, str) else content):
            return f"{where} is empty"
        if role != "user" and isinstance(content, list) and any(part["type"] != "text" for part in content):
            return f"{where}: only a user message can hold images"
        for call in calls:
            if not 0 < len(call["id"]) <= 40 or call["id"] in seen_ids:
                return f"{where} has a call id that is empty, too long or repeated"
            if not _is_json_object(call["function"]["arguments"]):
                return f"{where} has arguments that are not a JSON object"
            seen_ids.add(call["id"])
            unanswered.add(call["id"])
            names.append(call["function"]["name"])
        previous_role = role
    if unanswered:
        return f"the calls {sorted(unanswered)} have no result"
    if previous_role not in ("user", "tool"):
        return "the last message must be a user's or a tool's"
    return next(
        (f"invalid tool name {name!r}" for name in names if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)), None
    )


def _is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, TypeError):
        return False
