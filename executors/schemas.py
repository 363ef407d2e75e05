"""Tool schemas that are given as JSON, not derived from a signature."""

import json
import re
from functools import lru_cache
from typing import Any

from agentruntime.errors import InvalidInput
from agentruntime.text import clean, clip

_REFUSED = ("$schema", "$ref", "$dynamicRef")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs")
_LITERAL = ("const", "enum", "default", "examples")


def check_schema(schema: dict[str, Any]) -> None:
    """Refuse one that is not a self-contained JSON Schema of an object."""
    from jsonschema import Draft202012Validator, SchemaError

    _refuse_references(schema)
    if schema.get("type") != "object":
        raise InvalidInput('an input_schema must have "type": "object"')
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise InvalidInput(f"an input_schema is not a valid JSON Schema, at {error.json_path}") from None


def _refuse_references(node: Any) -> None:
    if isinstance(node, list):
        for item in node:
            _refuse_references(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            if key in _REFUSED:
                raise InvalidInput(f"an input_schema may not use {key}: write it out in full")
            if key not in _LITERAL:
                _refuse_references(list(value.values()) if key in _NAMED and isinstance(value, dict) else value)


@lru_cache(maxsize=1024)
def _validator(schema_json: str) -> Any:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(schema_json)
    # With a registry of its own, it fetches nothing that a reference names.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def schema_problem(schema_json: str, value: Any) -> str:
    """The first way in which `value` does not fit, or nothing."""
    from referencing.exceptions import Unresolvable

    try:
        error = next(_validator(schema_json).iter_errors(value), None)
    except (Unresolvable, re.error, RecursionError):
        return ""  # An MCP server's schema may ask for what only that server can check.
    return clip(clean(f"{error.json_path}: {error.message}"), 900) if error else ""
