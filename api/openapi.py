"""Each route's part of the OpenAPI document, from the types that it really uses."""

import inspect
import re
from typing import Any

import msgspec

from agentruntime import contract, extensions
from agentruntime.api.routing import Endpoint

_REFERENCE = "#/components/schemas/{name}"
_PATH_TYPES: dict[str, Any] = {
    "agent_id": contract.AgentID,
    "revision_id": contract.RevisionID,
    "session_id": contract.SessionID,
    "turn_id": contract.TurnID,
    "artifact_id": contract.ArtifactID,
    "approval_id": contract.ApprovalID,
    "operation_id": contract.OperationID,
    "token_id": extensions.TokenID,
    "revision": contract.Ordinal,
}
_SCHEMAS = {"application/octet-stream": {"type": "string", "format": "binary"}}
_KEY = {"type": "string", "pattern": "^[!-~]{1,128}$"}


class Describer:
    def __init__(self) -> None:
        self.schemas: dict[str, Any] = {}

    def _schema(self, kind: Any) -> Any:
        (schema,), components = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
        self.schemas |= components
        return schema

    def _content(self, kind: Any) -> dict[str, Any]:
        if isinstance(kind, str):
            return {each: {"schema": _SCHEMAS.get(each, {})} for each in kind.split()}
        return {"application/json": {"schema": self._schema(kind)}}

    def describe(self, endpoint: Endpoint) -> dict[str, Any]:
        """The keyword arguments for its FastAPI route."""
        parameters = [
            {
                "name": name,
                "in": "path",
                "required": True,
                "schema": self._schema(_PATH_TYPES.get(name, contract.SafeName)),
            }
            for name in re.findall(r"{(\w+)}", endpoint.path)
        ]
        for name, (kind, _) in endpoint.query.items():
            schema = self._schema(kind)
            parameters.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
        parameters.append({"name": "X-Request-ID", "in": "header", "schema": self._schema(contract.RequestID)})
        if endpoint.method == "POST" or endpoint.path == "/v1/idempotency":
            parameters.append({"name": "Idempotency-Key", "in": "header", "schema": _KEY})
        answers = {"default": contract.ErrorEnvelope} | {str(status): kind for status, kind in endpoint.answers.items()}
        extra: dict[str, Any] = {
            "parameters": parameters,
            "security": [{"bearerAuth": []}],
            "responses": {
                status: {
                    "description": "Done" if status.startswith("2") else "A failure",
                    "content": self._content(kind),
                }
                for status, kind in answers.items()
            },
        }
        if body := endpoint.body or endpoint.reads:
            extra["requestBody"] = {"required": True, "content": self._content(body)}
        name = endpoint.handler.__name__
        return {
            "name": name,
            "operation_id": re.sub(r"_(\w)", lambda match: match[1].upper(), name),
            "description": inspect.getdoc(endpoint.handler) or "",
            "tags": [endpoint.handler.__module__.rpartition(".")[2]],
            "status_code": endpoint.status,
            "openapi_extra": extra,
        }
