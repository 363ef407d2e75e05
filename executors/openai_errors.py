"""A provider's refusal as a `ModelError`.

Providers quote keys and conversations in their errors, so their words are read to find the cause and never repeated.
"""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from agentruntime.executors.completion import ModelError
from agentruntime.kernel.outcomes import MAX_RETRY_AFTER_MS

MAX_RETRY_AFTER_SECONDS = MAX_RETRY_AFTER_MS / 1000
_OVERFLOW = re.compile(
    r"context.(length|window|size|limit)|maximum (prompt|model) length|(prompt|input) is too long|request.too.large"
    r"|input token count.*exceeds|reduce the length of the messages|`inputs` tokens \+",
    re.I,
)
_NO_QUOTA = re.compile(r"insufficient.(quota|balance|credits)|billing_(hard_limit|not_active)|credit balance", re.I)
_BAD_KEY = re.compile(r"(invalid|incorrect|valid).api.?key|api.key.(not valid|invalid|expired)", re.I)
_UNKNOWN_MODEL = re.compile(
    r"model.{0,200}(not.found|not exist)|(unknown|invalid|not a valid).model|server is pinned to", re.I
)
_NO_TOOLS = re.compile(r"not support tool|support tool use|enable-auto-tool-choice|--jinja", re.I)
_NO_IMAGES = re.compile(r"image.{0,40}(support|expected)|support.{0,20}(image|vision)|not a multimodal", re.I)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_IDENTIFIER = re.compile(r"[a-z_]{1,40}(\[\d{1,5}\]|\.[a-z_]{1,20}){0,6}")


class Refusal:
    """An error's body, in any of the shapes that servers give it."""

    def __init__(self, body: Any, key_variable: str = "OPENAI_API_KEY") -> None:
        self._key_variable = key_variable
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error") or body
        self._fields: dict[str, Any] = body if isinstance(body, dict) else {"message": body}
        keys = ("code", "type", "param", "message", "detail", "metadata")
        self.complaint = " ".join(str(self._fields[key])[:2000] for key in keys if self._fields.get(key))

    def in_stream(self, label: str) -> ModelError:
        """For an error that came after the status 200, when work may have begun."""
        code = self._fields.get("code")
        if str(code) in map(str, range(400, 600)):
            status = int(str(code))
        elif "rate_limit" in self.complaint:
            status = 429
        else:
            status = 400 if self._fields.get("type") == "invalid_request_error" else 500
        error = self._error(label, status, "an error in its reply", 0)
        error.maybe_billed = True
        return error

    def with_status(self, label: str, status: int, headers: Mapping[str, str]) -> ModelError:
        return self._error(label, status, f"HTTP {status}", _retry_after_seconds(headers))

    def _error(self, label: str, status: int, sign: str, wait_seconds: float) -> ModelError:
        names = [self._fields.get("code") or self._fields.get("type"), self._fields.get("param")]
        signs = ", ".join([sign, *(name for name in names if isinstance(name, str) and _IDENTIFIER.fullmatch(name))])

        def error(cause: str, remedy: str, **flags: Any) -> ModelError:
            return ModelError(f"{label} {cause} ({signs}): {remedy}", **flags)

        says = self.complaint
        if status < 400:
            return error("answered with a redirect", "set the base URL to the final address")
        if status == 401 or (status == 400 and _BAD_KEY.search(says)):
            return error("refused the API key", f"set {self._key_variable} or the model's api_key to a valid key")
        if status == 402 or _NO_QUOTA.search(says):
            return error("has no quota left", "add credit or raise the spending limit with the provider")
        if status == 403:
            return error("denied access", "check that the API key may use this model")
        # A request larger than the whole allowance for a minute comes as 429, and waiting never helps it.
        if status == 429 and "request too large" not in says.lower():
            remedy = "try again later, or lower the model's max_concurrency"
            return error("is rate limited", remedy, retryable=True, rate_limited=True, retry_after_seconds=wait_seconds)
        if status == 413 or _OVERFLOW.search(says):
            return error(
                "cannot fit the request in its context window", "send less, or use a larger one", overflow=True
            )
        if _NO_TOOLS.search(says):
            return error("cannot call tools", "turn on tool calling in the server, or use another model")
        if _NO_IMAGES.search(says):
            return error("cannot read an attached image", "use a model with vision, and PNG or JPEG")
        if status in (404, 405) or (status < 500 and _UNKNOWN_MODEL.search(says)):
            return error("was not found", "check the model's name, and the base URL, which usually ends in /v1")
        if status in (408, 409) or status >= 500:
            billed = status >= 500 and status not in (503, 529)
            return error(
                "failed", "try again later", retryable=True, retry_after_seconds=wait_seconds, maybe_billed=billed
            )
        return error("refused the request", "check the model's settings, max_output_tokens and the tools' schemas")


def _retry_after_seconds(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "").strip()
    seconds = 0.0
    if _NUMBER.fullmatch(milliseconds := headers.get("Retry-After-Ms", "").strip()):
        seconds = float(milliseconds) / 1000
    elif _NUMBER.fullmatch(value):
        seconds = float(value)
    elif (date := parsedate_tz(value)) and date[0] <= 9999:
        seconds = mktime_tz(date) - time.time()
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
