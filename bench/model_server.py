"""A cheap OpenAI-compatible server: each reply is 100 tokens, one event each, with no pause between them."""

import json
import subprocess
import sys
from contextlib import contextmanager

import uvloop
from aiohttp import web

from tests.support.services import answers, free_port, until


def _event(choices, **extra):
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "bench", "choices": choices}
    return f"data: {json.dumps(chunk | extra)}\n\n".encode()


TOKEN = _event([{"index": 0, "delta": {"content": "aaaa"}, "finish_reason": None}])
ENDING = _event([{"index": 0, "delta": {}, "finish_reason": "stop"}])
USAGE = _event([], usage={"prompt_tokens": 60, "completion_tokens": 100})
REPLY = TOKEN * 100 + ENDING + USAGE + b"data: [DONE]\n\n"


async def complete(request):
    await request.read()
    return web.Response(body=REPLY, content_type="text/event-stream")


@contextmanager
def serving():
    """In a process of its own. Gives its base URL."""
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", __name__, str(port)]) as process:
        try:
            until(lambda: answers(f"http://127.0.0.1:{port}/v1/chat/completions"))
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


if __name__ == "__main__":
    app = web.Application()
    app.router.add_route("*", "/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, loop=uvloop.new_event_loop(), backlog=4096)
