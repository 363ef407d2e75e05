"""A local server that streams replies in the wire formats of Anthropic, Google and Bedrock.

Each of `replies` answers one request, and the last answers the rest.
"""

import base64
import json
import struct
import threading
import zlib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIGNATURE = base64.b64encode(b"signed-reasoning").decode()
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 900, 20


@dataclass
class Reply:
    """With a `call`, it reasons first. One that is not `whole` ends before its closing events."""

    words: tuple = ()
    call: tuple | None = None
    capped: bool = False
    whole: bool = True


@dataclass
class Failure:
    status: int
    message: str = "secret words"
    retry_after: str = ""


def _anthropic(reply):
    usage = {"input_tokens": INPUT_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5", "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage}}]
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": word} for word in reply.words])]
    if reply.call:
        thinking = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": SIGNATURE}]
        blocks.insert(0, ({"type": "thinking", "thinking": "", "signature": ""}, thinking))
        pieces = [{"type": "input_json_delta", "partial_json": piece} for piece in json.dumps(reply.call[1])]
        blocks.append(({"type": "tool_use", "id": "toolu_1", "name": reply.call[0], "input": {}}, pieces))
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    if reply.whole:
        delta = {"stop_reason": _stop_reason(reply)}
        events.append({"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}})
        events.append({"type": "message_stop"})
    return "text/event-stream", [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]


def _stop_reason(reply):
    return "max_tokens" if reply.capped else "tool_use" if reply.call else "end_turn"


def _google(reply):
    parts = [{"text": word} for word in reply.words]
    if reply.call:
        parts.append({"functionCall": {"name": reply.call[0], "args": reply.call[1]}, "thoughtSignature": SIGNATURE})
    chunks = [
        {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": "gemini-3.8-flash"}
        for part in parts
    ]
    if reply.whole:
        chunks[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if reply.capped else "STOP"
        chunks[-1]["usageMetadata"] = {
            "promptTokenCount": INPUT_TOKENS + CACHED_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS - 5,
            "thoughtsTokenCount": 5,
        }
    return "text/event-stream", [f"data: {json.dumps(each)}\r\n\r\n".encode() for each in chunks]


def _bedrock(reply):
    events = [("messageStart", {"role": "assistant"})]
    blocks = [(None, [{"text": word} for word in reply.words])]
    if reply.call:
        reasoning = [{"reasoningContent": {"text": "Hm."}}, {"reasoningContent": {"signature": SIGNATURE}}]
        start = {"toolUse": {"toolUseId": "tooluse_1", "name": reply.call[0]}}
        blocks = [(None, reasoning), *blocks, (start, [{"toolUse": {"input": json.dumps(reply.call[1])}}])]
    for index, (start, deltas) in enumerate(blocks):
        events += [("contentBlockStart", {"contentBlockIndex": index, "start": start})] if start else []
        events += [("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", {"contentBlockIndex": index}))
    if reply.whole:
        usage = {"inputTokens": INPUT_TOKENS, "cacheReadInputTokens": CACHED_TOKENS, "outputTokens": OUTPUT_TOKENS}
        events.append(("messageStop", {"stopReason": _stop_reason(reply)}))
        events.append(("metadata", {"usage": usage | {"totalTokens": sum(usage.values())}}))
    return "application/vnd.amazon.eventstream", [_aws_frame(*each) for each in events]


def _aws_frame(kind, payload):
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f"!B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in named.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack("!I", zlib.crc32(frame))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.headers = self.headers
        server.on_request()
        reply = server.replies[min(len(server.requests), len(server.replies)) - 1]
        wire = _bedrock if "converse" in self.path else _google if "GenerateContent" in self.path else _anthropic
        self.send_response(getattr(reply, "status", 200))
        if isinstance(reply, Failure):
            body = {"message": reply.message}
            if wire is _bedrock:
                kinds = {400: "ValidationException", 429: "ThrottlingException", 503: "ServiceUnavailableException"}
                self.send_header("x-amzn-ErrorType", kinds.get(reply.status, "UnrecognizedClientException"))
            else:
                body = {"error": body | ({"code": reply.status} if wire is _google else {"type": "api_error"})}
            if reply.retry_after:
                self.send_header("Retry-After", reply.retry_after)
            media_type, pieces = "application/json", [json.dumps(body).encode()]
        else:
            media_type, pieces = wire(reply)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        self.wfile.writelines(pieces)

    def log_message(self, *_):
        pass


class ProviderServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.on_request = lambda: None
        self.script()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def script(self, *replies):
        self.replies, self.requests = replies, []
