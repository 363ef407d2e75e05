"""A transport that holds every answer to the contract, whoever asked."""

import json
import os
import re
from functools import cache
from pathlib import Path

import httpx
from jsonschema import Draft202012Validator

TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z")
CODES = {400: "invalid_input", 401: "not_found", 404: "not_found", 409: "conflict", 500: "internal", 503: "unavailable"}


@cache
def published():
    """The published OpenAPI document, where this run has been told of one."""
    folder = os.environ.get("AGENT_RUNTIME_TEST_SHARED")
    return json.loads(Path(folder, "contract", "openapi.json").read_text()) if folder else None


def published_operation(request):
    for path, methods in published()["paths"].items():
        if re.fullmatch(re.sub(r"{\w+}", "[^/]+", path), request.url.path):
            return methods.get(request.method.lower())
    return None


@cache
def _validator(response_reference):
    reference = f"{response_reference}/content/application~1json/schema"
    return Draft202012Validator({"$ref": reference, "components": published()["components"]})


def _check_values(value, key=""):
    assert value is not None, f"{key} is null"
    assert value != "" or key in ("text", "summary"), f"{key} is empty"
    assert not key.endswith("_at") or TIME.fullmatch(value), f"{key} is not a time in UTC"
    if isinstance(value, dict) and key not in ("input_schema", "output"):
        for name, item in value.items():
            _check_values(item, name)
    elif isinstance(value, list):
        for item in value:
            _check_values(item, f"an item of {key}'s list")


class Checked(httpx.HTTPTransport):
    def __init__(self):
        super().__init__(verify=False)  # Loading certificates is slow, and nothing here uses TLS.
        self.validated = set()
        """(operationId, whether it succeeded) for each answer that was checked against the published document."""

    def handle_request(self, request):
        response = super().handle_request(request)
        if request.url.path.startswith("/v1/") and not request.url.path.startswith(("/v1/chat/", "/v1/models")):
            self._check(request, response)
        return response

    def _check(self, request, response):
        request_id, status, body = response.headers["X-Request-ID"], response.status_code, None
        if request.headers.get("X-Request-ID", "").startswith("req_"):
            assert request_id == request.headers["X-Request-ID"]
        if response.headers["Content-Type"] == "application/json":
            content = b"".join(response.stream)
            response.stream.close()
            response.stream, body = httpx.ByteStream(content), json.loads(content)
            _check_values(body)
        if status >= 400:
            assert body.keys() == {"request_id", "error"} and body["request_id"] == request_id
            assert (body["error"]["code"], body["error"]["retryable"]) == (CODES[status], status == 503)
        if published() and (operation := published_operation(request)):
            if body is not None:
                _validator(operation["responses"]["default" if status >= 400 else str(status)]["$ref"]).validate(body)
            self.validated.add((operation["operationId"], status < 400))
